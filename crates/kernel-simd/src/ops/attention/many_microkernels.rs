//! The routines for many queries, with one query in each lane. Keys and values are broadcast, so nothing is transposed
//! and no sum runs across lanes.
//!
//! A *panel* is up to `STRIPS` vectors of queries. Its queries, its scores and its sums are each a row of vectors for
//! each element or position. A microkernel keeps `ROWS` of those rows in registers.

use std::ops::Range;

use kernel_api::prefetch_line;

use super::sheet::{LINE, Line, SHEET, SheetColumn, put};
use super::softmax::{Rescaling, exp};
use crate::blocking::prefetch::Prefetcher;
use crate::isa::lanes::Lanes;
use crate::isa::rows::StoredRows;

/// The rows of a panel's running sums that come before the values' elements.
pub(super) const MAXIMUM: usize = 0;
pub(super) const WEIGHT: usize = 1;
pub(super) const TOTALS: usize = 2;

/// Some positions of one segment, for one panel.
pub(super) struct PanelWork<'a> {
    /// The segment's keys or values: its sheets, one after another.
    pub(super) sheets: &'a [SheetColumn],
    /// In each sheet.
    pub(super) columns: usize,
    pub(super) positions: Range<usize>,
    /// The strips that hold queries.
    pub(super) strips: usize,
}

/// Calls `$microkernel::<L, ROWS, STRIPS, USED>` for the strips that are used. It may use more. One strip gets a
/// taller microkernel, to have as many sums in flight.
macro_rules! with_strips {
    ($used:expr, $microkernel:ident$arguments:tt) => {
        match $used {
            1 if const { L::REGISTERS > LINE } => $microkernel::<L, LINE, STRIPS, 1>$arguments,
            1 if const { L::REGISTERS <= LINE } => $microkernel::<L, { LINE / 2 }, STRIPS, 1>$arguments,
            2 if const { STRIPS > 2 } => $microkernel::<L, ROWS, STRIPS, 2>$arguments,
            _ => $microkernel::<L, ROWS, STRIPS, STRIPS>$arguments,
        }
    };
}

#[inline(always)]
fn rows<L: Lanes, const STRIPS: usize>(floats: &[f32]) -> &[[L::V; STRIPS]] {
    bytemuck::cast_slice(floats)
}

#[inline(always)]
fn rows_mut<L: Lanes, const STRIPS: usize>(floats: &mut [f32]) -> &mut [[L::V; STRIPS]] {
    bytemuck::cast_slice_mut(floats)
}

/// Adds `vectors · x` to one of a microkernel's `rows` of sums.
#[inline(always)]
fn add_products<L: Lanes, const USED: usize>(l: L, sums: &mut [L::V; USED], vectors: &[L::V], x: f32, rows: usize) {
    for strip in 0..USED {
        sums[strip] = l.madd(vectors[strip], l.splat_f32(x), sums[strip]);
        // With no register to spare, the compiler must not start the next row's broadcast early.
        if (rows + 1) * USED + 1 >= L::REGISTERS {
            sums[strip] = l.pin(sums[strip]);
        }
    }
}

/// One strip uses a line up faster than L2 supplies the next on demand.
#[inline(always)]
fn prefetch_next_column<const USED: usize>(line: &Line) {
    if USED == 1 {
        prefetch_line(line.as_ptr().wrapping_byte_add(size_of::<SheetColumn>()).cast());
    }
}

/// Writes the scores, rounded out to a multiple of the microkernel's rows. It reports one unit of work for each
/// position of each column.
pub(super) fn score<L: Lanes, const ROWS: usize, const STRIPS: usize>(
    work: &PanelWork<'_>,
    queries: &[f32],
    scores: &mut [f32],
    prefetcher: &mut Prefetcher,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (queries, scores, mut fetcher) =
                (rows::<L, STRIPS>(queries), rows_mut::<L, STRIPS>(scores), *prefetcher);
            with_strips!(work.strips, score_microkernels(l, work, queries.as_chunks().0, scores, &mut fetcher));
            *prefetcher = fetcher;
        },
    );
}

#[inline(always)]
fn score_microkernels<L: Lanes, const ROWS: usize, const STRIPS: usize, const USED: usize>(
    l: L,
    work: &PanelWork<'_>,
    queries: &[[[L::V; STRIPS]; LINE]],
    scores: &mut [[L::V; STRIPS]],
    prefetcher: &mut Prefetcher,
) {
    for group in work.positions.start / ROWS..work.positions.end.div_ceil(ROWS) {
        let (sheet, mut sums) = (&work.sheets[group * ROWS / SHEET * work.columns..], [[l.zero(); USED]; ROWS]);
        for (column, queries) in sheet.iter().zip(queries) {
            prefetcher.advance_far(ROWS);
            let keys = &column[group * ROWS % SHEET..][..ROWS];
            for element in 0..LINE {
                prefetch_next_column::<USED>(&keys[element % ROWS]);
                for row in 0..ROWS {
                    add_products(l, &mut sums[row], &queries[element], keys[row][element], ROWS);
                }
            }
        }
        for (out, sums) in scores[group * ROWS..][..ROWS].iter_mut().zip(&sums) {
            out[..USED].copy_from_slice(sums);
        }
    }
}

