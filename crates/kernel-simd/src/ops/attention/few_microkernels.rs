//! The routines for few queries: positions in the lanes for the scores, and a value's elements in them for the mix.

use std::ops::Range;

use super::partial;
use super::sheet::{LINE, Line, SHEET, SheetColumn, get, put};
use super::softmax::exp;
use super::visibility::SEGMENT;
use crate::blocking::prefetch::SharePrefetcher;
use crate::isa::lanes::Lanes;
use crate::isa::places::{PlacedRows, RowOffsets};
use crate::isa::rows::MAX_LANES;
use crate::isa::unroll::unroll;
use crate::weights::element::Element;

/// One query's scores over a segment, or its weights.
pub(super) type ScoreRow = [f32; SEGMENT];

/// The most queries in a microkernel.
pub(super) const MICROKERNEL_QUERIES: usize = 4;

/// Vectors of a value that a microkernel mixes.
const MIX_VECTORS: usize = 4;

/// Some positions' keys or values, as dense elements: where they are stored, or in a decoded sheet.
#[derive(Clone, Copy)]
pub(super) struct DenseRows<'a> {
    pub(super) rows: PlacedRows<'a>,
    /// Bytes from some 16 elements of a row to its next 16.
    pub(super) column_stride: usize,
    pub(super) columns: usize,
}

impl<'a> DenseRows<'a> {
    /// Some positions of a sheet.
    pub(super) fn of_sheet(sheet: &'a [SheetColumn], positions: Range<usize>) -> Self {
        static LINES: RowOffsets<SHEET> = RowOffsets::evenly(size_of::<Line>());
        let rows = LINES.rows(bytemuck::cast_slice(sheet), positions, size_of::<Line>());
        Self { rows, column_stride: size_of::<SheetColumn>(), columns: sheet.len() }
    }
}

type Score = fn(DenseRows<'_>, &[Line], &mut [ScoreRow], usize, &mut SharePrefetcher<'_>);
type Mix = fn(DenseRows<'_>, &[ScoreRow], usize, &mut [Line], &mut SharePrefetcher<'_>);

/// The microkernels for one type of element.
#[derive(Clone, Copy)]
pub(super) struct FewQueriesMicrokernels {
    pub(super) score: Score,
    pub(super) mix: Mix,
    /// The shares of a [`SharePrefetcher`] that either fetches, for each column of a whole sheet.
    pub(super) shares: usize,
}

impl FewQueriesMicrokernels {
    pub(super) const fn of<L: Lanes, E: Element>() -> Self {
        Self { score: score::<L, E>, mix: mix::<L, E>, shares: SHEET * LINE * E::BYTES / SharePrefetcher::SHARE }
    }
}

/// Calls `$microkernel::<L, E, QUERIES>` with a constant number of queries.
macro_rules! with_queries {
    ($queries:expr, $microkernel:ident$arguments:tt) => {
        match $queries {
            1 => $microkernel::<L, E, 1>$arguments,
            2 => $microkernel::<L, E, 2>$arguments,
            3 => $microkernel::<L, E, 3>$arguments,
            _ => $microkernel::<L, E, MICROKERNEL_QUERIES>$arguments,
        }
    };
}

/// Scores up to [`MICROKERNEL_QUERIES`] queries, each with a line for each column, against a sheet of keys that starts
/// at position `first` of its segment.
fn score<L: Lanes, E: Element>(
    keys: DenseRows<'_>,
    queries: &[Line],
    scores: &mut [ScoreRow],
    first: usize,
    prefetcher: &mut SharePrefetcher<'_>,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let mut local = *prefetcher;
            with_queries!(scores.len(), score_microkernels(l, keys, queries, scores, first, &mut local));
            *prefetcher = local;
        },
    );
}

#[inline(always)]
fn score_microkernels<L: Lanes, E: Element, const QUERIES: usize>(
    l: L,
    keys: DenseRows<'_>,
    queries: &[Line],
    scores: &mut [ScoreRow],
    first: usize,
    prefetcher: &mut SharePrefetcher<'_>,
) {
    let mut lines = [queries; QUERIES];
    unroll!(query < QUERIES, lines[query] = &queries[query * keys.columns..][..keys.columns]);
    for position in (0..SHEET).step_by(L::LANES) {
        let (strip, mut sums) = (keys.rows.part(position, L::LANES), [l.zero(); QUERIES]);
        for column in 0..keys.columns {
            for _ in 0..L::LANES * LINE * E::BYTES / SharePrefetcher::SHARE {
                prefetcher.fetch_share();
            }
            for part in 0..LINE / L::LANES {
                let (mut square, len) = ([l.zero(); MAX_LANES], L::LANES * E::BYTES);
                for (lane, row) in strip.column(column * keys.column_stride + part * len, len).enumerate() {
                    square[lane] = E::load(l, row);
                }
                l.transpose_square(&mut square);
                for element in 0..L::LANES {
                    for query in 0..QUERIES {
                        let x = l.splat_f32(lines[query][column][part * L::LANES + element]);
                        sums[query] = l.madd(x, square[element], sums[query]);
                    }
                }
            }
        }
        unroll!(query < QUERIES, put::<L>(&mut scores[query][first + position..], 0, sums[query]));
    }
}

