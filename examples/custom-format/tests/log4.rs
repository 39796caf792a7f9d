//! The format works before it has a kernel, and its kernel conforms.

use custom_format::{LOG4, Log4};
use kernel_dispatch::{Dispatcher, Error, Operation, Precision, Scope, Strictness, TensorView};
use kernel_testkit::{Conformance, CountingAllocator};

/// A step of 2, then the codes for +2 and −0.5 in turn.
fn block() -> [u8; 18] {
    let mut block = [0xa0; 18];
    block[..2].copy_from_slice(&[0x00, 0x40]);
    block
}

#[test]
fn the_format_works_through_the_reference_kernel() -> Result<(), Error> {
    let (block, x, mut y) = (block(), [1.0f32; 32], [0.0]);
    // tag::reference[]
    let w = TensorView::new(LOG4, &block, &[1, 32])?;
    let dispatcher = Dispatcher::new();
    dispatcher.matmul(&x, w, &mut y, &mut Scope::new())?;
    // end::reference[]
    assert_eq!(y, [16.0 * (2.0 - 0.5)]);
    assert_eq!(dispatcher.plan(Operation::Matmul, &x, w).kernel().unwrap().provider(), "reference");
    Ok(())
}

#[test]
fn the_provider_takes_over_once_installed() -> Result<(), Error> {
    let (block, x, mut y) = (block(), [1.0f32; 32], [0.0]);
    let w = TensorView::new(LOG4, &block, &[1, 32])?;
    // tag::install[]
    let builder = Dispatcher::builder().default_providers().install(Log4);
    let dispatcher = builder.precision(Precision::Exact).strictness(Strictness::NoFallback).build()?;
    dispatcher.matmul(&x, w, &mut y, &mut Scope::new())?;
    // end::install[]
    assert_eq!(y, [16.0 * (2.0 - 0.5)]);
    assert_eq!(dispatcher.plan(Operation::Matmul, &x, w).kernel().unwrap().provider(), "log4");
    Ok(())
}

// tag::conformance[]
#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn the_provider_keeps_its_promises() {
    Conformance::new(&Log4).run().assert_passed();
}
// end::conformance[]
