//! NumPy's `.npy` files.

mod header;
mod read;
mod spelling;
mod write;

use std::io;

pub use read::{Array, read_floats, read_ids};
pub use write::write;

/// Why an array could not be read or written. Its message is safe to print to a terminal.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NpyError {
    /// The operating system refused, or memory ran out.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is of another kind.
    #[error("not a .npy file; save one array with numpy.save")]
    NotNpy,
    /// The header is not that of a plain array.
    #[error("the .npy header is corrupt or not that of a plain array: {}", reason.escape_debug())]
    Header {
        /// What is wrong with it.
        reason: String,
    },
    /// The elements are of another type.
    #[error("the array holds {found}, but must hold {expected}; convert it with astype")]
    ElementType {
        /// NumPy's code for the type, such as `'<i8'`.
        found: String,
        /// What is accepted.
        expected: &'static str,
    },
    /// The file ends before its last element.
    #[error("the file is truncated: shape {shape:?} needs {needed} bytes of data, but it has {actual}")]
    Truncated {
        /// The header's shape.
        shape: Vec<usize>,
        /// The bytes that the shape needs.
        needed: usize,
        /// The bytes after the header.
        actual: usize,
    },
    /// An element does not fit the type that it is read as.
    #[error("the array holds {value}, which is out of range for {target}")]
    OutOfRange {
        /// The element.
        value: String,
        /// What it had to become.
        target: &'static str,
    },
    /// The values to write do not fill their shape.
    #[error("{values} values do not have the shape {shape:?}")]
    Shape {
        /// The shape.
        shape: Vec<usize>,
        /// How many values were given.
        values: usize,
    },
}

/// The number of elements, unless the product of the dimensions that are not empty overflows.
fn element_count(shape: &[usize]) -> Option<usize> {
    let extent = shape.iter().try_fold(1_usize, |count, &len| count.checked_mul(len.max(1)))?;
    Some(if shape.contains(&0) { 0 } else { extent })
}
