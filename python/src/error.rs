//! The crates' errors as Python's own exceptions, with their messages.

use std::io;

use kernel_dispatch::{Error, Format};
use kernel_gguf::{ErrorKind, GgufError};
use kernel_quantize::model::ModelError;
use pyo3::PyErr;
use pyo3::exceptions::{PyIndexError, PyKeyError, PyMemoryError, PyValueError};

pub(crate) type Result<T> = std::result::Result<T, Raised>;

/// What `?` can make of each of the crates' errors.
pub(crate) struct Raised(PyErr);

pub(crate) fn bad_value(message: impl ToString) -> Raised {
    Raised(PyValueError::new_err(message.to_string()))
}

pub(crate) fn format_named(name: &str) -> Result<Format> {
    Format::from_name(name).ok_or_else(|| bad_value(format!("{name:?} is none of the formats {:?}", Format::ALL)))
}

impl From<Raised> for PyErr {
    fn from(raised: Raised) -> Self {
        raised.0
    }
}

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Error> for Raised {
    fn from(error: Error) -> Self {
        match error {
            Error::OutOfRange { .. } => Self(PyIndexError::new_err(error.to_string())),
            Error::OutOfMemory { .. } => Self(PyMemoryError::new_err(error.to_string())),
            // Its advice is for callers in Rust.
            Error::RowLength { name, weights, activations } => bad_value(format!(
                "{} has rows of {weights} values, but the activations have {activations}",
                name.escape_debug()
            )),
            _ => bad_value(error),
        }
    }
}

impl From<GgufError> for Raised {
    fn from(error: GgufError) -> Self {
        match error.kind() {
            ErrorKind::Io(cause) => Self(io::Error::new(cause.kind(), error.to_string()).into()),
            ErrorKind::MissingTensor { .. } | ErrorKind::AppliedScale { .. } | ErrorKind::UnknownType { .. } => {
                Self(PyKeyError::new_err(error.to_string()))
            }
            _ => bad_value(error),
        }
    }
}

impl From<ModelError> for Raised {
    fn from(error: ModelError) -> Self {
        match error {
            ModelError::Gguf(cause) => cause.into(),
            ModelError::Output(cause) => Self(cause.into()),
            ModelError::AlreadyQuantized { .. } => {
                bad_value(format!("{error}: start from F16, BF16 or F32 weights, or pass requantize=True"))
            }
            _ => bad_value(error),
        }
    }
}
