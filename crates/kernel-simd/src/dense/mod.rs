//! The exact kernel: f32 multiply-adds in order of `k`, for dense weights and for decoded ones.

pub(crate) mod direct;
pub(crate) mod driver;
pub(crate) mod element;
pub(crate) mod matrix;
pub(crate) mod pack;
pub(crate) mod tile;
