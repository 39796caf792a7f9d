//! The value tables and code books that define the IQ and FP4 formats, for authors of kernels.
//!
//! They are format data from [ggml](https://github.com/ggml-org/ggml), copyright (c) 2023-2026 The ggml authors, under
//! the MIT licence. A code book here stores each value as the index of its level, not as a byte.

mod iq1;
mod iq2;
mod iq3;

pub use iq1::IQ1_GRID;
pub use iq2::{IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID};
pub use iq3::{IQ3_S_GRID, IQ3_XXS_GRID};

/// What the codes of IQ4_NL and IQ4_XS stand for.
pub const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// What the E2M1 codes of MXFP4 and NVFP4 stand for, doubled to make them integers.
pub const FP4_VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The magnitudes in the three IQ2 code books.
pub const IQ2_LEVELS: [u8; 3] = [8, 25, 43];

/// The magnitudes in [`IQ3_XXS_GRID`].
pub const IQ3_XXS_LEVELS: [u8; 8] = [4, 12, 20, 28, 36, 44, 52, 62];

/// The magnitudes in [`IQ3_S_GRID`].
pub const IQ3_S_LEVELS: [u8; 8] = [1, 3, 5, 7, 9, 11, 13, 15];
