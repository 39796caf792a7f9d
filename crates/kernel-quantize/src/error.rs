//! Why rows could not be quantised.

use kernel_formats::Format;

/// Input that cannot be quantised. Rows and columns count from 0, and rows from the start of the call's values.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The format is not one of [`Format::ALL`].
    #[error("{format} has no quantiser: choose a built-in format")]
    #[non_exhaustive]
    Unsupported {
        /// The format.
        format: Format,
    },
    /// A row is not a whole number of blocks.
    #[error(
        "rows of {row_len} values are not a whole number of {format} blocks of {}: choose a format with shorter blocks",
        format.block_len()
    )]
    #[non_exhaustive]
    PartialBlock {
        /// The format.
        format: Format,
        /// The values in a row.
        row_len: usize,
    },
    /// The values are not a whole number of rows.
    #[error("{values} values are not a whole number of rows of {row_len}")]
    #[non_exhaustive]
    PartialRow {
        /// How many values were given.
        values: usize,
        /// The values in a row.
        row_len: usize,
    },
    /// The output is not exactly as long as the encoded rows.
    #[error("the rows take {expected} bytes in {format}, but the output has {bytes}")]
    #[non_exhaustive]
    OutputLength {
        /// The format.
        format: Format,
        /// The length of the output.
        bytes: usize,
        /// The length that it must have.
        expected: usize,
    },
    /// A value is a NaN or an infinity.
    #[error("row {row}, column {column} is {value}: only finite values can be quantised")]
    #[non_exhaustive]
    NotFinite {
        /// The value's row.
        row: usize,
        /// The value's column.
        column: usize,
        /// The value.
        value: f32,
    },
    /// A value lies beyond what the format's largest step reaches.
    #[error("row {row}, column {column} is {value:e}, but {format} reaches only {limit:e}: choose a wider format")]
    #[non_exhaustive]
    OutOfRange {
        /// The format.
        format: Format,
        /// The value's row.
        row: usize,
        /// The value's column.
        column: usize,
        /// The value.
        value: f32,
        /// The end of the format's range on the value's side of zero.
        limit: f32,
    },
    /// The format [needs importance](crate::needs_importance), and none was given.
    #[error("{format} needs importance weights: give them, or choose a format with more bits")]
    #[non_exhaustive]
    ImportanceMissing {
        /// The format.
        format: Format,
    },
    /// The importance does not have one weight for each column.
    #[error("the importance has {len} weights, but the rows have {row_len} values: it must come from the same model")]
    #[non_exhaustive]
    ImportanceLength {
        /// How many weights were given.
        len: usize,
        /// The values in a row.
        row_len: usize,
    },
    /// A weight of the importance is negative, a NaN or an infinity.
    #[error("the importance of column {column} is {value}: it must be finite and not negative")]
    #[non_exhaustive]
    ImportanceValue {
        /// The weight's column.
        column: usize,
        /// The weight.
        value: f32,
    },
}