/// Turns the scores into weights, mixes the values with them, and merges the segment into the panel's `running` sums.
/// It reports one unit of work for each position of each column.
pub(super) fn mix<L: Lanes, const ROWS: usize, const STRIPS: usize>(
    work: &PanelWork<'_>,
    scores: &mut [f32],
    running: &mut [f32],
    prefetcher: &mut Prefetcher,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (scores, (totals, sums)) =
                (rows_mut::<L, STRIPS>(scores), rows_mut::<L, STRIPS>(running).split_at_mut(TOTALS));
            let (mut rescalings, mut fetcher) = ([Rescaling { old: l.zero(), new: l.zero() }; STRIPS], *prefetcher);
            for strip in 0..work.strips.min(STRIPS) {
                let [maximum, weight] = weigh(l, &mut scores[work.positions.clone()], strip);
                rescalings[strip] = Rescaling::between(l, &mut totals[MAXIMUM][strip], maximum);
                rescalings[strip].merge(l, &mut totals[WEIGHT][strip], weight);
            }
            with_strips!(work.strips, mix_microkernels(l, work, scores, &rescalings, sums, &mut fetcher));
            *prefetcher = fetcher;
        },
    );
}

/// Turns one strip's scores into weights, and gives their maximum and their sum.
#[inline(always)]
fn weigh<L: Lanes, const STRIPS: usize>(l: L, scores: &mut [[L::V; STRIPS]], strip: usize) -> [L::V; 2] {
    // A maximum is the same in any order, so four chains hide its latency.
    let (mut maxima, (fours, rest)) = ([l.splat_f32(f32::MIN); 4], scores.as_chunks::<4>());
    for four in fours {
        for chain in 0..4 {
            maxima[chain] = l.max(maxima[chain], four[chain][strip]);
        }
    }
    let (mut maximum, mut sum) = (l.max(l.max(maxima[0], maxima[1]), l.max(maxima[2], maxima[3])), l.zero());
    for row in rest {
        maximum = l.max(maximum, row[strip]);
    }
    for row in scores {
        row[strip] = exp(l, l.sub(row[strip], maximum));
        sum = l.add(sum, row[strip]);
    }
    [maximum, sum]
}

#[inline(always)]
fn mix_microkernels<L: Lanes, const ROWS: usize, const STRIPS: usize, const USED: usize>(
    l: L,
    work: &PanelWork<'_>,
    weights: &[[L::V; STRIPS]],
    rescalings: &[Rescaling<L::V>; STRIPS],
    running: &mut [[L::V; STRIPS]],
    prefetcher: &mut Prefetcher,
) {
    for (group, running) in running.as_chunks_mut::<ROWS>().0.iter_mut().enumerate() {
        let (column, first, mut sums) = (group * ROWS / LINE, group * ROWS % LINE, [[l.zero(); USED]; ROWS]);
        let mut start = work.positions.start;
        while start < work.positions.end {
            let end = work.positions.end.min((start / SHEET + 1) * SHEET);
            prefetcher.advance_far((end - start) * ROWS / LINE);
            let values = &work.sheets[start / SHEET * work.columns + column][start % SHEET..];
            for (weights, values) in weights[start..end].iter().zip(values) {
                prefetch_next_column::<USED>(values);
                for row in 0..ROWS {
                    add_products(l, &mut sums[row], weights, values[first + row], ROWS);
                }
            }
            start = end;
        }
        for strip in 0..USED {
            for row in 0..ROWS {
                rescalings[strip].merge(l, &mut running[row][strip], sums[row][strip]);
            }
        }
    }
}

/// Transposes a row for each lane. Word `j` of each goes to the vector that starts at float `j · stride` of `out`.
pub(super) fn transpose<L: Lanes>(rows: StoredRows<'_>, out: &mut [f32], stride: usize) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let strip = rows.strip(L::LANES);
            for four in 0..rows.len / 16 {
                for (word, vector) in l.transpose(strip.part(16 * four, 16)).into_iter().enumerate() {
                    put::<L>(&mut out[(4 * four + word) * stride..], 0, vector);
                }
            }
        },
    );
}
