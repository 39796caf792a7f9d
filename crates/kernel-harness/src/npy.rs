//! Arrays of f32 in files that the project itself wrote. `kernels` has the reader for those of strangers.

use std::io::{self, BufWriter};
use std::path::Path;

use kernel_gguf::OutputFile;
use npyz::{NpyFile, WriteOptions, WriterBuilder};

/// An array whose last axis runs fastest.
#[derive(Clone, Debug, PartialEq)]
pub struct Floats {
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl Floats {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements.
    pub fn values(&self) -> &[f32] {
        &self.values
    }
}

/// Reads a file's bytes.
pub fn read_floats(file: impl io::Read) -> io::Result<Floats> {
    let file = NpyFile::new(file)?;
    Ok(Floats { shape: file.shape().iter().map(|&len| len as usize).collect(), values: file.into_vec()? })
}

/// Writes a file, and keeps an old one until the new one is whole.
pub fn write(path: impl AsRef<Path>, shape: &[usize], values: &[f32]) -> io::Result<()> {
    let shape = Vec::from_iter(shape.iter().map(|&len| len as u64));
    let mut file = BufWriter::new(OutputFile::create(path)?);
    let mut array = WriteOptions::new().default_dtype().shape(&shape).writer(&mut file).begin_nd()?;
    array.extend(values.iter().copied())?;
    array.finish()?;
    file.into_inner()?.finish()
}
