//! SIMD kernels for every GGUF weight format, chosen at run time, with the same bits on every CPU.
//!
//! `kernel-dispatch` installs this provider by default. A kernel can also be called with no dispatcher:
//!
//! ```
//! use kernel_api::{Call, Format, KernelKey, OperandKey, Operation, Projection, Provider, Scope, Serial, TensorView};
//! use kernel_simd::{DESCRIPTOR, Simd};
//!
//! let key = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::F32));
//! let mut kernels = DESCRIPTOR.targets().iter().rev().map(|tier| Simd.kernel(&key.with_capabilities(tier.capabilities())));
//! let kernel = kernels.find_map(Result::ok).expect("this CPU has a tier");
//!
//! let (x, mut y) = ([1.0f32, 2.0], [0.0; 2]);
//! let w = TensorView::from_slice(&[3.0f32, 4.0, 5.0, 6.0], &[2, 2])?;
//! let mut projections = [Projection::new(w, &mut y)];
//! kernel.run(&mut Call::matmul((&x).into(), &mut projections)?, &mut Scope::new(), &Serial)?;
//! assert_eq!(y, [11.0, 17.0]);
//! # Ok::<(), kernel_api::Error>(())
//! ```
#![deny(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers, where iterators may not inline")]

mod ahead;
mod book;
mod cache;
mod decode;
mod dense;
mod int8;
mod interleave;
#[allow(unsafe_code)]
mod isa;
mod kernel;
mod known_answer;
mod lanes;
mod prepared;
mod quantized;
mod routines;
#[allow(unsafe_code)]
mod rows;
mod sums;
mod tiers;

use std::sync::{Arc, OnceLock};

use kernel_api::{
    Error, Format, Kernel, KernelDescriptor, KernelKey, Layout, Operation, Precision, Promise, Provider,
    ProviderDescriptor, Variant,
};

use crate::kernel::SimdKernel;
use crate::routines::{DENSE_FORMATS, SOURCES};

/// Values of `k` that are decoded or packed at a time.
const CHUNK: usize = 256;

/// What [`Simd`] offers, on any machine.
pub const DESCRIPTOR: ProviderDescriptor = ProviderDescriptor::new("simd", 50, tiers::TARGETS, &KERNELS)
    .with_availability(
        "On by default. x86-64 and AArch64 tiers are chosen at run time; wasm needs a build with the simd128 feature.",
    )
    .with_source("crates/kernel-simd/src/lib.rs")
    .with_explanation("explanation/perf/simd-kernels.adoc");

const FORMATS: usize = DENSE_FORMATS.len() + SOURCES.len();

const KERNELS: [KernelDescriptor; FORMATS * Operation::ALL.len()] = {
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
    const QUANTIZED: &[Variant] = &[
        Variant::new(Layout::Blocked, Precision::Int8),
        Variant::new(Layout::Prepared, Precision::Int8),
        Variant::new(Layout::Blocked, Precision::Exact),
        Variant::new(Layout::Prepared, Precision::Exact),
    ];
    let ((format, source), variants): ((Format, _), _) = match index.checked_sub(DENSE_FORMATS.len()) {
        None => ((DENSE_FORMATS[index], "crates/kernel-simd/src/dense/driver.rs"), DENSE),
        Some(index) => (SOURCES[index], QUANTIZED),
    };
    KernelDescriptor::new(operation, format, variants, source).with_promises(Promise::STANDARD)
}

/// The SIMD provider.
#[derive(Clone, Copy, Debug, Default)]
pub struct Simd;

kernel_api::register_provider!(Simd);

impl Provider for Simd {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        &DESCRIPTOR
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        let unavailable = |reason: String| Error::Unavailable { provider: DESCRIPTOR.name(), reason };
        let tier = tiers::TARGETS.iter().position(|target| target.capabilities() == key.capabilities());
        let Some(tier) = tier.filter(|_| matches!(key.precision(), Precision::Int8 | Precision::Exact)) else {
            return Err(unavailable(format!("it has no kernel for {key}")));
        };
        let target = &tiers::TARGETS[tier];
        let Some(routines) = tiers::ROUTINES[tier].filter(|routines| (routines.available)()) else {
            return Err(unavailable(format!("this CPU or this build has no {} tier", target.name())));
        };
        static CHECKED: [OnceLock<bool>; tiers::TARGETS.len()] = [const { OnceLock::new() }; _];
        let kernel = |precision| SimdKernel::new(routines, precision);
        let check = || known_answer::passes(&kernel(Precision::Int8), &kernel(Precision::Exact));
        if !target.has_run() && !CHECKED[tier].get_or_init(check) {
            return Err(unavailable(format!("the {} tier failed its known-answer check on this CPU", target.name())));
        }
        Ok(Arc::new(kernel(key.precision())))
    }
}
