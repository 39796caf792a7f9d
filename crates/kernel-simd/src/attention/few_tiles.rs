//! The routines for few queries: positions in the lanes for the scores, and a value's elements in them for the mix.

use std::ops::Range;

use super::partial;
use super::sheet::{LINE, Line, SHEET, Slab, get, put};
use super::sight::SEGMENT;
use super::softmax::exp;
use crate::blocking::prefetch::Prefetcher;
use crate::isa::lanes::Lanes;
use crate::isa::rows::StoredRows;
use crate::isa::unroll::unroll;

/// One query's scores over a segment, or its weights.
pub(super) type ScoreRow = [f32; SEGMENT];

/// The most queries in a tile.
pub(super) const TILE_QUERIES: usize = 4;

/// Vectors of a value that a tile mixes.
const MIX_VECTORS: usize = 4;

/// Vectors of positions that a tile scores: enough to hide the latency of a lone query's sums.
const SCORE_VECTORS: usize = 2;

/// Calls `$tile::<L, QUERIES>` with a constant number of queries.
macro_rules! with_queries {
    ($queries:expr, $tile:ident::<$lanes:ty>$arguments:tt) => {
        match $queries {
            1 => $tile::<$lanes, 1>$arguments,
            2 => $tile::<$lanes, 2>$arguments,
            3 => $tile::<$lanes, 3>$arguments,
            _ => $tile::<$lanes, TILE_QUERIES>$arguments,
        }
    };
}

/// Scores up to a tile of queries, each with a line for each slab, against the segment's `nth` sheet of keys. It reports
/// [`SHEET`] units of work for each slab.
pub(super) fn score<L: Lanes>(
    keys: &[Slab],
    queries: &[Line],
    scores: &mut [ScoreRow],
    nth: usize,
    prefetcher: &mut Prefetcher,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let mut fetcher = *prefetcher;
            with_queries!(scores.len(), score_tiles::<L>(l, keys, queries, scores, nth, &mut fetcher));
            *prefetcher = fetcher;
        },
    );
}

#[inline(always)]
fn score_tiles<L: Lanes, const QUERIES: usize>(
    l: L,
    keys: &[Slab],
    queries: &[Line],
    scores: &mut [ScoreRow],
    nth: usize,
    prefetcher: &mut Prefetcher,
) {
    let mut rows = [queries; QUERIES];
    unroll!(query < QUERIES, rows[query] = &queries[query * keys.len()..][..keys.len()]);
    for first in (0..SHEET).step_by(SCORE_VECTORS * L::LANES) {
        let mut sums = [[l.zero(); SCORE_VECTORS]; QUERIES];
        for (index, slab) in keys.iter().enumerate() {
            let lines = &slab[first..][..SCORE_VECTORS * L::LANES];
            for four in 0..LINE / 4 {
                prefetcher.advance(SCORE_VECTORS * L::LANES / 4);
                unroll!(vector < SCORE_VECTORS, {
                    let bytes = bytemuck::must_cast_slice(&lines[vector * L::LANES..]);
                    let strip =
                        StoredRows { bytes, stride: size_of::<Line>(), count: L::LANES, len: size_of::<Line>() };
                    let elements = l.transpose(strip.strip(L::LANES).part(16 * four, 16));
                    for element in 0..4 {
                        for query in 0..QUERIES {
                            let x = &rows[query][index].as_chunks().0[four];
                            sums[query][vector] = l.mul_add(sums[query][vector], elements[element], x, element);
                        }
                    }
                });
            }
        }
        for query in 0..QUERIES {
            unroll!(
                vector < SCORE_VECTORS,
                put::<L>(&mut scores[query][nth * SHEET + first..], vector, sums[query][vector])
            );
        }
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

/// Adds some positions of a segment, all in one sheet of values, to the partial results of up to a tile of queries. It
/// reports one unit of work for each position of each slab.
pub(super) fn mix<L: Lanes>(
    values: &[Slab],
    positions: Range<usize>,
    weights: &[ScoreRow],
    partials: &mut [Line],
    prefetcher: &mut Prefetcher,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let mut fetcher = *prefetcher;
            with_queries!(weights.len(), mix_tiles::<L>(l, values, positions, weights, partials, &mut fetcher));
            *prefetcher = fetcher;
        },
    );
}

#[inline(always)]
fn mix_tiles<L: Lanes, const QUERIES: usize>(
    l: L,
    values: &[Slab],
    positions: Range<usize>,
    weights: &[ScoreRow],
    partials: &mut [Line],
    prefetcher: &mut Prefetcher,
) {
    // With few registers, a full tile takes half as many vectors.
    let vectors = if QUERIES * MIX_VECTORS < L::REGISTERS || MIX_VECTORS / 2 * L::LANES < LINE {
        MIX_VECTORS
    } else {
        MIX_VECTORS / 2
    };
    let (slabs, in_line, lines) = (vectors * L::LANES / LINE, LINE / L::LANES, 1 + values.len());
    let (weights, sheet) = (&weights[..QUERIES], positions.start / SHEET * SHEET % SEGMENT);
    for (index, values) in values.chunks_exact(slabs).enumerate() {
        let mut sums = [[l.zero(); MIX_VECTORS]; QUERIES];
        for query in 0..QUERIES {
            let stored = &partial::parts(&mut partials[query * lines..]).1[index * slabs * LINE..][..slabs * LINE];
            for vector in 0..vectors {
                sums[query][vector] = get::<L>(stored, vector);
            }
        }
        for position in positions.start - sheet..(positions.end - sheet).min(SHEET) {
            prefetcher.advance(slabs);
            for vector in 0..vectors {
                let value = get::<L>(&values[vector / in_line][position], vector % in_line);
                for query in 0..QUERIES {
                    sums[query][vector] =
                        l.madd(l.splat_f32(weights[query][sheet + position]), value, sums[query][vector]);
                }
            }
        }
        for query in 0..QUERIES {
            let stored = &mut partial::parts(&mut partials[query * lines..]).1[index * slabs * LINE..][..slabs * LINE];
            for vector in 0..vectors {
                put::<L>(stored, vector, sums[query][vector]);
            }
        }
    }
}
