//! Matrix products: their checked calls, their kernels, and their cutting into tiles for threads.

pub(crate) mod call;
#[allow(unsafe_code)]
mod claims;
mod dots;
pub(crate) mod inputs;
pub(crate) mod kernel;
pub(crate) mod pairing;
mod products;
mod runs;
mod tiling;

pub use call::{Call, Projection};
pub use dots::Dots;
pub use inputs::ProductInputs;
pub use kernel::Kernel;
pub use products::{Products, Tile};
pub use tiling::Tiling;
