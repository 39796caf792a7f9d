//! The kernels that the provider declares.

use kernel_api::{
    Format, KernelDescriptor, KvCache, Layout, Operation, Precision, Promise, ProviderDescriptor, Variant,
};

use crate::cpu::tiers;
use crate::ops::product::exact::routines::DENSE_FORMATS;
use crate::ops::product::routines::SOURCES;

/// What [`Simd`](crate::Simd) offers, on any machine.
pub const DESCRIPTOR: ProviderDescriptor = ProviderDescriptor::new("simd", 50, tiers::TARGETS, &KERNELS)
    .with_attention_kernels(&ATTENTION_KERNELS)
    .with_availability(
        "On by default. x86-64 and AArch64 tiers are chosen at run time; wasm needs a build with the simd128 feature.",
    )
    .with_source("crates/kernel-simd/src/provider/simd.rs")
    .with_explanation("explanation/perf/simd-kernels.adoc");

const FORMATS: usize = DENSE_FORMATS.len() + SOURCES.len();
const _: () = assert!(FORMATS == Format::ALL.len(), "every built-in format needs a decoder");

pub(super) const KERNELS: [KernelDescriptor; FORMATS * Operation::ALL.len()] = {
    let mut kernels = [describe(Operation::Matmul, 0); FORMATS * Operation::ALL.len()];
    let mut index = 0;
    while index < kernels.len() {
        kernels[index] = describe(Operation::ALL[index / FORMATS], index % FORMATS);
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
            let is_bf16 = matches!(DENSE_FORMATS[index].name().as_bytes(), b"BF16");
            (
                (DENSE_FORMATS[index], "crates/kernel-simd/src/ops/product/exact/driver.rs"),
                if is_bf16 { BF16 } else { DENSE },
            )
        }
        Some(index) => (SOURCES[index], QUANTIZED),
    };
    KernelDescriptor::new(operation, format, variants, source).with_promises(Promise::STANDARD)
}

pub(super) const ATTENTION_KERNELS: [KernelDescriptor; KvCache::FORMATS.len()] = {
    let mut kernels = [describe_attention(Format::F32); _];
    let mut index = 0;
    while index < kernels.len() {
        kernels[index] = describe_attention(KvCache::FORMATS[index]);
        index += 1;
    }
    kernels
};

const fn describe_attention(keys: Format) -> KernelDescriptor {
    const DENSE: &[Variant] = &[Variant::new(Layout::Contiguous, Precision::Exact)];
    const QUANTIZED: &[Variant] = &[Variant::new(Layout::Blocked, Precision::Exact)];
    let variants = if keys.is_dense() { DENSE } else { QUANTIZED };
    KernelDescriptor::new(Operation::Attention, keys, variants, "crates/kernel-simd/src/ops/attention/driver.rs")
        .with_promises(Promise::STANDARD)
}
