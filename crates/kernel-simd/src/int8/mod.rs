//! The int8 kernel: weights are decoded a panel and a chunk at a time, and multiplied by rounded activations.

pub(crate) mod activations;
pub(crate) mod driver;
pub(crate) mod fused;
pub(crate) mod panel;
pub(crate) mod shape;
pub(crate) mod tile;
