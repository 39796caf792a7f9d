//! Reading the same stretch of many rows, with one bounds check for all of them.

use std::marker::PhantomData;

use crate::lanes::{Lanes, MAX_LANES};

/// The same stretch of some rows in file order.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    /// From the first row's stretch on.
    pub(crate) bytes: &'a [u8],
    pub(crate) stride: usize,
    /// At least one.
    pub(crate) count: usize,
    /// Bytes in the stretch.
    pub(crate) len: usize,
}

impl<'a> Rows<'a> {
    /// The even rows or the odd ones. A lone row is both.
    #[inline(always)]
    pub(crate) fn every_other(&self, parity: usize) -> Self {
        let first = parity.min(self.count - 1);
        let (stride, count) = (self.stride.saturating_mul(2), (self.count - first).div_ceil(2));
        Self { bytes: &self.bytes[first * self.stride..], stride, count, len: self.len }
    }
    /// The rows of one half of a panel. Lanes past the last row repeat it.
    #[inline(always)]
    pub(crate) fn half<L: Lanes>(&self, half: usize) -> Half<'a> {
        let first = (half * L::LANES).min(self.count - 1);
        let last = (first + L::LANES - 1).min(self.count - 1);
        let end = last.checked_mul(self.stride).and_then(|start| start.checked_add(self.len));
        assert!(first <= last && end.is_some_and(|end| end <= self.bytes.len()));
        let mut offsets = [0; MAX_LANES];
        let (mut offset, most) = (0, (last - first) * self.stride);
        for lane in 1..L::LANES {
            offset = if offset == most { most } else { offset + self.stride };
            offsets[lane] = offset;
        }
        Half { start: self.bytes[first * self.stride..].as_ptr(), offsets, len: self.len, borrow: PhantomData }
    }
}

/// One row for each lane. `len` bytes from each offset lie in the borrowed slice.
#[derive(Clone, Copy)]
pub(crate) struct Half<'a> {
    start: *const u8,
    offsets: [usize; MAX_LANES],
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Half<'a> {
    /// `len` bytes of each row, from byte `at` on.
    #[inline(always)]
    pub(crate) fn part(&self, at: usize, len: usize) -> Self {
        assert!(at <= self.len && len <= self.len - at);
        Self { start: self.start.wrapping_add(at), len, ..*self }
    }

    #[inline(always)]
    pub(crate) fn row(&self, lane: usize) -> &'a [u8] {
        // SAFETY: `Rows::half` checked the last row's stretch against the slice, no offset is larger than that row's,
        // and `part` only narrows the stretch.
        unsafe { std::slice::from_raw_parts(self.start.add(self.offsets[lane]), self.len) }
    }

    /// Four words of each row, from byte `at` on.
    #[inline(always)]
    pub(crate) fn four_words<L: Lanes>(&self, l: L, at: usize) -> [L::V; 4] {
        l.transpose(&self.part(at, 16))
    }
}
