//! Quantisers for every GGUF weight format, with the same bytes on any CPU and with any number of threads.
//!
//! ```
//! use kernel_quantize::{Format, Quantizer, Serial};
//!
//! let rows: Vec<f32> = (0..4 * 256).map(|at| (at as f32).sin()).collect();
//! let mut bytes = vec![0; 4 * Format::Q4_0.row_bytes(256).unwrap()];
//!
//! let loss = Quantizer::new(Format::Q4_0, 256, None)?.encode(&rows, &mut bytes, &Serial)?;
//! assert!(loss.relative_error() < 0.1);
//! # Ok::<(), kernel_quantize::Error>(())
//! ```
//!
//! [`model`] converts whole GGUF files, with llama.cpp's mixes and importance files.

#![forbid(unsafe_code)]

// Each module uses only those after it:
//   model/      whole files
//   quantizer   checks, threads and the loss
//   recipes/    the table of formats
//   batch       blocks into lanes, and out again
//   search/     steps, scales and minimums
//   levels/     the nearest levels under a step
//   group, floats, block, lanes
mod batch;
mod block;
mod error;
mod floats;
mod group;
mod lanes;
mod levels;
mod loss;
#[cfg(any(unix, windows))]
pub mod model;
mod quantizer;
mod recipes;
mod search;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use kernel_api::{Executor, Format, Serial};
pub use loss::Loss;
pub use quantizer::{Quantizer, needs_importance};
