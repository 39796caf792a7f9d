//! The provider and its descriptor.

use std::sync::Arc;

use kernel_api::{
    AttentionKernel, Capabilities, Error, Format, Kernel, KernelDescriptor, KernelKey, KvCache, Layout, Operation,
    Precision, Promise, Provider, ProviderDescriptor, Target, Variant,
};

use crate::attention::Segmented;
use crate::exact::Exact;
use crate::fused::Fma;
use crate::int8::Int8;

const NAME: &str = "scalar";

const TARGETS: &[Target] = &[
    Target::new("portable", "any", Capabilities::NONE).verified_by("on hardware"),
    Target::new("fma", "any", Capabilities::new(&["fma"])).with_tier(1).verified_by("on hardware"),
];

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

/// Entry `index` of the table of every operation by every format.
const fn describe(index: usize) -> KernelDescriptor {
    let (operation, format) = (Operation::ALL[index / Format::ALL.len()], Format::ALL[index % Format::ALL.len()]);
    let (variants, source) = if format.is_dense() {
        (if matches!(format.name().as_bytes(), b"BF16") { BF16 } else { DENSE }, "crates/kernel-scalar/src/exact.rs")
    } else {
        (QUANTIZED, "crates/kernel-scalar/src/int8.rs")
    };
    KernelDescriptor::new(operation, format, variants, source).with_promises(Promise::STANDARD)
}

const KERNELS: [KernelDescriptor; Operation::ALL.len() * Format::ALL.len()] = {
    let mut kernels = [describe(0); _];
    let mut index = 1;
    while index < kernels.len() {
        kernels[index] = describe(index);
        index += 1;
    }
    kernels
};

const fn describe_attention(format: Format) -> KernelDescriptor {
    const BLOCKED: &[Variant] = &[Variant::new(Layout::Blocked, Precision::Exact)];
    const CONTIGUOUS: &[Variant] = &[Variant::new(Layout::Contiguous, Precision::Exact)];
    let variants = if format.is_dense() { CONTIGUOUS } else { BLOCKED };
    KernelDescriptor::new(Operation::Attention, format, variants, "crates/kernel-scalar/src/attention/mod.rs")
        .with_promises(Promise::STANDARD)
}

const ATTENTION: [KernelDescriptor; KvCache::FORMATS.len()] = {
    let mut kernels = [describe_attention(KvCache::FORMATS[0]); _];
    let mut index = 1;
    while index < kernels.len() {
        kernels[index] = describe_attention(KvCache::FORMATS[index]);
        index += 1;
    }
    kernels
};

/// What [`Scalar`] offers.
pub const DESCRIPTOR: ProviderDescriptor = ProviderDescriptor::new(NAME, 0, TARGETS, &KERNELS)
    .with_attention_kernels(&ATTENTION)
    .with_availability("Always. The fma target needs a processor with fused multiply-add.")
    .with_source("crates/kernel-scalar/src/provider.rs")
    .with_explanation("explanation/perf/simd-kernels.adoc");

/// Kernels in plain Rust for every built-in format, product and precision, and for attention.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scalar;

impl Provider for Scalar {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        &DESCRIPTOR
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        let fma = fma_for(key, &KERNELS)?;
        Ok(match key.precision() {
            Precision::Int8 => Arc::new(Int8),
            Precision::Bf16 => Arc::new(Exact::Bf16),
            _ => Arc::new(fma.map_or(Exact::Unfused, Exact::Fused)),
        })
    }

    fn attention_kernel(&self, key: &KernelKey) -> Result<Arc<dyn AttentionKernel>, Error> {
        Ok(Arc::new(Segmented { fma: fma_for(key, &ATTENTION)? }))
    }
}

/// Checks that one of `kernels` has the key, and gives the proof of fused multiply-add if the key requires it.
fn fma_for(key: &KernelKey, kernels: &[KernelDescriptor]) -> Result<Option<Fma>, Error> {
    let unavailable = |reason| Error::Unavailable { provider: NAME, reason };
    let kernels = kernels.iter().filter(|kernel| kernel.format() == key.weights().format());
    if !kernels.flat_map(|kernel| TARGETS.iter().flat_map(|target| kernel.keys(target))).any(|ours| ours == *key) {
        return Err(unavailable(format!("it has no kernel for {key}")));
    }
    let detect = || Fma::detect().ok_or_else(|| unavailable("this processor lacks fma".to_owned()));
    key.capabilities().contains("fma").then(detect).transpose()
}

kernel_api::register_provider!(Scalar);
