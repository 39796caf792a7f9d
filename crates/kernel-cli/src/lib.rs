//! The files that the `kernels` command reads and writes.
//!
//! ```
//! use kernel_cli::npy;
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("y.npy");
//! npy::write(&path, &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//!
//! let y = npy::read_floats(std::fs::File::open(&path)?)?;
//! assert_eq!((y.shape(), y.values()[3]), (&[2, 3][..], 4.0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

pub mod npy;
#[cfg(feature = "tools")]
#[doc(hidden)]
pub mod seeded_attention;

/// Compiles the example in the repository's README.
#[cfg(all(doctest, feature = "command"))]
#[doc = include_str!("../../../README.md")]
struct Readme;
