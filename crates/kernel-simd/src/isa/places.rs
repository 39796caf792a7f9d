//! Reading the same bytes of rows that lie anywhere in a slice, with one bounds check for all of them.

use std::ops::Range;

/// Where each of `ROWS` rows starts, in bytes.
pub(crate) struct RowOffsets<const ROWS: usize> {
    offsets: [usize; ROWS],
    /// `None` if none is larger than the next.
    largest: Option<usize>,
}

impl<const ROWS: usize> RowOffsets<ROWS> {
    pub(crate) const fn evenly(stride: usize) -> Self {
        let (mut offsets, mut row) = ([0; ROWS], 0);
        while row < ROWS {
            (offsets[row], row) = (row.saturating_mul(stride), row + 1);
        }
        Self { offsets, largest: None }
    }

    /// Some rows of a pool, from place `first` on. The other places get the pool's first row.
    #[inline]
    pub(crate) fn listed(first: usize, list: &[u32], stride: usize) -> Self {
        let (mut offsets, mut largest) = ([0; ROWS], 0);
        for (offset, &row) in offsets[first..].iter_mut().zip(list) {
            *offset = (row as usize).wrapping_mul(stride);
            largest = largest.max(*offset);
        }
        Self { offsets, largest: Some(largest) }
    }

    /// The rows at some of the places, each of `len` bytes.
    #[inline(always)]
    pub(crate) fn rows<'a>(&'a self, bytes: &'a [u8], places: Range<usize>, len: usize) -> PlacedRows<'a> {
        let offsets = &self.offsets[places];
        PlacedRows { bytes, offsets, largest: self.largest.or(offsets.last().copied()).unwrap_or(0), len }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct PlacedRows<'a> {
    bytes: &'a [u8],
    offsets: &'a [usize],
    /// No offset is larger.
    largest: usize,
    /// Bytes in a row.
    pub(crate) len: usize,
}

impl<'a> PlacedRows<'a> {
    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.offsets.len()
    }

    #[inline(always)]
    pub(crate) fn part(&self, first: usize, count: usize) -> Self {
        Self { offsets: &self.offsets[first..][..count], ..*self }
    }

    /// `len` bytes of each row in turn, from byte `at` on.
    #[inline(always)]
    pub(crate) fn column(&self, at: usize, len: usize) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let bytes = &self.bytes[at..];
        assert!(self.largest <= bytes.len() && len <= bytes.len() - self.largest);
        // SAFETY: `len` bytes from the largest offset lie in the slice.
        self.offsets.iter().map(move |&offset| unsafe { std::slice::from_raw_parts(bytes.as_ptr().add(offset), len) })
    }
}
