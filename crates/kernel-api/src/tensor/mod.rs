//! Operands: views, outputs and weights.

pub(crate) mod geometry;
#[cfg(feature = "ndarray")]
mod ndarray;
pub(crate) mod output;
pub(crate) mod packing;
pub(crate) mod panels;
pub(crate) mod view;
pub(crate) mod weights;
