//! Input arrays, whose errors name their file.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use crate::npy::NpyError;

pub fn read<T>(path: &Path, parse: fn(File) -> Result<T, NpyError>) -> Result<T> {
    File::open(path).map_err(NpyError::from).and_then(parse).with_context(|| format!("cannot read {path:?}"))
}
