//! Writes arrays so that no reader ever sees half of one.

use std::io::{self, BufWriter};
use std::path::Path;

use kernel_gguf::OutputFile;
use npyz::{WriteOptions, WriterBuilder};

/// Writes a float32 array as an [`OutputFile`]: whole or not at all.
///
/// # Errors
///
/// If `values` do not fill `shape`, or the file cannot be written.
pub fn write(path: impl AsRef<Path>, shape: &[usize], values: &[f32]) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|&len| len as u64).collect();
    let mut file = BufWriter::new(OutputFile::create(path)?);
    let mut array = WriteOptions::<f32>::new().default_dtype().shape(&shape).writer(&mut file).begin_nd()?;
    array.extend(values.iter().copied())?;
    array.finish()?;
    file.into_inner()?.finish()
}
