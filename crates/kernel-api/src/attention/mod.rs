//! Fused attention: what a caller describes, what a kernel reads, and the cutting of a call into blocks for threads.

pub(crate) mod cache;
pub(crate) mod call;
pub(crate) mod inputs;
pub(crate) mod options;
pub(crate) mod rows;
