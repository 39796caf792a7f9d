//! Why a model could not be opened or written, or something in it could not be had.
//!
//! Names come from strangers' files, so every message prints them with `{:?}`, which escapes control characters.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use kernel_api::Format;

use crate::types::Type;

/// A refusal: its cause and, where one file is at fault, that file. Its message is safe to print to a terminal.
#[derive(Debug)]
pub struct GgufError(Box<(ErrorKind, Option<PathBuf>)>);

impl GgufError {
    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.0
    }

    /// The file that could not be opened, which may be a later shard.
    pub fn path(&self) -> Option<&Path> {
        self.0.1.as_deref()
    }

    pub(crate) fn in_file(mut self, path: Option<PathBuf>) -> Self {
        self.0.1 = path;
        self
    }
}

impl From<ErrorKind> for GgufError {
    fn from(kind: ErrorKind) -> Self {
        Self(Box::new((kind, None)))
    }
}

impl From<io::Error> for GgufError {
    fn from(cause: io::Error) -> Self {
        ErrorKind::Io(cause).into()
    }
}

impl fmt::Display for GgufError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            Some(path) => write!(f, "{path:?}: {}", self.kind()),
            None => self.kind().fmt(f),
        }
    }
}

impl std::error::Error for GgufError {}

/// The cause of a [`GgufError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system could not open, map, read or write the file.
    #[error("{0}")]
    Io(io::Error),
    /// The file is of another kind.
    #[error("not a GGUF file: {found}")]
    NotGguf {
        /// What it seems to be, and what to do about it.
        found: &'static str,
    },
    /// The file was written for big-endian machines.
    #[error("this GGUF file is big-endian; only little-endian files can be read")]
    BigEndian,
    /// The version is neither 2 nor 3.
    #[error("GGUF version {version} is not supported; versions 2 and 3 are")]
    UnsupportedVersion {
        /// The file's version.
        version: u32,
    },
    /// The header describes bytes that the file does not have.
    #[error("the file is truncated or corrupt: {what} needs {needed} bytes of it, but it has {len}; download it again")]
    Truncated {
        /// What lies past the end.
        what: String,
        /// The least length that would hold it.
        needed: u64,
        /// The file's length.
        len: u64,
    },
    /// The header exceeds one of the [`limits`](crate::limits).
    #[error("the header gives {found} as {what}, but the limit is {limit}; the file is probably corrupt")]
    OverLimit {
        /// What was counted.
        what: &'static str,
        /// The header's figure.
        found: u64,
        /// The limit.
        limit: u64,
    },
    /// A key or a tensor's name occurs twice.
    #[error("the {what} {name:?} occurs twice")]
    Duplicate {
        /// `key` or `tensor`.
        what: &'static str,
        /// The name.
        name: String,
    },
    /// The header breaks a rule of the format.
    #[error("the header is corrupt: {reason}")]
    Malformed {
        /// The rule, and the numbers that break it.
        reason: String,
    },
    /// A tensor's rows end inside a block.
    #[error("tensor {name:?} has rows of {row_len} values, but {format} stores blocks of {}", format.block_len())]
    PartialBlock {
        /// The tensor.
        name: String,
        /// Its format.
        format: Format,
        /// Its last dimension.
        row_len: usize,
    },
    /// A tensor's size cannot be addressed.
    #[error("tensor {name:?} has the shape {shape:?}, whose size overflows this machine's addresses")]
    Overflow {
        /// The tensor.
        name: String,
        /// Its dimensions, outermost first.
        shape: Vec<u64>,
    },
    /// A file of a split model is not there.
    #[error("shard {number} of {count} is missing; keep all the shards together, under their original names")]
    MissingShard {
        /// Which shard, from 1.
        number: u64,
        /// How many the first shard names.
        count: u64,
    },
    /// A split model was opened from a later shard.
    #[error("this is shard {number} of {count}; open the first, whose name ends in -00001-of-{count:05}.gguf")]
    NotFirstShard {
        /// Which shard it is, from 1.
        number: u64,
        /// How many there are.
        count: u64,
    },
    /// The files given as one model's shards do not agree.
    #[error("the shards do not belong together: {what} is {found}, but should be {expected}")]
    MismatchedShard {
        /// The key or count that differs.
        what: &'static str,
        /// What it is. A key that is absent counts as 0.
        found: u64,
        /// What the first shard implies.
        expected: u64,
    },
    /// The model has no tensor of that name.
    #[error("the model has no tensor {name:?}{}", nearest.as_ref().map_or(String::new(), |near| format!("; the nearest is {near:?}")))]
    MissingTensor {
        /// The name asked for.
        name: String,
        /// The name in the model that shares the longest start with it.
        nearest: Option<String>,
    },
    /// The tensor is in none of the built-in formats. The model's other tensors still work.
    #[error("tensor {name:?} has GGUF type {gguf_type}{}, which is not a weight format that this library knows", Type::from_number(*gguf_type).map_or(String::new(), |kind| format!(" ({})", kind.name)))]
    UnknownType {
        /// The tensor.
        name: String,
        /// Its type number.
        gguf_type: u32,
    },
    /// The tensor is the scale of another, which applies it.
    #[error(
        "tensor {name:?} is the scale of {weights:?}, and products and decoding of those weights already apply it; do \
         not apply it again, or take both as they are stored with `Gguf::stored_tensor`"
    )]
    AppliedScale {
        /// The scale.
        name: String,
        /// The weights that carry it.
        weights: String,
    },
    /// The metadata has no such key.
    #[error("the model's metadata has no key {key:?}")]
    MissingKey {
        /// The key asked for.
        key: String,
    },
    /// A value cannot be had as the type asked for.
    #[error("the metadata key {key:?} holds {found}, which cannot be read as {expected}")]
    WrongType {
        /// The key.
        key: String,
        /// The Rust type asked for.
        expected: &'static str,
        /// The value's type, and the value if it is a number.
        found: String,
    },
    /// The tensor cannot be given as a view.
    #[error("tensor {name:?}: {cause}")]
    View {
        /// The tensor.
        name: String,
        /// Why not.
        cause: kernel_api::Error,
    },
    /// The tensor cannot be had with the number of dimensions asked for.
    #[error("tensor {name:?} has shape {shape:?}, which cannot be taken as one of rank {rank}")]
    #[non_exhaustive]
    WrongRank {
        /// The tensor.
        name: String,
        /// Its dimensions, outermost first.
        shape: Vec<usize>,
        /// The number of dimensions asked for.
        rank: usize,
    },
    /// A tensor to be written is in a format of your own, for which GGUF has no number.
    #[error("tensor {name:?} cannot be written as {format}, which has no GGUF type: choose a built-in format")]
    #[non_exhaustive]
    ForeignFormat {
        /// The tensor.
        name: String,
        /// Its format.
        format: Format,
    },
    /// A key or a tensor to be written is one that ggml would refuse or misread. This crate still reads such files.
    #[error("ggml could not open a file with the {what} {name:?}: {reason}")]
    #[non_exhaustive]
    Unwritable {
        /// `key` or `tensor`.
        what: &'static str,
        /// Its name.
        name: String,
        /// ggml's rule.
        reason: String,
    },
    /// The writer was given more or fewer bytes than a tensor has.
    #[error("tensor {name:?} has {expected} bytes, but {given} were given to be written")]
    #[non_exhaustive]
    DataLength {
        /// The tensor.
        name: String,
        /// The bytes that were given, up to the first write that was too long.
        given: u64,
        /// The tensor's size.
        expected: u64,
    },
}

pub(crate) fn malformed(reason: String) -> GgufError {
    ErrorKind::Malformed { reason }.into()
}

/// Passes on `found` if it is within `limit`.
#[inline]
pub(crate) fn within(what: &'static str, found: u64, limit: u64) -> Result<u64, GgufError> {
    if found <= limit { Ok(found) } else { Err(ErrorKind::OverLimit { what, found, limit }.into()) }
}
