//! Mutable access from several threads to disjoint chunks or rows of one slice.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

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

/// Rows of a slice, on an outer and an inner axis, whose runs can each be claimed once, from any thread.
///
/// The inner axis is cut into bands of `width`. A band's rows are numbered `outer · width + place in the band`, and cut
/// into runs. The bands are handed out in order, each from its last run to its first.
pub(crate) struct RowRuns<'a, T> {
    start: *mut T,
    strides: [usize; 2],
    row_len: usize,
    width: usize,
    band_rows: usize,
    run_rows: usize,
    tickets: Tickets,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing `RowRuns` only lets each row move to one thread, which `T: Send` allows.
unsafe impl<T: Send> Sync for RowRuns<'_, T> {}

impl<'a, T> RowRuns<'a, T> {
    /// Each axis is a length and a stride. Panics if a size is 0, or if rows might overlap or leave the slice.
    pub(crate) fn new(
        values: &'a mut [T],
        axes: [(usize, usize); 2],
        row_len: usize,
        width: usize,
        run_rows: usize,
    ) -> Self {
        let [(outer, outer_stride), (inner, inner_stride)] = axes;
        assert!(outer > 0 && inner > 0 && row_len > 0 && inner.is_multiple_of(width));
        let finest_first = if outer_stride < inner_stride { axes } else { [axes[1], axes[0]] };
        let reach = finest_first.into_iter().filter(|&(len, _)| len > 1).try_fold(row_len, |reach, (len, stride)| {
            (len - 1).checked_mul(stride)?.checked_add(reach).filter(|_| stride >= reach)
        });
        assert!(reach.is_some_and(|reach| reach <= values.len()), "the rows overlap or leave the slice");
        let (start, strides, band_rows) = (values.as_mut_ptr(), [outer_stride, inner_stride], outer * width);
        let tickets = Tickets::new(inner / width * band_rows.div_ceil(run_rows));
        Self { start, strides, row_len, width, band_rows, run_rows, tickets, borrow: PhantomData }
    }

    pub(crate) fn count(&self) -> usize {
        self.tickets.count
    }

    pub(crate) fn claim(&self) -> Option<RowRun<'_, T>> {
        let (ticket, runs) = (self.tickets.claim()?, self.band_rows.div_ceil(self.run_rows));
        let first = (runs - 1 - ticket % runs) * self.run_rows;
        Some(RowRun { all: self, band: ticket / runs, rows: first..first + self.run_rows.min(self.band_rows - first) })
    }
}

/// The sole right to one run of rows.
pub(crate) struct RowRun<'a, T> {
    all: &'a RowRuns<'a, T>,
    band: usize,
    rows: Range<usize>,
}

impl<T> RowRun<'_, T> {
    #[inline]
    pub(crate) fn band(&self) -> usize {
        self.band
    }

    #[inline]
    pub(crate) fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// Panics outside the run.
    #[inline]
    pub(crate) fn row_mut(&mut self, row: usize) -> &mut [T] {
        assert!(self.rows.contains(&row), "the row belongs to another block");
        let RowRuns { start, strides, row_len, width, .. } = *self.all;
        let first = row / width * strides[0] + (self.band * width + row % width) * strides[1];
        // SAFETY: `new` checked that the rows lie apart, within the slice that it borrowed. A band and a row name one
        // of them, no other run has this pair, and the result borrows the run.
        unsafe { std::slice::from_raw_parts_mut(start.add(first), row_len) }
    }
}
