//! Buffers whose size may be more than the memory.

use crate::error::Error;

/// A buffer of zeros. Its shape comes from a file or a user, so a size that cannot be had is an error.
pub(crate) fn zeroed<T: Clone + Default>(shape: &[usize]) -> Result<Vec<T>, Error> {
    let len = shape.iter().fold(1usize, |len, &axis| len.saturating_mul(axis));
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })?;
    values.resize(len, T::default());
    Ok(values)
}
