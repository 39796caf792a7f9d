//! NumPy's `.npy` files. The fuzz target includes this folder, so it uses nothing else of the crate.

mod error;
mod header;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use error::NpyError;
pub use read::{Array, read_floats, read_ids};
pub use write::write;
