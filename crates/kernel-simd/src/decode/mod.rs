//! One decoder for each quantised format, over lane operations. `kernel-formats` gives each format's byte layout.

mod bits;
pub(crate) mod decoder;
pub(crate) mod iq1;
pub(crate) mod iq2;
pub(crate) mod iq3;
pub(crate) mod k_high;
pub(crate) mod k_low;
pub(crate) mod nonlinear;
pub(crate) mod repacked;
pub(crate) mod shape;
mod signs;
pub(crate) mod small;
pub(crate) mod ternary;
mod widen;
