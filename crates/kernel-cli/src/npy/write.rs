//! Writes arrays so that no reader ever sees half of one.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use npyz::{WriteOptions, WriterBuilder};

/// Writes a float32 array as the shell's `>` would, but an old file keeps its contents until the new ones are whole.
///
/// Links are followed and kept, a read-only file is refused, and a pipe, a device or `/dev/stdout` is written directly.
///
/// # Errors
///
/// If `values` do not fill `shape`, or the file cannot be written.
pub fn write(path: impl AsRef<Path>, shape: &[usize], values: &[f32]) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|&len| len as u64).collect();
    kernel_output::write(path.as_ref(), |file| {
        let mut file = BufWriter::new(file);
        let mut array = WriteOptions::<f32>::new().default_dtype().shape(&shape).writer(&mut file).begin_nd()?;
        array.extend(values.iter().copied())?;
        array.finish()?;
        file.flush()
    })
}
