//! The f32 sums of a block of the output, which stay in scratch until they are finished.

use std::ops::Range;

use bytemuck::Pod;
use kernel_api::Tile;

use crate::lanes::{read, write};

/// Some rows of sums, from one column on.
pub(crate) struct Sums<'a> {
    bytes: &'a mut [u8],
    stride: usize,
    rows: usize,
}

impl Sums<'_> {
    #[inline(always)]
    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// The same rows, from `column` on.
    pub(crate) fn from(&mut self, column: usize) -> Sums<'_> {
        Sums { bytes: &mut self.bytes[column * size_of::<f32>()..], ..*self }
    }

    pub(crate) fn first_row(&mut self) -> &mut [u8] {
        self.bytes
    }

    #[inline(always)]
    pub(crate) fn load<R: Pod, const M: usize>(&self, first: usize) -> [R; M] {
        let mut rows = [R::zeroed(); M];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = read(&self.bytes[(first + index) * self.stride..]);
        }
        rows
    }

    #[inline(always)]
    pub(crate) fn store<R: Pod, const M: usize>(&mut self, first: usize, rows: [R; M]) {
        for (index, &row) in rows.iter().enumerate() {
            write(&mut self.bytes[(first + index) * self.stride..], row);
        }
    }
}

/// Covers a whole number of panels on every tier.
pub(crate) const COLUMN_UNIT: usize = 64;

/// One more cache line keeps rows out of each other's cache sets.
fn stride(columns: usize) -> usize {
    columns.next_multiple_of(COLUMN_UNIT) * size_of::<f32>() + 64
}

/// The scratch that [`for_each_block`] needs.
pub(crate) fn scratch_bytes(rows: usize, columns: usize) -> usize {
    rows * stride(columns)
}

/// Gives `work` each block of up to `width` of a tile's columns, with sums at +0, and then stores them.
pub(crate) fn for_each_block<'a, 'v>(
    tile: &mut Tile<'a, 'v>,
    width: usize,
    scratch: &mut [u8],
    mut work: impl FnMut(&Tile<'a, 'v>, Range<usize>, Sums<'_>),
) {
    let (rows, columns) = (tile.rows(), tile.columns());
    for first in columns.clone().step_by(width) {
        let len = width.min(columns.end - first);
        let bytes = &mut scratch[..scratch_bytes(rows.len(), len)];
        bytes.fill(0);
        work(tile, first..first + len, Sums { bytes, stride: stride(len), rows: rows.len() });
        for (row, sums) in rows.clone().zip(bytes.chunks_exact(stride(len))) {
            tile.store(row, first, &bytemuck::cast_slice(sums)[..len]);
        }
    }
}
