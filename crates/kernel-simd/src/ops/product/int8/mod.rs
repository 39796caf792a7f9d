//! The int8 kernel: weights are decoded a panel and a chunk at a time, and multiplied by rounded activations.

mod along_rows;
mod chunk_prefetcher;
mod decoding_microkernel;
pub(crate) mod dot_microkernel;
pub(crate) mod driver;
mod gemv;
#[cfg(any(test, target_arch = "aarch64"))]
pub(crate) mod matrix_microkernel;
mod microkernel;
mod record;
pub(crate) mod rounding;
mod routes;
pub(crate) mod routines;
mod row_by_row;
mod two_streams;