/// Turns one query's scores into weights, and gives their maximum.
pub(super) fn weigh<L: Lanes>(scores: &mut [f32]) -> f32 {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (scores, mut lanes) = (bytemuck::cast_slice_mut::<f32, L::V>(scores), [l.splat_f32(f32::MIN)]);
            for &score in &*scores {
                lanes = [l.max(lanes[0], score)];
            }
            let mut maximum = f32::MIN;
            for &lane in bytemuck::cast_slice::<L::V, f32>(&lanes) {
                maximum = if lane > maximum { lane } else { maximum };
            }
            for score in scores {
                *score = exp(l, l.sub(*score, l.splat_f32(maximum)));
            }
            maximum
        },
    )
}

/// Adds the values from position `first` of a segment on to the partial results of as many queries. The
/// columns come in fours.
fn mix<L: Lanes, E: Element>(
    values: DenseRows<'_>,
    weights: &[ScoreRow],
    first: usize,
    partials: &mut [Line],
    prefetcher: &mut SharePrefetcher<'_>,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let mut local = *prefetcher;
            with_queries!(weights.len(), mix_microkernels(l, values, weights, first, partials, &mut local));
            *prefetcher = local;
        },
    );
}

#[inline(always)]
fn mix_microkernels<L: Lanes, E: Element, const QUERIES: usize>(
    l: L,
    values: DenseRows<'_>,
    weights: &[ScoreRow],
    first: usize,
    partials: &mut [Line],
    prefetcher: &mut SharePrefetcher<'_>,
) {
    // With few registers, a full microkernel takes half as many vectors.
    let spills = QUERIES * MIX_VECTORS >= L::REGISTERS && MIX_VECTORS / 2 * L::LANES >= LINE;
    let vectors = if spills { MIX_VECTORS / 2 } else { MIX_VECTORS };
    let (columns, in_line, lines, len) =
        (vectors * L::LANES / LINE, LINE / L::LANES, 1 + values.columns, L::LANES * E::BYTES);
    let (weights, count) = (&weights[..QUERIES], values.rows.count());
    assert!(first <= SEGMENT && count <= SEGMENT - first);
    // Stored rows have no gap between their columns, which makes every offset a constant.
    let column_stride = if E::BYTES < size_of::<f32>() { LINE * E::BYTES } else { values.column_stride };
    let span =
        column_stride.checked_mul(columns - 1).and_then(|last| last.checked_add(LINE * E::BYTES)).expect("in memory");
    for column in (0..values.columns).step_by(columns) {
        let mut sums = [[l.zero(); MIX_VECTORS]; QUERIES];
        for query in 0..QUERIES {
            let stored = &partial::parts(&mut partials[query * lines..]).1[column * LINE..][..columns * LINE];
            for vector in 0..vectors {
                sums[query][vector] = get::<L>(stored, vector);
            }
        }
        for (position, row) in (first..first + count).zip(values.rows.column(column * column_stride, span)) {
            let bytes = columns * LINE * E::BYTES;
            if position % SharePrefetcher::SHARE.div_ceil(bytes) == 0 {
                for _ in 0..bytes.div_ceil(SharePrefetcher::SHARE) {
                    prefetcher.fetch_share();
                }
            }
            for vector in 0..vectors {
                let value = E::load(l, &row[vector / in_line * column_stride + vector % in_line * len..]);
                for query in 0..QUERIES {
                    sums[query][vector] = l.madd(l.splat_f32(weights[query][position]), value, sums[query][vector]);
                }
            }
        }
        for query in 0..QUERIES {
            let stored = &mut partial::parts(&mut partials[query * lines..]).1[column * LINE..][..columns * LINE];
            for vector in 0..vectors {
                put::<L>(stored, vector, sums[query][vector]);
            }
        }
    }
}
