//! Buffers whose size a file or an option dictates, so that failing to get one is an error and not an abort.

use anyhow::{Context, Result};
use bytemuck::Zeroable;

pub fn zeros<T: Zeroable>(shape: &[usize]) -> Result<Vec<T>> {
    let len = shape.iter().try_fold(1_usize, |len, &axis| len.checked_mul(axis));
    len.and_then(|len| bytemuck::try_zeroed_vec(len).ok())
        .with_context(|| format!("there is not enough memory for {shape:?} values of {} bytes", size_of::<T>()))
}

/// Bytes that start on a cache line.
pub struct Aligned {
    buffer: Vec<u8>,
    start: usize,
}

impl Aligned {
    pub fn zeros(len: usize) -> Result<Self> {
        const CACHE_LINE: usize = 64;
        let mut buffer: Vec<u8> = zeros(&[len.saturating_add(CACHE_LINE)])?;
        let start = buffer.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        buffer.truncate(start + len);
        Ok(Self { buffer, start })
    }
}

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}

impl AsMut<[u8]> for Aligned {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..]
    }
}
