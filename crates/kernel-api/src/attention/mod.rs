//! Fused attention: what a caller describes, what a kernel reads, and the cutting of a call into blocks for threads.

pub(crate) mod cache;
pub(crate) mod call;
#[allow(unsafe_code)]
mod claims;
pub(crate) mod inputs;
pub(crate) mod options;
pub(crate) mod rows;
