use std::panic::{AssertUnwindSafe, catch_unwind};

use kernel_api::{Error, Scope};

/// Borrows one buffer inside another, and gives their addresses.
fn nest(scope: &mut Scope, outer: usize, inner: usize) -> Result<[usize; 2], Error> {
    scope.with_scratch(outer, |first: &mut [u8], scope| {
        scope.with_scratch(inner, |second: &mut [u8], _| {
            assert_eq!((first.len(), second.len()), (outer, inner));
            Ok([first.as_ptr().addr(), second.as_ptr().addr()])
        })
    })
}

#[test]
fn scratch_is_aligned_and_reused() {
    let mut scope = Scope::new();
    let addresses = nest(&mut scope, 100, 3000).unwrap();
    assert_eq!(addresses.map(|address| address % 64), [0, 0]);
    assert_eq!(nest(&mut scope, 100, 2000), Ok(addresses));
    assert_eq!(scope.capacity(), 3100);
}

#[test]
fn slowly_growing_needs_seldom_reallocate() {
    let mut scope = Scope::new();
    let mut capacities: Vec<_> =
        (1000..4000).map(|len| nest(&mut scope, len, 0).map(|_| scope.capacity()).unwrap()).collect();
    capacities.dedup();
    assert!(capacities.len() <= 6 && scope.capacity() < 6100, "{capacities:?}");
}

#[test]
fn the_limit_counts_nested_scratch_in_bytes() {
    let mut scope = Scope::with_limit(100);
    assert_eq!(nest(&mut scope, 60, 41), Err(Error::ScratchLimit { needed: 101, limit: 100 }));
    assert!(nest(&mut scope, 60, 40).is_ok());
    assert_eq!(scope.capacity(), 100);
    let floats = scope.with_scratch(26, |_: &mut [f32], _| Ok(()));
    assert_eq!(floats, Err(Error::ScratchLimit { needed: 104, limit: 100 }));
}

#[test]
fn a_scope_never_keeps_more_than_its_limit() {
    let mut scope = Scope::with_limit(100);
    for (outer, inner) in [(90, 10), (10, 90), (95, 5)] {
        nest(&mut scope, outer, inner).unwrap();
        assert!(scope.capacity() <= 100);
    }
}

#[test]
fn scratch_that_cannot_be_had_is_an_error() {
    let mut scope = Scope::new();
    for len in [usize::MAX, usize::MAX / 8 + 1] {
        assert!(matches!(scope.with_scratch(len, |_: &mut [f32], _| Ok(())), Err(Error::OutOfMemory { .. })));
    }
    assert!(nest(&mut scope, 8, 8).is_ok());
}

#[test]
fn a_panic_returns_its_scratch() {
    let mut scope = Scope::with_limit(100);
    let panics = || scope.with_scratch::<u8, ()>(80, |_, _| panic!("in a kernel"));
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    assert!(nest(&mut scope, 80, 20).is_ok());
}
