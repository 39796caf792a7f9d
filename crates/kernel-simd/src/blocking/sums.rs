//! The f32 sums of a block of the output, which stay in scratch until they are finished.

use std::ops::Range;

use bytemuck::Pod;
use kernel_api::Tile;

use crate::isa::memory::{CACHE_LINE, read, write};

/// The most columns in a block.
pub(crate) const BLOCK_COLUMNS: usize = 256;

/// One more cache line keeps rows out of each other's cache sets.
pub(crate) const ROW_BYTES: usize = BLOCK_COLUMNS * size_of::<f32>() + CACHE_LINE;

/// Some rows of sums, from one column on.
pub(crate) struct Sums<'a> {
    rows: &'a mut [[u8; ROW_BYTES]],
    start: usize,
}

impl Sums<'_> {
    #[inline(always)]
    pub(crate) fn rows(&self) -> usize {
        self.rows.len()
    }

    /// The same rows, from `column` on.
    #[inline(always)]
    pub(crate) fn from(&mut self, column: usize) -> Sums<'_> {
        Sums { rows: self.rows, start: self.start + column * size_of::<f32>() }
    }

    /// The same columns, from `row` on.
    #[inline(always)]
    pub(crate) fn below(&mut self, row: usize) -> Sums<'_> {
        Sums { rows: &mut self.rows[row..], start: self.start }
    }

    /// The sums from row `first` on, as vectors. Rows lie [`ROW_BYTES`] apart.
    #[inline(always)]
    pub(crate) fn vectors<V: Pod>(&mut self, first: usize) -> &mut [V] {
        bytemuck::cast_slice_mut(&mut self.rows[first..].as_flattened_mut()[self.start..])
    }

    /// `N` vectors of each row in turn, from the `first` on, checked once for all rows.
    #[inline(always)]
    pub(crate) fn each_row<V: Pod, const N: usize>(&mut self, first: usize) -> impl Iterator<Item = &mut [V]> {
        let (start, stride) = (self.start / size_of::<V>() + first, ROW_BYTES / size_of::<V>());
        assert!(start <= stride - N);
        let rows = bytemuck::cast_slice_mut::<u8, V>(self.rows.as_flattened_mut()).chunks_exact_mut(stride);
        rows.map(move |row| &mut row[start..][..N])
    }

    #[inline(always)]
    pub(crate) fn load<V: Pod, const M: usize, const N: usize>(&self, first: usize) -> [[V; N]; M] {
        let (rows, mut acc) = (&self.rows[first..first + M], [[V::zeroed(); N]; M]);
        for row in 0..M {
            for vector in 0..N {
                acc[row][vector] = read(&rows[row][self.start..][..N * size_of::<V>()][vector * size_of::<V>()..]);
            }
        }
        acc
    }

    #[inline(always)]
    pub(crate) fn store<V: Pod, const M: usize, const N: usize>(&mut self, first: usize, acc: [[V; N]; M]) {
        let rows = &mut self.rows[first..first + M];
        for row in 0..M {
            for vector in 0..N {
                write(&mut rows[row][self.start..][..N * size_of::<V>()][vector * size_of::<V>()..], acc[row][vector]);
            }
        }
    }
}

impl<'a> Sums<'a> {
    /// The sums that lie at the start of `scratch`, as they are.
    pub(crate) fn new(scratch: &'a mut [u8], rows: usize) -> Self {
        Self { rows: &mut scratch.as_chunks_mut().0[..rows], start: 0 }
    }

    /// Sets this many sums of each row to +0.
    pub(crate) fn clear(&mut self, columns: usize) {
        self.rows.iter_mut().for_each(|row| row[self.start..][..columns * size_of::<f32>()].fill(0));
    }

    /// Stores them as some columns of each of a tile's rows.
    pub(crate) fn deliver(&self, tile: &mut Tile<'_, '_>, columns: Range<usize>) {
        for (row, sums) in tile.rows().zip(&*self.rows) {
            tile.store(
                row,
                columns.start,
                bytemuck::cast_slice(&sums[self.start..][..columns.len() * size_of::<f32>()]),
            );
        }
    }
}

/// The scratch that [`for_each_block`] needs.
pub(crate) fn scratch_bytes(rows: usize) -> usize {
    rows * ROW_BYTES
}

/// Gives `work` each block of a tile's columns, with sums at +0, and then stores them. A block is whole panels of
/// `panel` columns, and at most `most` columns. The sums have `least_rows` rows, if the tile has fewer.
pub(crate) fn for_each_block<'a, 'v>(
    tile: &mut Tile<'a, 'v>,
    (panel, most): (usize, usize),
    (scratch, least_rows): (&mut [u8], usize),
    mut work: impl FnMut(&Tile<'a, 'v>, Range<usize>, Sums<'_>),
) {
    let (width, mut sums) = (most / panel * panel, Sums::new(scratch, tile.rows().len().max(least_rows)));
    for columns in super::pieces(&tile.columns(), width) {
        sums.clear(if columns.len() == width { width } else { columns.len().next_multiple_of(panel) });
        work(tile, columns.clone(), sums.from(0));
        sums.deliver(tile, columns);
    }
}

/// Stores a tile whose sums have no terms, since `k` is 0.
pub(crate) fn deliver_zeros(tile: &mut Tile<'_, '_>, scratch: &mut [u8]) {
    for_each_block(tile, (1, BLOCK_COLUMNS), (scratch, 0), |_, _, _| {});
}
