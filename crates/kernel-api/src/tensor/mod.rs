//! Operands: views, outputs and weights.

#[allow(unsafe_code)]
pub(crate) mod fresh;
pub(crate) mod frontier;
pub(crate) mod geometry;
#[cfg(feature = "ndarray")]
mod ndarray;
pub(crate) mod output;
pub(crate) mod packing;
pub(crate) mod panels;
#[allow(unsafe_code)]
pub(crate) mod sink;
pub(crate) mod view;
pub(crate) mod weights;
