//! Laying out a thread's scratch. The code that cuts it also says how much it needs, so the two cannot disagree.

use bytemuck::Pod;

use crate::isa::memory::CACHE_LINE;

/// Cuts a thread's scratch into typed parts, or only counts their bytes.
pub(super) struct ScratchSplitter<'a> {
    free: Option<&'a mut [u8]>,
    bytes: usize,
}

impl<'a> ScratchSplitter<'a> {
    pub(super) fn new(scratch: &'a mut [u8]) -> Self {
        Self { free: Some(scratch), bytes: 0 }
    }

    /// The bytes that `split` takes.
    pub(super) fn bytes_for<T>(split: impl FnOnce(&mut Self) -> T) -> usize {
        let mut splitter = Self { free: None, bytes: 0 };
        split(&mut splitter);
        splitter.bytes
    }

    /// `rows · len` values, which start on a cache line.
    pub(super) fn take<T: Pod>(&mut self, rows: usize, len: usize) -> &'a mut [T] {
        let bytes = rows.saturating_mul(len).saturating_mul(size_of::<T>());
        let padded = bytes.checked_next_multiple_of(CACHE_LINE).unwrap_or(usize::MAX);
        self.bytes = self.bytes.saturating_add(padded);
        let Some(free) = &mut self.free else { return &mut [] };
        bytemuck::cast_slice_mut(&mut free.split_off_mut(..padded).expect("it was measured")[..bytes])
    }
}
