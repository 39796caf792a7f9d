use std::collections::HashSet;

use fastrand::Rng;
use kernel_api::{Error, TensorViewMut};

use crate::{indices, offset, store};

#[test]
fn stores_skip_the_gaps_between_rows() {
    let mut values = [9.0; 8];
    let mut y = TensorViewMut::from_slice_strided(&mut values, &[2, 3], &[4, 1]).unwrap();
    store(&mut y, 0, 0, &[1.0, 2.0, 3.0]).unwrap();
    store(&mut y, 1, 1, &[5.0, 6.0]).unwrap();
    assert_eq!(values, [1.0, 2.0, 3.0, 9.0, 9.0, 5.0, 6.0, 9.0]);
}

#[test]
fn an_accumulating_output_adds_after_it_is_reborrowed() {
    let mut values = [10.0, 20.0];
    let mut y = TensorViewMut::from(&mut values).accumulating();
    store(&mut y, 0, 0, &[1.0, 2.0]).unwrap();
    assert_eq!(values, [11.0, 22.0]);
}

#[test]
fn a_store_outside_the_output_writes_nothing() {
    let mut values = [0.0; 4];
    let mut y = TensorViewMut::from_slice(&mut values, &[2, 2]).unwrap();
    for (row, column) in [(2, 0), (0, 1), (0, usize::MAX)] {
        assert!(matches!(store(&mut y, row, column, &[1.0, 1.0]), Err(Error::OutOfRange { .. })));
    }
    assert_eq!(values, [0.0; 4]);
}

#[test]
fn an_output_needs_room_and_a_last_stride_of_one() {
    let mut values = [0.0; 6];
    assert!(matches!(TensorViewMut::from_slice(&mut values, &[5]), Err(Error::BufferSize { .. })));
    assert!(matches!(TensorViewMut::from_slice_strided(&mut values, &[2, 3], &[4, 1]), Err(Error::BufferSize { .. })));
    assert!(matches!(TensorViewMut::from_slice_strided(&mut values, &[3, 2], &[1, 3]), Err(Error::Strides { .. })));
}

#[test]
fn heads_may_interleave_and_unused_strides_are_free() {
    let mut values = [0.0; 24];
    for (shape, strides) in
        [([2, 3, 4], [4, 8, 1]), ([1, 3, 4], [0, 4, 1]), ([2, 0, 4], [0, 0, 1]), ([2, 3, 1], [1, 2, 0])]
    {
        assert!(TensorViewMut::from_slice_strided(&mut values, &shape, &strides).is_ok(), "{shape:?} {strides:?}");
    }
}

#[test]
fn no_accepted_output_has_two_entries_in_one_place() {
    let (mut values, mut rng, mut accepted) = (vec![0.0; 256], Rng::with_seed(2), 0);
    for _ in 0..3000 {
        let shape: Vec<_> = (0..rng.usize(2..=4)).map(|_| rng.usize(1..=3)).collect();
        let strides: Vec<_> = (1..shape.len()).map(|_| rng.usize(..14)).chain([1]).collect();
        if TensorViewMut::from_slice_strided(&mut values, &shape, &strides).is_ok() {
            let mut places = HashSet::new();
            assert!(
                indices(&shape).iter().all(|index| places.insert(offset(index, &strides))),
                "{shape:?} {strides:?}"
            );
            accepted += 1;
        }
    }
    assert!((1000..2900).contains(&accepted), "{accepted} were accepted");
}
