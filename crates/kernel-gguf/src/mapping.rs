//! A read-only mapping of a file, whose pages can be given back.

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::Mmap;

pub(crate) struct Mapping(Mmap);

impl Mapping {
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is read-only, so it is sound as long as nobody alters or shortens the file. No library
        // can enforce that; `Gguf::open` documents it and offers `Gguf::read` in its place.
        unsafe { Mmap::map(file) }.map(Self)
    }

    /// Takes the pages around `bytes` out of the process's memory. The next read of one brings it back from the file.
    #[cfg(unix)]
    pub(crate) fn release(&self, bytes: Range<usize>) {
        /// A fault also maps its neighbours, up to one page table's worth, and those may have been released before.
        const NEIGHBOURS: usize = 2 << 20;
        let base = self.0.as_ptr().addr() % NEIGHBOURS;
        let start = ((base + bytes.start) / NEIGHBOURS * NEIGHBOURS).saturating_sub(base);
        let end = ((base + bytes.end).next_multiple_of(NEIGHBOURS) - base).min(self.0.len());
        if start < end {
            // SAFETY: the range lies in a shared, read-only mapping of a file. Its pages hold nothing but the file's
            // bytes, so every borrow reads the same afterwards. A refusal, as for locked pages, only costs memory.
            let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
        }
    }

    /// The system trims unused pages of a file by itself.
    #[cfg(not(unix))]
    pub(crate) fn release(&self, _: Range<usize>) {}
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
