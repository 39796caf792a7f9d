//! Cutting a call's outputs into tiles that threads can claim.

use std::ops::Range;

use crate::limits::MAX_PROJECTIONS;

/// Enough tiles that a slow core delays the end by a fraction of its share only.
const TILES_PER_THREAD: usize = 6;

/// Reading and decoding a matrix costs about as much as multiplying it by this many rows.
const READ_COST: usize = 6;

/// The sizes of tile that a kernel works best on.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    row_step: usize,
    column_step: usize,
    max_rows: usize,
    max_columns: usize,
    grain: usize,
    pub(crate) scratch: usize,
}

impl Tiling {
    /// Tiles whose sizes are multiples of these steps, except at the edges. Columns start on a multiple too.
    pub fn new(row_step: usize, column_step: usize) -> Self {
        let (row_step, column_step) = (row_step.max(1), column_step.max(1));
        Self { row_step, column_step, max_rows: usize::MAX, max_columns: usize::MAX, grain: 1 << 16, scratch: 0 }
    }

    /// Bounds a tile's size. A bound under one step counts as one step.
    #[must_use]
    pub fn with_max(self, rows: usize, columns: usize) -> Self {
        Self { max_rows: rows, max_columns: columns, ..self }
    }

    /// Sets the multiply-adds that make one more thread worth waking: some 10 µs of work.
    #[must_use]
    pub fn with_grain(self, multiply_adds: usize) -> Self {
        Self { grain: multiply_adds.max(1), ..self }
    }

    /// Asks for this many bytes of scratch for each thread.
    #[must_use]
    pub fn with_scratch(self, bytes: usize) -> Self {
        Self { scratch: bytes, ..self }
    }

    /// How many parts to cut `n` columns into: `wanted` if the steps and the bound allow, or a few more if that gives
    /// each worker the same number of tiles over `bands` bands of rows.
    fn column_parts(&self, n: usize, wanted: usize, bands: usize, workers: usize) -> usize {
        if n == 0 {
            return 0;
        }
        let steps = n.div_ceil(self.column_step);
        let least = steps.div_ceil((self.max_columns / self.column_step).max(1)).max(wanted).min(steps);
        let mut counts = least..=steps.min(least.saturating_add(workers.min(least / 2)));
        counts.find(|parts| parts.saturating_mul(bands).is_multiple_of(workers)).unwrap_or(least)
    }
}

/// How a call's rows form runs that share a matrix of weights. A *position* is a row's place in that order, and
/// a *band* is the rows of a run that one tile holds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Runs<'a> {
    /// `count` runs of `len` rows, in the output's own order.
    Even { count: usize, len: usize },
    /// `order` lists each output row once, and run `i` ends at position `ends[i]`.
    Sorted { order: &'a [usize], ends: &'a [usize] },
}

impl Runs<'_> {
    pub(crate) fn positions(&self) -> usize {
        match *self {
            Self::Even { count, len } => count * len,
            Self::Sorted { order, .. } => order.len(),
        }
    }

    #[inline]
    pub(crate) fn row(&self, position: usize) -> usize {
        match self {
            Self::Even { .. } => position,
            Self::Sorted { order, .. } => order[position],
        }
    }

    pub(crate) fn longest(&self) -> usize {
        match *self {
            Self::Even { len, .. } => len,
            Self::Sorted { ends, .. } => ranges(ends).map(|run| run.len()).max().unwrap_or(0),
        }
    }

    /// How many bands of at most `rows` rows cover the runs.
    fn bands(&self, rows: usize) -> usize {
        match *self {
            Self::Even { count, len } => count * len.div_ceil(rows),
            Self::Sorted { ends, .. } => ranges(ends).map(|run| run.len().div_ceil(rows)).sum(),
        }
    }

    /// The work for each weight, in rows, when bands have at most `rows` rows.
    fn cost(&self, rows: usize) -> usize {
        self.bands(rows).saturating_mul(READ_COST).saturating_add(self.positions())
    }

    /// The bands, with short ones counted by their share of a full one. One popular expert can hold most of a call.
    fn full_bands(&self, rows: usize) -> usize {
        match self {
            Self::Even { .. } => self.bands(rows),
            Self::Sorted { .. } => self.cost(rows) / (rows.min(self.longest()) + READ_COST),
        }
        .max(1)
    }

    fn band(&self, rows: usize, mut index: usize) -> Range<usize> {
        match *self {
            Self::Even { len, .. } => {
                let (run, band) = (index / len.div_ceil(rows), index % len.div_ceil(rows));
                nth(run * len..(run + 1) * len, rows, band)
            }
            Self::Sorted { ends, .. } => {
                for run in ranges(ends) {
                    match index.checked_sub(run.len().div_ceil(rows)) {
                        Some(rest) => index = rest,
                        None => return nth(run, rows, index),
                    }
                }
                unreachable!("the index is below the band count")
            }
        }
    }
}

