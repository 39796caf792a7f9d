//! The exact kernel: f32 multiply-adds in order of `k`, for dense weights and for decoded ones. A *depth* is an index
//! along `k`.

mod bf16;
mod direct;
pub(crate) mod driver;
mod pack;
pub(crate) mod routines;
mod tile;
