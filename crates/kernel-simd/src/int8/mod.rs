//! The int8 kernel: weights are decoded a panel and a chunk at a time, and multiplied by rounded activations.

pub(crate) mod dot_tile;
pub(crate) mod driver;
mod gemv;
mod record;
pub(crate) mod rounding;
pub(crate) mod routines;
mod tile;
