//! All the unsafe code: the binding, behind types that check whatever ggml would abort on.

mod api;
mod dylib;
mod features;
mod graph;
mod library;
mod memory;
#[cfg(feature = "tools")]
mod rows;

pub(crate) use features::{INSTRUCTION_SETS, host_has};
#[cfg(feature = "tools")]
pub use graph::attention::AttentionGraph;
pub use graph::{Graph, Source};
pub(crate) use graph::{check_size, repeats_an_expert, strides_of};
pub(crate) use library::Ggml;
pub use memory::Repacked;
