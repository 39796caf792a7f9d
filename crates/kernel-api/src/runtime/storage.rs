//! The memory of prepared weights.

use std::ops::DerefMut;

use crate::error::Error;
use crate::runtime::aligned::AlignedBytes;

/// Zeroed bytes that start on a cache line.
pub(crate) struct Storage(Box<dyn DerefMut<Target = [u8]> + Send + Sync>);

impl Storage {
    /// Weights can do without a copy, but a program cannot do without its caches and scratch. So on Linux this
    /// fails unless it leaves some room under the process's limits.
    pub(crate) fn leaving_headroom(bytes: usize) -> Result<Self, Error> {
        // It is never touched, and so takes no memory.
        #[cfg(target_os = "linux")]
        let _headroom = memmap2::MmapMut::map_anon(128 << 20).map_err(|_| Error::OutOfMemory { bytes })?;
        Self::zeroed(bytes)
    }

    pub(crate) fn zeroed(bytes: usize) -> Result<Self, Error> {
        // Huge pages spare a stream of weights a page walk every 4 KB.
        #[cfg(target_os = "linux")]
        if bytes >= 2 << 20 {
            let pages = memmap2::MmapMut::map_anon(bytes).map_err(|_| Error::OutOfMemory { bytes })?;
            // This is only advice, which a kernel without huge pages refuses.
            let _ = pages.advise(memmap2::Advice::HugePage);
            return Ok(Self(Box::new(pages)));
        }
        Ok(Self(Box::new(AlignedBytes::zeroed(bytes)?)))
    }
}

impl AsRef<[u8]> for Storage {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for Storage {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
