//! What a measurement of a kernel needs: seeded operands, checks of its result against f64, and a timing loop.
//!
//! ```
//! use kernel_api::{Format, Precision, TensorView};
//! use kernel_measure::{activations, check_sample, weights};
//!
//! let (x, bytes) = (activations(256, 1), weights(Format::Q4_K, 3, 256, 2));
//! let w = TensorView::new(Format::Q4_K, &bytes, &[3, 256])?;
//! assert!(check_sample(&x, &w, &[0.0; 3], Precision::Int8).is_err());
//! # Ok::<(), kernel_api::Error>(())
//! ```
//!
//! The hidden modules are what `kernel-testkit` builds its conformance suite from.
#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod accuracy;
mod attention;
mod data;
#[doc(hidden)]
pub mod formula;
mod rng;
#[doc(hidden)]
pub mod steps;
mod timing;

#[doc(inline)]
pub use accuracy::{Inaccurate, check_sample};
pub use attention::{AttentionError, AttentionShape, SeededAttention};
pub use data::{activations, weights};
pub use rng::Rng;
pub use timing::{Fastest, fastest};
