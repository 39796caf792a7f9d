//! Mutable access from several threads to disjoint tiles of a call's outputs.

use std::ops::Range;

use crate::limits::MAX_PROJECTIONS;
use crate::product::call::Projection;
use crate::product::tiling::{Grid, TileBounds};
use crate::runtime::chunks::Tickets;
use crate::tensor::output::deliver;

/// A call's outputs, whose tiles can each be claimed once, from any thread.
pub(crate) struct TileClaims<'a, 'v> {
    starts: [*mut f32; MAX_PROJECTIONS],
    /// For their shapes and weights. The values are reached through `starts` alone.
    projections: &'a [Projection<'v>],
    grid: Grid<'a>,
    tickets: Tickets,
}

// SAFETY: the pointers are written only through `ClaimedTile`, and no two of those cover the same entry.
unsafe impl Sync for TileClaims<'_, '_> {}

impl<'a, 'v> TileClaims<'a, 'v> {
    pub(crate) fn new(projections: &'a mut [Projection<'v>], grid: Grid<'a>) -> Self {
        let mut starts = [std::ptr::null_mut(); MAX_PROJECTIONS];
        for (index, projection) in projections.iter_mut().enumerate() {
            assert_eq!(projection.output.geometry.rows(), grid.positions());
            starts[index] = projection.output.values.as_mut_ptr();
        }
        Self { starts, projections, tickets: Tickets::new(grid.numbers()), grid }
    }

    pub(crate) fn claim(&self) -> Option<ClaimedTile<'_, 'v>> {
        let bounds = std::iter::from_fn(|| self.tickets.claim()).find_map(|number| self.grid.tile(number))?;
        let projection = &self.projections[bounds.projection];
        assert!(bounds.columns.end <= projection.output.geometry.row_len());
        let row_stride = projection.output.geometry.flatten().map(|flat| flat.strides()[0]);
        Some(ClaimedTile { start: self.starts[bounds.projection], row_stride, projection, grid: &self.grid, bounds })
    }
}

/// The sole right to write one tile of an output.
pub(crate) struct ClaimedTile<'a, 'v> {
    start: *mut f32,
    /// In bytes, if one stride reaches every row. That saves each store a division for each leading dimension.
    row_stride: Option<usize>,
    projection: &'a Projection<'v>,
    grid: &'a Grid<'a>,
    bounds: TileBounds,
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

    /// Panics outside the tile.
    #[inline(always)]
    pub(crate) fn store(&mut self, position: usize, column: usize, sums: &[f32]) {
        let Range { start, end } = self.bounds.columns;
        assert!(self.bounds.rows.contains(&position) && (start..=end).contains(&column) && sums.len() <= end - column);
        let output = &self.projection.output;
        let row = self.grid.row(position);
        let offset = self.row_stride.map_or_else(|| output.geometry.row_offset(row), |stride| row * stride);
        let first = offset / size_of::<f32>() + column;
        // SAFETY: the row and columns lie in the output's shape, which was checked against its buffer, and the buffer
        // is borrowed mutably for as long as `TileClaims` lives. The grid's tiles are disjoint, its positions map to
        // distinct rows, an output's rows do not overlap, and this tile was claimed once.
        let out = unsafe { std::slice::from_raw_parts_mut(self.start.add(first), sums.len()) };
        deliver(sums, out, output.accumulate);
    }
}
