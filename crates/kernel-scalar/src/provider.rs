//! The provider and its descriptor.

use std::sync::Arc;

use kernel_api::{
    Capabilities, Error, Format, Kernel, KernelDescriptor, KernelKey, Layout, Operation, Precision, Promise, Provider,
    ProviderDescriptor, Target, Variant,
};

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
const QUANTIZED: &[Variant] =
    &[Variant::new(Layout::Blocked, Precision::Int8), Variant::new(Layout::Blocked, Precision::Exact)];

/// Entry `index` of the table of every operation by every format.
const fn describe(index: usize) -> KernelDescriptor {
    let (operation, format) = (Operation::ALL[index / Format::ALL.len()], Format::ALL[index % Format::ALL.len()]);
    let (variants, source) = if format.is_dense() {
        (DENSE, "crates/kernel-scalar/src/exact.rs")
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

/// What [`Scalar`] offers.
pub const DESCRIPTOR: ProviderDescriptor = ProviderDescriptor::new(NAME, 0, TARGETS, &KERNELS)
    .with_availability("Always. The fma target needs a processor with fused multiply-add.")
    .with_source("crates/kernel-scalar/src/provider.rs")
    .with_explanation("explanation/perf/simd-kernels.adoc");

/// Kernels in plain Rust for every built-in format, operation and precision.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scalar;

impl Provider for Scalar {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        &DESCRIPTOR
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        let unavailable = |reason| Error::Unavailable { provider: NAME, reason };
        let kernels = KERNELS.iter().filter(|kernel| kernel.format() == key.weights().format());
        if !kernels.flat_map(|kernel| TARGETS.iter().flat_map(|target| kernel.keys(target))).any(|ours| ours == *key) {
            return Err(unavailable(format!("it has no kernel for {key}")));
        }
        let fma = match key.capabilities().contains("fma") {
            true => Some(Fma::detect().ok_or_else(|| unavailable("this processor lacks fma".to_owned()))?),
            false => None,
        };
        Ok(if key.precision() == Precision::Int8 { Arc::new(Int8) } else { Arc::new(Exact { fma }) })
    }
}

kernel_api::register_provider!(Scalar);
