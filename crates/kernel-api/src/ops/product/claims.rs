//! Mutable access from several threads to disjoint tiles of a call's outputs.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::limits::MAX_PROJECTIONS;
use crate::ops::product::call::Projection;
use crate::ops::product::tiling::{Grid, TileBounds};
use crate::runtime::shares::Shares;
use crate::tensor::finish::Finish;
use crate::tensor::frontier::Frontier;
use crate::tensor::sink::{Byte, ZERO, deliver};

/// A call's outputs, whose tiles can each be claimed once, from any thread.
pub(crate) struct TileClaims<'a, 'v> {
    starts: [*mut Byte; MAX_PROJECTIONS],
    /// For each output that was not initialised, the entries of its finished tiles.
    finished: [AtomicUsize; MAX_PROJECTIONS],
    /// For their shapes and weights. The values are reached through `starts` alone.
    projections: &'a [Projection<'v>],
    grid: Grid<'a>,
    shares: Shares,
}

// SAFETY: the pointers are written only through `ClaimedTile`, and no two of those cover the same entry.
unsafe impl Sync for TileClaims<'_, '_> {}

impl<'v> TileClaims<'_, 'v> {
    /// Lends `work` the tiles of the outputs.
    pub(crate) fn lend<R>(
        projections: &mut [Projection<'v>],
        grid: Grid<'_>,
        work: impl FnOnce(&TileClaims<'_, 'v>) -> R,
    ) -> R {
        let mut starts = [std::ptr::null_mut(); MAX_PROJECTIONS];
        for (index, projection) in projections.iter_mut().enumerate() {
            assert_eq!(projection.output.geometry.rows(), grid.positions());
            // SAFETY: tiles write only zeros and delivered sums.
            starts[index] = unsafe { projection.output.sink.lend() }.as_mut_ptr();
        }
        let shares = Shares::new(grid.numbers(), grid.workers);
        let claims = TileClaims { starts, finished: Default::default(), projections, shares, grid };
        let result = work(&claims);
        for (finished, Projection { output, .. }) in claims.finished.into_iter().zip(projections) {
            if output.sink.is_fresh() && finished.into_inner() == output.geometry.rows() * output.geometry.row_len() {
                // SAFETY: a finished tile is written throughout, no two overlap, and a fresh output has no gaps.
                unsafe { output.sink.assume_written() };
            }
        }
        result
    }

    /// The tiles of one of the workers' tasks, each claimed when it is asked for.
    pub(crate) fn of(&self, task: usize) -> impl Iterator<Item = ClaimedTile<'_, 'v>> {
        self.shares.of(task).filter_map(|number| self.grid.tile(number)).map(|bounds| self.claimed(bounds))
    }

    fn claimed(&self, bounds: TileBounds) -> ClaimedTile<'_, 'v> {
        let (start, projection) = (self.starts[bounds.projection], &self.projections[bounds.projection]);
        let output = &projection.output;
        assert!(bounds.columns.end <= output.geometry.row_len());
        let row_stride = output.geometry.flatten().map(|flat| flat.strides()[0]);
        let frontier = output.sink.is_fresh().then(|| Frontier::new(bounds.rows.clone(), bounds.columns.clone()));
        ClaimedTile { start, row_stride, projection, finish: *output.sink.finish(), all: self, bounds, frontier }
    }
}

/// The sole right to write one tile of an output.
pub(crate) struct ClaimedTile<'a, 'v> {
    start: *mut Byte,
    /// In bytes, if one stride reaches every row. That saves each store a division for each leading dimension.
    row_stride: Option<usize>,
    projection: &'a Projection<'v>,
    /// The output's steps, and the scale of the tile's matrix.
    finish: Finish<'v>,
    all: &'a TileClaims<'a, 'v>,
    bounds: TileBounds,
    /// `None` once the whole tile is initialised.
    frontier: Option<Frontier>,
}

impl<'a, 'v> ClaimedTile<'a, 'v> {
    #[inline]
    pub(crate) fn bounds(&self) -> &TileBounds {
        &self.bounds
    }

    #[inline]
    pub(crate) fn projection(&self) -> &'a Projection<'v> {
        self.projection
    }

    /// Says which matrix of the weights the tile multiplies, and so which factor of their scale its sums get.
    #[inline]
    pub(crate) fn scale_for(&mut self, matrix: usize) {
        self.finish = self.finish.scaled(self.projection.scale.of_matrix(matrix));
    }

    /// Panics outside the tile.
    #[inline(always)]
    pub(crate) fn store(&mut self, position: usize, column: usize, sums: &[f32]) {
        let Range { start, end } = self.bounds.columns;
        assert!(self.bounds.rows.contains(&position) && (start..=end).contains(&column) && sums.len() <= end - column);
        let columns = column..column + sums.len();
        if self.frontier.as_mut().is_some_and(|frontier| !frontier.advance(position, columns.clone())) {
            self.zero_unwritten();
        }
        // SAFETY: the assertion keeps the entries within the tile, which is part of the sink that the steps came from.
        unsafe {
            let (entries, finish) = self.entries(position, columns);
            deliver(finish, column, sums, entries);
        }
    }

    /// Zeroes the entries of a fresh output that the kernel has left out.
    #[inline]
    pub(crate) fn finish(mut self) {
        if self.projection.output.sink.is_fresh() {
            self.zero_unwritten();
            let TileBounds { projection, rows, columns } = self.bounds;
            self.all.finished[projection].fetch_add(rows.len() * columns.len(), Relaxed);
        }
    }

    fn zero_unwritten(&mut self) {
        for (position, columns) in self.frontier.take().into_iter().flat_map(Frontier::unwritten) {
            // SAFETY: the frontier's rectangle is the tile.
            unsafe { self.entries(position, columns) }.0.fill(ZERO);
        }
    }

    /// Some entries of one row, and the steps that lead to them.
    ///
    /// # Safety
    ///
    /// The entries must lie within the tile.
    #[inline(always)]
    unsafe fn entries(&mut self, position: usize, columns: Range<usize>) -> (&mut [Byte], &Finish<'v>) {
        let output = &self.projection.output;
        let (row, size) = (self.all.grid.row(position), self.finish.size());
        let offset = self.row_stride.map_or_else(|| output.geometry.row_offset(row), |stride| row * stride);
        let (start, len) = (offset + columns.start * size, columns.len() * size);
        // SAFETY: the row and columns lie in the output's shape, which was checked against its buffer, and the buffer
        // is borrowed mutably for as long as `TileClaims` lives. The grid's tiles are disjoint, its positions map to
        // distinct rows, an output's rows do not overlap, and this tile was claimed once.
        (unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }, &self.finish)
    }
}
