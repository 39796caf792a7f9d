//! Writes arrays so that no reader ever sees half of one.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use npyz::{WriteOptions, WriterBuilder};

use super::{NpyError, element_count};

/// Writes a float32 array. A file that is already at `path` is replaced only once the new one is whole.
///
/// A symbolic link is followed, and a pipe or a device is written in place.
///
/// # Errors
///
/// If `values` do not fill `shape`, or the file cannot be written.
pub fn write(path: impl AsRef<Path>, shape: &[usize], values: &[f32]) -> Result<(), NpyError> {
    if element_count(shape) != Some(values.len()) {
        return Err(NpyError::Shape { shape: shape.to_vec(), values: values.len() });
    }
    let shape: Vec<u64> = shape.iter().map(|&len| len as u64).collect();
    Ok(replace(path.as_ref(), |file| {
        let mut file = BufWriter::new(file);
        let mut array = WriteOptions::<f32>::new().default_dtype().shape(&shape).writer(&mut file).begin_nd()?;
        array.extend(values.iter().copied())?;
        array.finish()?;
        file.flush()
    })?)
}

fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    let path = match &old {
        Some(old) if !old.is_file() => return fill(&File::options().write(true).open(path)?),
        Some(_) => fs::canonicalize(path)?,
        None => std::path::absolute(path)?,
    };
    // Opened as any new file is, so that it gets the usual permissions and not a temporary file's.
    let new = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |path| File::create_new(path))?;
    if let Some(old) = old {
        new.as_file().set_permissions(old.permissions())?;
    }
    fill(new.as_file())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_fails_half_way_leaves_the_old_file_and_no_litter() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("y.npy");
        fs::write(&path, "old").unwrap();
        let failed = replace(&path, |mut file| file.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into())));
        assert_eq!(failed.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
