//! SIMD kernels for every GGUF weight format and for attention, chosen at run time, with the same bits on every CPU.
//!
//! `kernel-dispatch` installs this provider by default. A kernel can also be called with no dispatcher:
//!
//! ```
//! use kernel_api::{Call, Format, KernelKey, OperandKey, Operation, Projection, Provider, Scope, Serial, TensorView};
//! use kernel_simd::{DESCRIPTOR, Simd};
//!
//! let key = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::F32));
//! let mut keys = DESCRIPTOR.targets().iter().rev().map(|tier| key.with_capabilities(tier.capabilities()));
//! let kernel = keys.find_map(|key| Simd.kernel(&key).ok()).expect("this CPU has a tier");
//!
//! let (x, mut y) = ([1.0f32, 2.0], [0.0; 2]);
//! let w = TensorView::from_slice(&[3.0f32, 4.0, 5.0, 6.0], &[2, 2])?;
//! let mut projections = [Projection::new(w, &mut y)];
//! kernel.run(&mut Call::matmul((&x).into(), &mut projections)?, &mut Scope::new(), &Serial)?;
//! assert_eq!(y, [11.0, 17.0]);
//! # Ok::<(), kernel_api::Error>(())
//! ```
//!
//! The code's own words, such as *strip*, *panel*, *run* and *chunk*, are in the glossary of the manual's page on the
//! quantised kernels.
#![deny(unsafe_code)]
#![cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64", target_feature = "simd128")),
    allow(unused, reason = "this target has no tier")
)]
#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers, where iterators may not inline")]

// Each folder uses only those below it.
mod provider;

mod ops;

mod weights;

mod blocking;

mod cpu;

mod decode;

#[allow(unsafe_code)]
mod isa;

pub use provider::simd::{DESCRIPTOR, Simd};
