//! Reading the same bytes of many rows, with one bounds check for all of them.

use std::marker::PhantomData;

/// The most lanes that any instruction set has.
pub(crate) const MAX_LANES: usize = 16;

/// The same stretch of some rows in file order.
#[derive(Clone, Copy)]
pub(crate) struct StoredRows<'a> {
    /// From the first row's stretch on.
    pub(crate) bytes: &'a [u8],
    pub(crate) stride: usize,
    /// At least one.
    pub(crate) count: usize,
    /// Bytes in the stretch.
    pub(crate) len: usize,
}

impl<'a> StoredRows<'a> {
    /// The rows from `first` on, or the last row if there are no more.
    #[inline(always)]
    pub(crate) fn skip(&self, first: usize) -> Self {
        let first = first.min(self.count - 1);
        Self { bytes: &self.bytes[first * self.stride..], count: self.count - first, ..*self }
    }

    /// The even rows or the odd ones. A lone row is both.
    #[inline(always)]
    pub(crate) fn every_other(&self, parity: usize) -> Self {
        let rows = self.skip(parity);
        Self { stride: self.stride.saturating_mul(2), count: rows.count.div_ceil(2), ..rows }
    }

    /// The first rows, one for each of `lanes` lanes. Lanes past the last row repeat it.
    #[inline(always)]
    pub(crate) fn strip(&self, lanes: usize) -> LaneRows<'a> {
        let last = self.count.min(lanes).checked_sub(1).and_then(|last| last.checked_mul(self.stride));
        let last = last.filter(|last| last.checked_add(self.len).is_some_and(|end| end <= self.bytes.len()));
        let (last, mut offsets, mut offset) = (last.expect("the rows lie in their bytes"), [0; MAX_LANES], 0);
        for lane in 1..lanes {
            offset = if offset == last { last } else { offset + self.stride };
            offsets[lane] = offset;
        }
        LaneRows { start: self.bytes.as_ptr(), offsets, len: self.len, borrow: PhantomData }
    }
}

/// One row for each lane. `len` bytes from each offset lie in the borrowed slice.
pub(crate) struct LaneRows<'a> {
    start: *const u8,
    offsets: [usize; MAX_LANES],
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl LaneRows<'_> {
    /// `len` bytes of each row, from byte `at` on.
    #[inline(always)]
    pub(crate) fn part(&self, at: usize, len: usize) -> LaneBytes<'_> {
        LaneBytes { start: self.start, offsets: &self.offsets, len: self.len }.part(at, len)
    }
}

/// The same part of each of some [`LaneRows`].
#[derive(Clone, Copy)]
pub(crate) struct LaneBytes<'a> {
    start: *const u8,
    offsets: &'a [usize; MAX_LANES],
    len: usize,
}

impl<'a> LaneBytes<'a> {
    /// `len` bytes of each row, from byte `at` on.
    #[inline(always)]
    pub(crate) fn part(self, at: usize, len: usize) -> Self {
        assert!(at <= self.len && len <= self.len - at);
        Self { start: self.start.wrapping_add(at), offsets: self.offsets, len }
    }

    #[inline(always)]
    pub(crate) fn row(self, lane: usize) -> &'a [u8] {
        // SAFETY: `StoredRows::strip` checked the last row's stretch against the slice, no offset is larger than that
        // row's, and `part` only narrows the stretch.
        unsafe { std::slice::from_raw_parts(self.start.add(self.offsets[lane]), self.len) }
    }
}
