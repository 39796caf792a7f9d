//! Matrix products: their checked calls, and their cutting into tiles for threads.

pub(crate) mod call;
#[allow(unsafe_code)]
pub(crate) mod claims;
pub(crate) mod products;
mod runs;
pub(crate) mod tiling;