fn ranges(ends: &[usize]) -> impl Iterator<Item = Range<usize>> {
    ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end))
}

fn nth(range: Range<usize>, size: usize, index: usize) -> Range<usize> {
    let start = range.start + index * size;
    start..start + size.min(range.end - start)
}

/// The size that cuts `len` into the fewest equal parts of at most `max`, in whole steps.
fn even_size(len: usize, max: usize, step: usize) -> usize {
    let steps = len.div_ceil(step).max(1);
    steps.div_ceil(steps.div_ceil((max / step).max(1))) * step
}

/// Part `index` of `len` cut into `parts` in whole steps. The parts differ by one step at most, and the longer ones
/// come first, so that the last to be claimed are short.
fn nth_part(len: usize, step: usize, parts: usize, index: usize) -> Range<usize> {
    let steps = len.div_ceil(step);
    let edge = |index: usize| (steps / parts * index + index.min(steps % parts)).saturating_mul(step).min(len);
    edge(index)..edge(index + 1)
}

/// A rectangle of one projection's output, with rows given as positions.
#[derive(Clone, Debug)]
pub(crate) struct TileBounds {
    pub(crate) projection: usize,
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
}

/// Disjoint tiles that cover every output of a call.
pub(crate) struct Grid<'a> {
    runs: Runs<'a>,
    /// The most rows in a tile.
    rows: usize,
    column_step: usize,
    widths: [usize; MAX_PROJECTIONS],
    /// For each projection, the tiles in one band of rows.
    parts: [usize; MAX_PROJECTIONS],
    /// The sum of `parts`.
    across: usize,
    pub(crate) workers: usize,
}

impl<'a> Grid<'a> {
    /// `widths` holds each projection's `n`, then zeros.
    pub(crate) fn new(
        runs: Runs<'a>,
        widths: [usize; MAX_PROJECTIONS],
        k: usize,
        tiling: Tiling,
        threads: usize,
    ) -> Self {
        let width = widths.iter().fold(0usize, |sum, &n| sum.saturating_add(n));
        let work = runs.cost(usize::MAX).saturating_mul(width).saturating_mul(k);
        // On a 32-bit machine a large product saturates, and has work for every thread.
        let workers = if work == usize::MAX { usize::MAX } else { work / tiling.grain }.clamp(1, threads.max(1));
        let wanted = if workers == 1 { 1 } else { workers.saturating_mul(TILES_PER_THREAD) };

        // Narrower tiles cost little, but shorter ones decode the weights more often: so cut columns first.
        let mut rows = even_size(runs.longest(), tiling.max_rows, tiling.row_step);
        loop {
            let bands = runs.full_bands(rows);
            let parts = widths.map(|n| {
                let share = (wanted.div_ceil(bands) as u128 * n as u128).div_ceil(width.max(1) as u128);
                tiling.column_parts(n, share as usize, bands, workers)
            });
            let across = parts.iter().sum::<usize>();
            let tiles = bands.saturating_mul(across);
            let enough = tiles >= if tiles.is_multiple_of(workers) { wanted / 2 } else { wanted };
            if enough || rows <= tiling.row_step.saturating_mul(4) {
                return Self { runs, rows, column_step: tiling.column_step, widths, parts, across, workers };
            }
            rows = even_size(runs.longest(), rows / 2, tiling.row_step);
        }
    }

    pub(crate) fn positions(&self) -> usize {
        self.runs.positions()
    }

    #[inline]
    pub(crate) fn row(&self, position: usize) -> usize {
        self.runs.row(position)
    }

    pub(crate) fn tiles(&self) -> usize {
        self.runs.bands(self.rows) * self.across
    }

    /// Columns run fastest, so that a thread's next tile finds the same activations in its cache.
    pub(crate) fn tile(&self, index: usize) -> TileBounds {
        let rows = self.runs.band(self.rows, index / self.across);
        let mut index = index % self.across;
        for (projection, (&n, &parts)) in self.widths.iter().zip(&self.parts).enumerate() {
            match index.checked_sub(parts) {
                Some(rest) => index = rest,
                None => return TileBounds { projection, rows, columns: nth_part(n, self.column_step, parts, index) },
            }
        }
        unreachable!("the index is below the tile count")
    }
}
