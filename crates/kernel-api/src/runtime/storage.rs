//! The memory of prepared weights and of caches.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::Range;

use crate::error::Error;
use crate::runtime::aligned::AlignedBytes;
#[cfg(target_os = "linux")]
use crate::runtime::aligned::HUGE_PAGE;

/// Zeroed bytes that start on a cache line.
pub(crate) struct Storage {
    memory: Memory,
    range: Range<usize>,
}

/// It is not boxed, since each step from the weights to their bytes misses the caches once for every token.
enum Memory {
    Heap(AlignedBytes),
    #[cfg(target_os = "linux")]
    Pages(memmap2::MmapMut),
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    Piece(super::arena::Piece),
}

/// Takes the range of whichever memory a storage has, by `&` or `&mut`.
macro_rules! bytes {
    ($storage:ident, $($borrow:tt)+) => {
        match $($borrow)+ $storage.memory {
            Memory::Heap(bytes) => $($borrow)+ bytes[$storage.range.clone()],
            #[cfg(target_os = "linux")]
            Memory::Pages(bytes) => $($borrow)+ bytes[$storage.range.clone()],
            #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
            Memory::Piece(bytes) => $($borrow)+ bytes[$storage.range.clone()],
        }
    };
}

impl Storage {
    /// Weights can do without a copy, but a program cannot do without its caches and scratch. So on Linux this
    /// fails unless it leaves some room under the process's limits.
    pub(crate) fn leaving_headroom(bytes: usize) -> Result<Self, Error> {
        // It is never touched, and so takes no memory.
        #[cfg(target_os = "linux")]
        let _headroom = memmap2::MmapMut::map_anon(128 << 20).map_err(|_| Error::OutOfMemory { bytes })?;
        Self::for_weights(bytes)
    }

    /// For bytes that will all be written at once.
    pub(crate) fn for_weights(bytes: usize) -> Result<Self, Error> {
        #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
        if (super::arena::LARGEST_PAGE..HUGE_PAGE).contains(&bytes) {
            static ARENAS: super::arena::Arenas = super::arena::Arenas::new();
            let piece = ARENAS.take(bytes).map_err(|_| Error::OutOfMemory { bytes })?;
            return Ok(Self { memory: Memory::Piece(piece), range: 0..bytes });
        }
        Self::zeroed(bytes)
    }

    pub(crate) fn zeroed(bytes: usize) -> Result<Self, Error> {
        // Huge pages spare a stream of reads a page walk every 4 KB.
        #[cfg(target_os = "linux")]
        if bytes >= HUGE_PAGE {
            // A mapping need not start on a huge page. The slack is never touched, and so takes no memory.
            let pages = memmap2::MmapMut::map_anon(bytes.saturating_add(HUGE_PAGE));
            let pages = pages.map_err(|_| Error::OutOfMemory { bytes })?;
            let start = pages.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
            // This is only advice, which a kernel without huge pages refuses.
            let _ = pages.advise_range(memmap2::Advice::HugePage, start, bytes);
            return Ok(Self { memory: Memory::Pages(pages), range: start..start + bytes });
        }
        Ok(Self { memory: Memory::Heap(AlignedBytes::zeroed(bytes)?), range: 0..bytes })
    }
}

/// Like a `Vec`, it aborts if the memory is refused.
impl Clone for Storage {
    fn clone(&self) -> Self {
        let bytes = self.as_ref();
        let mut copy = Self::zeroed(bytes.len()).unwrap_or_else(|_| handle_alloc_error(Layout::for_value(bytes)));
        copy.as_mut().copy_from_slice(bytes);
        copy
    }
}

impl AsRef<[u8]> for Storage {
    fn as_ref(&self) -> &[u8] {
        bytes!(self, &)
    }
}

impl AsMut<[u8]> for Storage {
    fn as_mut(&mut self) -> &mut [u8] {
        bytes!(self, &mut)
    }
}
