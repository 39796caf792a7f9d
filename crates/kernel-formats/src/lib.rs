//! Block layouts and plain decoders for every GGUF weight format.
//!
//! ```
//! use kernel_formats::Format;
//!
//! // One Q4_0 block: an f16 step of 0.5, then 32 four-bit codes around 8.
//! let mut block = [0x98; 18];
//! block[..2].copy_from_slice(&[0x00, 0x38]);
//!
//! let mut values = [0.0; 32];
//! Format::Q4_0.decode(&block, &mut values)?;
//! assert_eq!((values[0], values[16]), (0.0, 0.5));
//! # Ok::<(), kernel_formats::FormatError>(())
//! ```
//!
//! [`Format`] names the 29 formats of ggml 1.0 and decodes them to ggml's values, bit for bit (but for the sign of a
//! NaN).
//! [`IntegerForm`] gives a quantised block as the integers and steps that int8 kernels multiply, and
//! packs the parts that a quantiser has chosen.
//! [`FormatSpec`] lets another crate add a format.

#![forbid(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("kernel-formats needs a little-endian target: weights are read in place, in GGUF's byte order");

mod block;
mod builtin;
mod codec;
mod dense;
mod error;
mod f8;
pub mod float16;
mod format;
mod fused;
mod integer;
mod pack;
mod quantize;
pub mod tables;
#[cfg(test)]
mod tests;
mod unpack;

pub use block::{BlockParts, IntegerBlock, MAX_BLOCK_LEN};
pub use error::FormatError;
pub use format::{Format, FormatSpec};
pub use fused::mul_add;
pub use integer::IntegerForm;
