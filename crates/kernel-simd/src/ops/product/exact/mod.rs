//! The exact kernel: f32 multiply-adds in order of `k`, for dense weights and for decoded ones. The bf16 precision is
//! the same on rounded activations. A *depth* is an index along `k`, and a *word* is the 32 bits of one lane.

mod activations;
mod bf16;
mod burst_prefetcher;
pub(crate) mod dots;
pub(crate) mod driver;
mod f8;
mod file_order;
mod microkernel;
mod pack;
mod routes;
pub(crate) mod routines;
mod source;
mod stage;
#[cfg(test)]
mod tests;
mod transposed;
