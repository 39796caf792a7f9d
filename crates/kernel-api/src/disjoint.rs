//! Mutable access from several threads to disjoint parts of one buffer. This is the crate's only unsafe code.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::tiling::{Grid, Piece};
use crate::{Projection, output};

/// Hands out each number below `count` at most once.
struct Tickets {
    next: AtomicUsize,
    count: usize,
}

impl Tickets {
    fn new(count: usize) -> Self {
        Self { next: AtomicUsize::new(0), count }
    }

    /// Uniqueness needs only atomicity. The executor's join orders the writes that follow a claim.
    fn claim(&self) -> Option<usize> {
        let advance = |next: usize| (next < self.count).then(|| next + 1);
        self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance).ok()
    }
}

/// A slice whose chunks can each be claimed once, from any thread.
pub(crate) struct Chunks<'a, T> {
    start: *mut T,
    total: usize,
    len: usize,
    tickets: Tickets,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing `Chunks` only lets each chunk move to one thread, which `T: Send` allows.
unsafe impl<T: Send> Sync for Chunks<'_, T> {}

impl<'a, T> Chunks<'a, T> {
    pub(crate) fn new(values: &'a mut [T], len: usize) -> Self {
        let total = values.len();
        Self { start: values.as_mut_ptr(), total, len, tickets: Tickets::new(total.div_ceil(len)), borrow: PhantomData }
    }

    pub(crate) fn count(&self) -> usize {
        self.tickets.count
    }

    pub(crate) fn claim(&self) -> Option<(usize, &'a mut [T])> {
        let index = self.tickets.claim()?;
        let first = index * self.len;
        // SAFETY: `index` is below the chunk count, so the range lies in the slice borrowed for `'a`, and no other
        // claim gets this index.
        Some((index, unsafe {
            std::slice::from_raw_parts_mut(self.start.add(first), self.len.min(self.total - first))
        }))
    }
}

/// The most projections that one call can carry.
pub(crate) const MAX_PROJECTIONS: usize = 8;

/// A call's outputs, whose pieces can each be claimed once, from any thread.
pub(crate) struct Outputs<'a, 'v> {
    starts: [*mut f32; MAX_PROJECTIONS],
    /// For their shapes and weights. The values are reached through `starts` alone.
    projections: &'a [Projection<'v>],
    grid: Grid<'a>,
    tickets: Tickets,
}

// SAFETY: the pointers are written only through `Claimed`, and no two of those cover the same entry.
unsafe impl Sync for Outputs<'_, '_> {}

impl<'a, 'v> Outputs<'a, 'v> {
    pub(crate) fn new(projections: &'a mut [Projection<'v>], grid: Grid<'a>) -> Self {
        let mut starts = [std::ptr::null_mut(); MAX_PROJECTIONS];
        for (index, projection) in projections.iter_mut().enumerate() {
            assert_eq!(projection.output.geometry.rows(), grid.positions());
            starts[index] = projection.output.values.as_mut_ptr();
        }
        Self { starts, projections, tickets: Tickets::new(grid.pieces()), grid }
    }

    pub(crate) fn claim(&self) -> Option<Claimed<'_, 'v>> {
        let piece = self.grid.piece(self.tickets.claim()?);
        let projection = &self.projections[piece.projection];
        assert!(piece.columns.end <= projection.output.geometry.row_len());
        let row_stride = projection.output.geometry.flatten().map(|flat| flat.strides()[0]);
        Some(Claimed { start: self.starts[piece.projection], row_stride, projection, grid: &self.grid, piece })
    }
}

/// The sole right to write one piece of an output.
pub(crate) struct Claimed<'a, 'v> {
    start: *mut f32,
    /// In bytes, if one stride reaches every row. That saves each store a division for each leading dimension.
    row_stride: Option<usize>,
    projection: &'a Projection<'v>,
    grid: &'a Grid<'a>,
    piece: Piece,
}

impl<'a, 'v> Claimed<'a, 'v> {
    #[inline]
    pub(crate) fn piece(&self) -> &Piece {
        &self.piece
    }

    #[inline]
    pub(crate) fn projection(&self) -> &'a Projection<'v> {
        self.projection
    }

    /// Panics outside the piece.
    #[inline(always)]
    pub(crate) fn store(&mut self, position: usize, column: usize, sums: &[f32]) {
        let Range { start, end } = self.piece.columns;
        assert!(self.piece.rows.contains(&position) && (start..=end).contains(&column) && sums.len() <= end - column);
        let output = &self.projection.output;
        let row = self.grid.row(position);
        let offset = self.row_stride.map_or_else(|| output.geometry.row_offset(row), |stride| row * stride);
        let first = offset / size_of::<f32>() + column;
        // SAFETY: the row and columns lie in the output's shape, which was checked against its buffer, and the buffer
        // is borrowed mutably for as long as `Outputs` lives. The grid's pieces are disjoint, its positions map to
        // distinct rows, an output's rows do not overlap, and this piece was claimed once.
        let out = unsafe { std::slice::from_raw_parts_mut(self.start.add(first), sums.len()) };
        output::deliver(sums, out, output.accumulate);
    }
}
