//! The exact kernel: f32 multiply-adds in order of `k`, for dense weights and for decoded ones. The bf16 precision is
//! the same on rounded activations. A *depth* is an index along `k`, and a *word* is the 32 bits of one lane.

mod bf16;
mod direct;
pub(crate) mod driver;
mod lookahead;
mod pack;
pub(crate) mod routines;
mod slab;
mod source;
mod stage;
mod stored;
#[cfg(test)]
mod tests;
mod tile;
