//! What the provider offers: plain and indexed products in every built-in format.

use kernel_api::{
    Capabilities, Format, KernelDescriptor, Layout, Operation, Precision, ProviderDescriptor, Target, Variant,
};

pub(crate) const NAME: &str = "native";

pub(crate) const PRECISION: Precision = Precision::Custom("ggml");

pub(crate) const TARGET: Target = Target::new("ggml", "any", Capabilities::NONE)
    .verified_by("On x86-64, against ggml 1.0, 0.26 and the older ggml in conda-forge's llama.cpp.");

/// What [`Native`](crate::Native) offers, whether or not ggml is there.
pub const DESCRIPTOR: ProviderDescriptor = ProviderDescriptor::new(NAME, 100, &[TARGET], &KERNELS)
    .with_availability(
        "Only when a program installs it, and ggml's shared libraries load: from a given folder, from KERNELS_GGML or \
         from the system's usual places. It serves the formats that the loaded version knows.",
    )
    .with_source("crates/kernel-native/src/lib.rs")
    .with_explanation("explanation/perf/native-provider.adoc");

const DENSE: &[Variant] = &[Variant::new(Layout::Contiguous, PRECISION)];
const QUANTIZED: &[Variant] = &[Variant::new(Layout::Blocked, PRECISION), Variant::new(Layout::Prepared, PRECISION)];

const OPERATIONS: [Operation; 2] = [Operation::Matmul, Operation::IndexedMatmul];
const FORMATS: usize = Format::ALL.len();

const KERNELS: [KernelDescriptor; OPERATIONS.len() * FORMATS] = {
    let mut kernels = [kernel(0); OPERATIONS.len() * FORMATS];
    let mut index = 1;
    while index < kernels.len() {
        kernels[index] = kernel(index);
        index += 1;
    }
    kernels
};

const fn kernel(index: usize) -> KernelDescriptor {
    let format = Format::ALL[index % FORMATS];
    let variants = if format.is_dense() { DENSE } else { QUANTIZED };
    KernelDescriptor::new(OPERATIONS[index / FORMATS], format, variants, "crates/kernel-native/src/kernel.rs")
}
