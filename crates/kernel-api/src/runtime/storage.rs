//! The memory of prepared weights.

use std::ops::DerefMut;

use crate::error::Error;
use crate::runtime::aligned::AlignedBytes;

/// Zeroed bytes that start on a cache line.
pub(crate) struct Storage(Box<dyn DerefMut<Target = [u8]> + Send + Sync>);

impl Storage {
    pub(crate) fn zeroed(bytes: usize) -> Result<Self, Error> {
        #[cfg(target_os = "linux")]
        let map = |len| memmap2::MmapMut::map_anon(len).map_err(|_| Error::OutOfMemory { bytes });
        // Weights can do without a copy, but a program cannot do without its caches and scratch. So the copy must
        // leave this much under the process's limits. It is never touched, and so takes no memory.
        #[cfg(target_os = "linux")]
        let _headroom = map(128 << 20)?;
        // Huge pages spare a stream of weights a page walk every 4 KB.
        #[cfg(target_os = "linux")]
        if bytes >= 2 << 20 {
            let pages = map(bytes)?;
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
