//! Products whose output is one column, with one dot product in each lane.
//!
//! ```text
//! for each strip of rows           claimed by a thread
//!   for each square of it          transposed in registers, as are the weights if each row has its own
//!     multiply, in order of k
//! ```

use std::ops::Range;

use kernel_api::{Call, Dots, Error, Executor, FloatRows, Scope, for_each_chunk, prefetch_line_far};

use super::file_order::{LINE_WORDS, add_two_strips, lookahead};
use crate::cpu::fetch::{LINES_FAR, SHORT_ROW};
use crate::isa::lanes::Lanes;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::{LaneRows, MAX_LANES, StoredRows};

/// Multiply-adds in some 10 µs.
const GRAIN: usize = 1 << 16;

/// Writes the sums from one row on.
pub(crate) type DotsRoutine = fn(&Dots<'_>, usize, &mut [f32]);

/// `None` if the call is better multiplied by tiles.
pub(crate) fn multiply(
    routine: DotsRoutine,
    call: &mut Call<'_, '_>,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Option<Result<(), Error>> {
    let dots = call.dots().filter(|dots| dots.count > 1 && dots.weights.row_len().is_multiple_of(LINE_WORDS))?;
    let piece = GRAIN.div_ceil(dots.weights.row_len()).next_multiple_of(MAX_LANES);
    Some(scope.with_scratch(dots.count, |sums: &mut [f32], _| {
        for_each_chunk(executor, sums, piece, |index, sums| routine(&dots, index * piece, sums));
        call.store_dots(sums)
    }))
}

pub(super) fn routine<L: Lanes>(dots: &Dots<'_>, first: usize, sums: &mut [f32]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            if const { L::LANES < LINE_WORDS } && dots.weights.parts().1 == 0 {
                // The activations take the part of weights in file order.
                for (first, sums) in (first..).step_by(2 * L::LANES).zip(sums.chunks_mut(2 * L::LANES)) {
                    let (rows, shared) =
                        (stored(dots.activations, first, sums.len()), dots.weights.row(0).as_chunks().0);
                    let both = add_two_strips::<L, 1>(l, &rows, shared, [[l.zero(); 2]]);
                    sums.copy_from_slice(&bytemuck::cast_slice(&both)[..sums.len()]);
                }
                return;
            }
            for (first, sums) in (first..).step_by(L::LANES).zip(sums.chunks_mut(L::LANES)) {
                let [x, w] = [stored(dots.activations, first, sums.len()), stored(dots.weights, first, sums.len())];
                let sum = if const { L::LANES == LINE_WORDS } && w.stride == 0 {
                    strip::<L, true>(l, x, w)
                } else {
                    strip::<L, false>(l, x, w)
                };
                sums.copy_from_slice(&bytemuck::cast_slice(&[sum])[..sums.len()]);
            }
        },
    );
}

#[inline(always)]
fn stored(rows: FloatRows<'_>, first: usize, count: usize) -> StoredRows<'_> {
    let ((values, stride), size) = (rows.parts(), size_of::<f32>());
    StoredRows {
        bytes: bytemuck::cast_slice(&values[first * stride..]),
        stride: stride * size,
        count,
        len: rows.row_len() * size,
    }
}

#[inline(always)]
fn strip<L: Lanes, const SHARED: bool>(l: L, x: StoredRows<'_>, w: StoredRows<'_>) -> L::V {
    let (later_x, later_w) = (lookahead(&x, L::LANES, LINES_FAR), lookahead(&w, L::LANES, LINES_FAR));
    let (rows, mut sum, size) = ([x.strip(L::LANES), w.strip(L::LANES)], l.zero(), size_of::<L::V>());
    // A vector that straddles two lines costs both, so in long rows a short first step brings the rest onto whole ones.
    let skew = if x.len > SHORT_ROW / 2 { x.bytes.as_ptr().addr() % size } else { 0 };
    let (first, end) = if skew == 0 { (0, x.len) } else { (size - skew, x.len - skew) };
    if skew > 0 {
        sum = add_square::<L, SHARED>(l, sum, &rows, 0, 0..first / size_of::<f32>());
    }
    for nth in 0..(end - first) / size {
        if (nth * size).is_multiple_of(CACHE_LINE) {
            let plans = [later_x.during(nth * size / CACHE_LINE), later_w.during(nth * size / CACHE_LINE)];
            for plan in &plans[..if SHARED { 1 } else { 2 }] {
                for row in 0..L::LANES {
                    prefetch_line_far(plan.start.wrapping_add(plan.stride.wrapping_mul(row)));
                }
            }
        }
        sum = add_square::<L, SHARED>(l, sum, &rows, first + nth * size, 0..L::LANES);
    }
    if skew > 0 {
        sum = add_square::<L, SHARED>(l, sum, &rows, x.len - size, first / size_of::<f32>()..L::LANES);
    }
    sum
}

/// Adds some depths of the square that starts at byte `at`.
#[inline(always)]
fn add_square<L: Lanes, const SHARED: bool>(
    l: L,
    mut sum: L::V,
    [x, w]: &[LaneRows<'_>; 2],
    at: usize,
    depths: Range<usize>,
) -> L::V {
    let (activations, mut weights) = (square(l, x, at), [l.zero(); MAX_LANES]);
    if SHARED {
        let shared = w.part(at, size_of::<L::V>()).row(0).as_chunks().0;
        for depth in 0..L::LANES {
            weights[depth] = l.splat(u32::from_ne_bytes(shared[depth]));
        }
    } else {
        weights = square(l, w, at);
    }
    for depth in depths {
        sum = l.madd(activations[depth], weights[depth], sum);
    }
    sum
}

/// A vector for each depth from byte `at` on.
#[inline(always)]
fn square<L: Lanes>(l: L, rows: &LaneRows<'_>, at: usize) -> [L::V; MAX_LANES] {
    let (part, mut square) = (rows.part(at, size_of::<L::V>()), [l.zero(); MAX_LANES]);
    for row in 0..L::LANES {
        square[row] = l.load(part.row(row));
    }
    l.transpose_square(&mut square);
    square
}
