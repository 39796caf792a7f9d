//! Products, in every format and precision.

mod exact;
mod int8;
mod reference;
mod rounding;

use std::sync::Arc;

use kernel_api::{
    Family, Format, Kernel, KernelDescriptor, KernelKey, Layout, Offer, Operation, Precision, ProductFamily, Promise,
    Variant,
};

use crate::request::Request;
use exact::Exact;
use int8::Int8;
pub use reference::Reference;

pub(super) const OFFER: Offer<Request> = Offer::new(&KERNELS, kernel);

fn kernel(key: &KernelKey, request: Request) -> Arc<dyn Kernel> {
    match (request, key.precision()) {
        (Request::Reference, _) => Arc::new(Reference),
        (_, Precision::Int8) => Arc::new(Int8),
        (_, Precision::Bf16) => Arc::new(Exact::Bf16),
        (Request::Formula(fma), _) => Arc::new(fma.map_or(Exact::Unfused, Exact::Fused)),
    }
}

const OPERATIONS: &[Operation] = ProductFamily::OPERATIONS;

const DENSE: &[Variant] =
    &[Variant::new(Layout::Contiguous, Precision::Exact), Variant::new(Layout::Strided, Precision::Exact)];
const BF16: &[Variant] = &[
    DENSE[0],
    DENSE[1],
    Variant::new(Layout::Contiguous, Precision::Bf16),
    Variant::new(Layout::Strided, Precision::Bf16),
];
const QUANTIZED: &[Variant] =
    &[Variant::new(Layout::Blocked, Precision::Int8), Variant::new(Layout::Blocked, Precision::Exact)];

/// Entry `index` of the table of every product by every format.
const fn describe(index: usize) -> KernelDescriptor {
    let (operation, format) = (OPERATIONS[index / Format::ALL.len()], Format::ALL[index % Format::ALL.len()]);
    let (variants, source) = if format.is_dense() {
        (if format.is(Format::BF16) { BF16 } else { DENSE }, "crates/kernel-scalar/src/ops/product/exact.rs")
    } else {
        (QUANTIZED, "crates/kernel-scalar/src/ops/product/int8.rs")
    };
    KernelDescriptor::new(operation, format, variants, source).with_promises(Promise::STANDARD)
}

const KERNELS: [KernelDescriptor; OPERATIONS.len() * Format::ALL.len()] = {
    let mut kernels = [describe(0); _];
    let mut index = 1;
    while index < kernels.len() {
        kernels[index] = describe(index);
        index += 1;
    }
    kernels
};
