//! Why bytes could not be decoded or values encoded.

use crate::format::Format;

/// A request that a format cannot serve. Nothing has been written when one is returned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// The number of values is no multiple of the block length.
    #[error("{values} values are not a whole number of {format} blocks of {}", format.block_len())]
    PartialBlock {
        /// The format.
        format: Format,
        /// How many values were given or asked for.
        values: usize,
    },
    /// The bytes are not exactly those of the values.
    #[error(
        "{values} {format} values do not take {bytes} bytes: each {} take {}",
        format.block_len(),
        format.block_bytes()
    )]
    LengthMismatch {
        /// The format.
        format: Format,
        /// How many values were given or asked for.
        values: usize,
        /// The length of the byte buffer.
        bytes: usize,
    },
    /// The format can only be decoded.
    #[error("{format} has no encoder; F32, F16, BF16, F8_E4M3, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL have one")]
    NoEncoder {
        /// The format.
        format: Format,
    },
}
