//! The int8 kernel: weights are decoded a panel and a chunk at a time, and multiplied by rounded activations.

pub(crate) mod activations;
pub(crate) mod driver;
pub(crate) mod fused;
pub(crate) mod panel;
pub(crate) mod shape;
pub(crate) mod tile;

/// 1.5 · 2²³. Within 2²² of it, the floats are the integers, so adding to its value and adding to its bits agree.
const SHIFTER: f32 = 12_582_912.0;
