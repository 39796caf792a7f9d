//! Operands: views, outputs and weights.

pub(crate) mod finish;
pub(crate) mod floats;
#[allow(unsafe_code)]
pub(crate) mod fresh;
pub(crate) mod frontier;
pub(crate) mod geometry;
#[cfg(feature = "ndarray")]
mod ndarray;
pub(crate) mod output;
pub(crate) mod packing;
pub(crate) mod panels;
pub(crate) mod scale;
#[allow(unsafe_code)]
pub(crate) mod shared;
#[allow(unsafe_code)]
pub(crate) mod sink;
pub(crate) mod state;
pub(crate) mod view;
pub(crate) mod weights;
