//! The keys of the products, and the kernel for each.

use std::sync::Arc;

use kernel_api::{
    Family, Format, KernelDescriptor, Layout, Offer, Operation, Precision, ProductFamily, Promise, Variant,
};

use super::exact::routines::DENSE_FORMATS;
use super::kernel::SimdKernel;
use super::routines::SOURCES;
use crate::cpu::tiers::Tier;

pub(crate) const OFFER: Offer<Tier> =
    Offer::new(&KERNELS, |key, tier| Arc::new(SimdKernel::new(tier, key.precision())));

const OPERATIONS: &[Operation] = ProductFamily::OPERATIONS;

const FORMATS: usize = DENSE_FORMATS.len() + SOURCES.len();
const _: () = assert!(FORMATS == Format::ALL.len(), "every built-in format needs a decoder");

const KERNELS: [KernelDescriptor; FORMATS * OPERATIONS.len()] = {
    let mut kernels = [describe(Operation::Matmul, 0); FORMATS * OPERATIONS.len()];
    let mut index = 0;
    while index < kernels.len() {
        kernels[index] = describe(OPERATIONS[index / FORMATS], index % FORMATS);
        index += 1;
    }
    kernels
};

const fn describe(operation: Operation, index: usize) -> KernelDescriptor {
    const DENSE: &[Variant] = &[
        Variant::new(Layout::Contiguous, Precision::Exact),
        Variant::new(Layout::Strided, Precision::Exact),
        Variant::new(Layout::Prepared, Precision::Exact),
    ];
    const BF16: &[Variant] = &[
        DENSE[0],
        DENSE[1],
        DENSE[2],
        Variant::new(Layout::Contiguous, Precision::Bf16),
        Variant::new(Layout::Strided, Precision::Bf16),
        Variant::new(Layout::Prepared, Precision::Bf16),
    ];
    const QUANTIZED: &[Variant] = &[
        Variant::new(Layout::Blocked, Precision::Int8),
        Variant::new(Layout::Prepared, Precision::Int8),
        Variant::new(Layout::Blocked, Precision::Exact),
        Variant::new(Layout::Prepared, Precision::Exact),
    ];
    let ((format, source), variants): ((Format, _), _) = match index.checked_sub(DENSE_FORMATS.len()) {
        None => {
            let is_bf16 = DENSE_FORMATS[index].is(Format::BF16);
            (
                (DENSE_FORMATS[index], "crates/kernel-simd/src/ops/product/exact/driver.rs"),
                if is_bf16 { BF16 } else { DENSE },
            )
        }
        Some(index) => (SOURCES[index], QUANTIZED),
    };
    KernelDescriptor::new(operation, format, variants, source).with_promises(Promise::STANDARD)
}
