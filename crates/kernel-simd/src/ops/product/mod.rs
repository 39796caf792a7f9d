//! Products of activations and weights, in a kernel for each kind of arithmetic.

pub(crate) mod exact;
pub(crate) mod int8;
