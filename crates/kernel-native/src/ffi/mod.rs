//! All the unsafe code: the binding, behind types that check whatever ggml would abort on.

mod api;
#[cfg(feature = "tools")]
mod attention;
mod dylib;
mod features;
mod graph;
mod library;
mod memory;
#[cfg(feature = "tools")]
mod rows;
mod shapes;

#[cfg(feature = "tools")]
pub use attention::AttentionGraph;
pub(crate) use features::{INSTRUCTION_SETS, host_has};
pub use graph::{Graph, Source};
pub(crate) use library::Ggml;
pub use memory::Repacked;
pub(crate) use shapes::{check_size, repeats_an_expert, strides_of};
