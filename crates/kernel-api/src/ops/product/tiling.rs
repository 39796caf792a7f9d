//! Cutting a call's outputs into tiles that threads can claim.

use std::ops::Range;

use crate::limits::MAX_PROJECTIONS;
use crate::ops::product::runs::Runs;

/// Enough tiles that a slow core delays the end by a fraction of its share only.
const TILES_PER_THREAD: usize = 6;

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

/// The size that cuts `len` into the fewest equal parts of at most `max`, in whole steps.
fn even_size(len: usize, max: usize, step: usize) -> usize {
    let steps = len.div_ceil(step).max(1);
    steps.div_ceil(steps.div_ceil((max / step).max(1))) * step
}

/// Part `index` of `len` cut into `parts` in whole steps. The parts differ by one step at most, and the longer ones
/// are spread among the others, so that any stretch of parts has its share of them.
fn nth_part(len: usize, step: usize, parts: usize, index: usize) -> Range<usize> {
    let steps = len.div_ceil(step);
    let edge = |index: usize| {
        (steps / parts * index + (steps as u64 % parts as u64 * index as u64 / parts as u64) as usize)
            .saturating_mul(step)
            .min(len)
    };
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

    /// The bound on the numbers of tiles, a few of which stand for none.
    pub(crate) fn numbers(&self) -> usize {
        self.runs.band_numbers(self.rows) * self.across
    }

    /// Columns run fastest, so that a thread's next tile finds the same activations in its cache.
    pub(crate) fn tile(&self, index: usize) -> Option<TileBounds> {
        let rows = self.runs.band(self.rows, index / self.across)?;
        let mut index = index % self.across;
        for (projection, (&n, &parts)) in self.widths.iter().zip(&self.parts).enumerate() {
            match index.checked_sub(parts) {
                Some(rest) => index = rest,
                None => {
                    return Some(TileBounds { projection, rows, columns: nth_part(n, self.column_step, parts, index) });
                }
            }
        }
        unreachable!("the index is below the tile count")
    }
}
