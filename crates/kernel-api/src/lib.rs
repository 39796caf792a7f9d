//! What kernels and their callers agree on: views of operands, keys, descriptors and the kernel traits.
//!
//! ```
//! use kernel_api::{Format, Layout, TensorView};
//!
//! // One Q8_0 block: the f16 scale 0.5, then 32 codes.
//! let mut block = [6u8; 34];
//! block[..2].copy_from_slice(&[0x00, 0x38]);
//! let w = TensorView::new(Format::Q8_0, &block, &[1, 32])?;
//! assert_eq!(w.layout(), Layout::Blocked);
//! assert_eq!(w.get(&[0, 7])?, 3.0);
//! # Ok::<(), kernel_api::Error>(())
//! ```
//!
//! Every product is `y[m, n] = x[m, k] · w[n, k]ᵀ`, as GGUF stores weights.
#![deny(unsafe_code)]

mod call;
mod descriptor;
mod device;
#[allow(unsafe_code)]
mod disjoint;
mod error;
mod executor;
mod geometry;
mod kernel;
mod key;
#[cfg(feature = "ndarray")]
mod ndarray;
mod output;
mod products;
mod scope;
mod tiling;
mod view;
mod weights;

pub use call::{Call, Projection};
pub use descriptor::{KernelDescriptor, Promise, ProviderDescriptor, Target, Variant};
pub use device::{Capabilities, Device, Placement};
pub use error::Error;
pub use executor::{Executor, Serial, for_each_chunk};
pub use geometry::MAX_RANK;
pub use half::{bf16, f16};
#[doc(hidden)]
pub use inventory as __inventory;
pub use kernel::{Kernel, Provider, Registration};
pub use kernel_formats::{Format, FormatError, FormatSpec, MAX_BLOCK_LEN};
pub use key::{KernelKey, Layout, OperandKey, Operation, Precision};
pub use output::TensorViewMut;
pub use products::{Products, Tile};
pub use scope::Scope;
pub use tiling::Tiling;
pub use view::{Element, TensorView};
pub use weights::{Prepared, Weights, WeightsRef};
