//! Memory that starts on a cache line.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::error::Error;

/// The size of a cache line, and of the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Bytes on the heap that start on a 64-byte boundary, so that no vector load straddles two cache lines.
///
/// ```
/// let bytes = kernel_api::AlignedBytes::zeroed(100)?;
/// assert_eq!((&bytes[..], bytes.as_ptr().addr() % 64), (&[0; 100][..], 0));
/// assert!(kernel_api::AlignedBytes::zeroed(usize::MAX).is_err());
/// # Ok::<(), kernel_api::Error>(())
/// ```
pub struct AlignedBytes {
    /// Padding, then the bytes. Asking the allocator for the alignment would make it write every zero at once.
    buffer: Vec<u8>,
    start: usize,
}

impl AlignedBytes {
    /// `len` zeros, or [`Error::OutOfMemory`]. Large buffers take up memory only as they are written.
    pub fn zeroed(len: usize) -> Result<Self, Error> {
        let mut buffer: Vec<u8> =
            bytemuck::try_zeroed_vec(len.saturating_add(ALIGNMENT)).map_err(|()| Error::OutOfMemory { bytes: len })?;
        let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        buffer.truncate(start + len);
        Ok(Self { buffer, start })
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}

impl DerefMut for AlignedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..]
    }
}

impl AsRef<[u8]> for AlignedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for AlignedBytes {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for AlignedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AlignedBytes({} bytes)", self.len())
    }
}
