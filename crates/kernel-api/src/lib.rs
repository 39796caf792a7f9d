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

// Each line uses only the lines below it, and imports by module path rather than through the names exported here.
//
//   provider.rs the provider trait, and discovery
//   ops/        a folder for each family of operations, with its calls, and what all families have in common
//   tensor/     views, outputs, weights
//   runtime/    memory, executor, device
//   error.rs
//   key/        operations, keys and descriptors
//   limits.rs
mod error;
mod key;
mod limits;
mod ops;
mod provider;
mod runtime;
mod tensor;

pub use error::Error;
pub use half::{bf16, f16};
#[doc(hidden)]
pub use inventory as __inventory;
pub use kernel_formats::{Format, FormatError, FormatSpec, MAX_BLOCK_LEN};
pub use key::descriptor::{KernelDescriptor, Promise, ProviderDescriptor, Target, Variant};
pub use key::hardware::{Capabilities, Placement};
pub use key::kernel_key::KernelKey;
pub use key::operand::{Layout, OperandKey};
pub use key::operation::Operation;
pub use key::precision::Precision;
pub use key::signature::Signature;
pub use limits::MAX_RANK;
pub use ops::*;
pub use provider::{Offer, Provider, Registration};
pub use runtime::aligned::AlignedBytes;
pub use runtime::device::Device;
pub use runtime::executor::{Executor, Serial, for_each_chunk, try_for_each_chunk};
pub use runtime::prefetch::{prefetch_line, prefetch_line_far};
pub use runtime::scope::Scope;
pub use tensor::floats::FloatRows;
pub use tensor::fresh::OutputVec;
pub use tensor::output::TensorViewMut;
#[doc(hidden)]
pub use tensor::packing::Packing;
pub use tensor::panels::PanelOrder;
pub use tensor::state::State;
pub use tensor::view::{Element, TensorView};
pub use tensor::weights::{Prepared, Weights, WeightsRef};
