//! Why a model could not be converted. Names come from strangers' files, so messages print them with `{:?}`.

use std::io;
use std::path::PathBuf;

use kernel_formats::Format;
use kernel_gguf::GgufError;

/// Text that is no mix, format, override or list of overrides. The message says what it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(super) String);

/// A conversion that was refused, failed or was cancelled. No file is left.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// An input could not be opened, or the result would be no file that ggml opens.
    #[error(transparent)]
    Gguf(#[from] GgufError),
    /// The output could not be written.
    #[error(transparent)]
    Output(#[from] io::Error),
    /// The progress function asked to stop.
    #[error("the conversion was cancelled")]
    Cancelled,
    /// An importance file was given as the model.
    #[error("{path:?} is an importance file, not a model")]
    NotAModel {
        /// The file.
        path: PathBuf,
    },
    /// No tensor could be converted.
    #[error("{path:?} has no matrix of weights to quantise")]
    NoMatrix {
        /// The model.
        path: PathBuf,
    },
    /// The output is one of the inputs. The original weights could not be had back.
    #[error("the output would replace the input {path:?}: give it another name")]
    ReplacesInput {
        /// The input.
        path: PathBuf,
    },
    /// An [`Override::new`](super::Override::new) applies to nothing.
    #[error("the pattern '{}' matches no matrix of weights", pattern.replace(char::is_control, "?"))]
    UnusedPattern {
        /// The regular expression.
        pattern: String,
    },
    /// The layers cannot be pruned.
    #[error("the layers cannot be pruned: {reason}")]
    Pruning {
        /// Why not.
        reason: String,
    },
    /// The importance file is damaged, or is not this model's.
    #[error("the importance in {path:?}: {reason}")]
    Importance {
        /// The file.
        path: PathBuf,
        /// What is wrong, and with which tensor.
        reason: String,
    },
    /// A tensor's format needs importance, and there is none for it.
    #[error("tensor {tensor:?}: {format} needs importance, and there is none for it")]
    NeedsImportance {
        /// The tensor.
        tensor: String,
        /// The format that was chosen.
        format: Format,
    },
    /// A quantised tensor would be converted, and [`Options::requantize`](super::Options::requantize) is off.
    #[error("tensor {tensor:?}: it is already quantised, as {stored}, and making {format} of it adds a second error")]
    AlreadyQuantized {
        /// The tensor.
        tensor: String,
        /// Its format.
        stored: Format,
        /// The format that was chosen.
        format: Format,
    },
    /// A value is not finite, even in a tensor that is only copied, or is beyond its new format's range.
    #[error("tensor {tensor:?}: {cause}")]
    Values {
        /// The tensor.
        tensor: String,
        /// The value, with its row and column in the tensor.
        cause: crate::error::Error,
    },
}
