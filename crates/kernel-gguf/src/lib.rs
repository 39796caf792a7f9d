//! Opens GGUF v2 and v3 files and hands out their metadata and zero-copy tensors, and writes v3 files.
//!
//! ```
//! # use kernel_gguf::test_support::Writer;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.gguf");
//! # let file = Writer::new().key("llama.block_count", 1_u32).f32_tensor("output.weight", &[2, 3], &[0.5; 6]);
//! # std::fs::write(&path, file.finish())?;
//! use kernel_gguf::Gguf;
//!
//! let model = Gguf::open(&path)?;
//! let layers: usize = model.metadata().get("llama.block_count")?;
//! let weights = model.tensor("output.weight")?;
//! assert_eq!((layers, weights.shape()), (1, &[2, 3][..]));
//! assert_eq!(weights.view().get(&[1, 2])?, 0.5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Map a file, or a split model from its first shard | [`Gguf::open`] |
//! | Read the same into memory, if the files may change | [`Gguf::read`] |
//! | Take bytes that you own, as on wasm | [`Gguf::from_bytes`], [`Gguf::from_shards`] |
//! | Borrow bytes | [`Gguf::from_slice`] |
//! | Write a file | [`GgufWriter`] |
//!
//! The whole header is checked on opening. One that lies or exceeds the [`limits`] is refused with its cause.

#![deny(unsafe_code)]

mod cursor;
mod encode;
mod error;
#[cfg(any(unix, windows))]
mod files;
mod header;
mod layout;
pub mod limits;
#[cfg(any(unix, windows))]
#[allow(unsafe_code)]
mod mapping;
mod metadata;
mod model;
mod named;
#[cfg(any(unix, windows))]
mod output;
mod scale;
mod shards;
mod sniff;
mod tensor;
#[cfg(feature = "test-support")]
#[doc(hidden)]
pub mod test_support;
mod types;
mod value;
mod writable;
mod writer;

pub use encode::ToValue;
pub use error::{ErrorKind, GgufError};
pub use metadata::Metadata;
pub use model::{Gguf, SharedBytes};
#[cfg(any(unix, windows))]
pub use output::OutputFile;
pub use tensor::TensorInfo;
pub use value::{Array, FromValue, Value};
pub use writer::GgufWriter;
