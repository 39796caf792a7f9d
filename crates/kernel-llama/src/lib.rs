//! An example engine: a forward pass for Llama GGUF files, with all its arithmetic done by `kernel-dispatch`.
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

mod buffer;
mod cache;
mod config;
mod error;
mod linear;
mod model;
mod session;
mod token_kinds;
mod tokenizer;

pub use error::Error;
pub use model::Model;
pub use session::Session;
pub use tokenizer::Tokenizer;
