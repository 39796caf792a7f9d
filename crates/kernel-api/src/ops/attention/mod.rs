//! Fused attention: what a caller describes, what a kernel reads, and the cutting of a call into blocks for threads.

mod cache;
mod call;
#[allow(unsafe_code)]
mod claims;
mod family;
mod inputs;
mod options;
mod rows;

pub use cache::KvCache;
pub use call::{AttentionCall, QueryBlock};
pub use family::AttentionFamily;
pub use inputs::AttentionInputs;
pub use options::Attention;
