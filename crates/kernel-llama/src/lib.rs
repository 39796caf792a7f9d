//! An example engine: a forward pass for Llama GGUF files, with every product and attention made by `kernel-dispatch`.
//!
//! ```no_run
//! use kernel_llama::{Model, Session, Tokenizer};
//!
//! let file = kernel_gguf::Gguf::open("model.gguf")?;
//! let prompt = Tokenizer::load(&file)?.encode("The capital of France is")?;
//! let model = Model::load(&file, 0)?;
//! let mut logits = vec![0.0; model.vocabulary()];
//! Session::new(&model, prompt.len())?.feed(&prompt, &mut logits)?;
//! # Ok::<(), kernel_llama::Error>(())
//! ```
//!
//! The logits have the same bits however the tokens are divided among calls, and on any number of threads.

#![forbid(unsafe_code)]

mod cache;
mod config;
mod error;
mod linear;
mod math;
mod model;
mod rotary;
mod session;
mod token_kinds;
mod tokenizer;

pub use error::Error;
pub use model::Model;
pub use session::Session;
pub use tokenizer::Tokenizer;

/// A buffer of zeros. Its shape comes from a file or a user, so a size that cannot be had is an error.
fn zeroed<T: Clone + Default>(shape: &[usize]) -> Result<Vec<T>, Error> {
    let len = shape.iter().fold(1usize, |len, &axis| len.saturating_mul(axis));
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })?;
    values.resize(len, T::default());
    Ok(values)
}
