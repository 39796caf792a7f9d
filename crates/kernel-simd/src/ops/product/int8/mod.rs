//! The int8 kernel: weights are decoded a panel and a chunk at a time, and multiplied by rounded activations.

pub(crate) mod dot_tile;
pub(crate) mod driver;
mod few;
mod first_tile;
mod gemv;
mod halves;
mod lookahead;
#[cfg(any(test, target_arch = "aarch64"))]
pub(crate) mod matrix_tile;
mod record;
pub(crate) mod rounding;
pub(crate) mod routines;
mod tile;
