//! What can be wrong with a `.npy` file.

use std::io;

/// Why an array could not be read or written. Its message is safe to print to a terminal.
#[derive(Debug, thiserror::Error)]
pub enum NpyError {
    /// The operating system refused, or memory ran out.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is of another kind.
    #[error("not a .npy file; save one array with numpy.save")]
    NotNpy,
    /// The header is not that of a plain array.
    #[error("the .npy header is corrupt or not that of a plain array as numpy.save writes it: {}", reason.escape_debug())]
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
}
