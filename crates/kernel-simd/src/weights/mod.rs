//! Finding weights, in file order or prepared, and bringing them into one row for each lane.

pub(crate) mod decoded;
pub(crate) mod dense;
pub(crate) mod element;
pub(crate) mod interleave;
pub(crate) mod prepared;
pub(crate) mod quantized;
mod repack;
