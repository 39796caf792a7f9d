//! A few rows of activations by a transposed view, read in place, since packing would cost more than the product.

use std::ops::Range;

use kernel_api::Tile;

use crate::blocking::pieces;
use crate::blocking::prefetch::prefetch;
use crate::blocking::sums::{self, BLOCK_COLUMNS, Sums};
use crate::cpu::thresholds::in_place_rows;
use crate::isa::lanes::Lanes;
use crate::weights::dense::DenseMatrix;
use crate::weights::element::{Element, TransposedRows};

/// The most rows of activations that are multiplied at once.
const ROWS: usize = 3;

/// The most rows in all, in several passes.
const MOST_ROWS: usize = in_place_rows(size_of::<f32>());

/// Depths that are in flight at once.
const DEPTHS: usize = 32;

/// Resumes the sums of some strips over some depths.
pub(super) type TransposedRoutine = fn(TransposedRows<'_>, &[&[f32]], Range<usize>, Sums<'_>);

/// Reads the weights in the order in which they lie, with a routine for `width` columns.
pub(super) fn multiply(
    routine: TransposedRoutine,
    width: usize,
    matrix: &DenseMatrix<'_>,
    tile: &mut Tile<'_, '_>,
    scratch: &mut [u8],
) {
    let mut x = [&[][..]; MOST_ROWS];
    x.iter_mut().zip(tile.rows()).for_each(|(x, row)| *x = tile.activations(row));
    sums::for_each_block(tile, (width, BLOCK_COLUMNS), (scratch, 0), |_, columns, mut sums| {
        for depths in pieces(&(0..x[0].len()), DEPTHS) {
            for part in pieces(&columns, width) {
                let weights = matrix.transposed(part.start, depths.start);
                routine(weights, &x, depths.clone(), sums.from(part.start - columns.start));
            }
        }
    });
}

/// A [`TransposedRoutine`], which prefetches the next depths.
pub(super) fn routine<L: Lanes, E: Element, const STRIPS: usize>(
    weights: TransposedRows<'_>,
    x: &[&[f32]],
    depths: Range<usize>,
    mut sums: Sums<'_>,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            // Values that must be converted need registers of their own, which leaves room for two rows only.
            let most = if E::BYTES == 4 { ROWS } else { 2 };
            let (mut row, passes) = (0, sums.rows().div_ceil(most));
            for pass in 0..passes {
                // Each pass prefetches its share of the depths, so that memory works during all of them.
                let start = weights.bytes.as_ptr().wrapping_add(weights.stride.wrapping_mul(DEPTHS + pass));
                let later = (start, passes);
                row += match (sums.rows() - row).div_ceil(passes - pass).min(most) {
                    1 => transposed_microkernel::<L, E, 1, STRIPS>(l, weights, later, (x, &depths), &mut sums, row),
                    ROWS if const { E::BYTES == 4 } => {
                        transposed_microkernel::<L, E, ROWS, STRIPS>(l, weights, later, (x, &depths), &mut sums, row)
                    }
                    _ => transposed_microkernel::<L, E, 2, STRIPS>(l, weights, later, (x, &depths), &mut sums, row),
                };
            }
        },
    );
}

#[inline(always)]
fn transposed_microkernel<L: Lanes, E: Element, const M: usize, const STRIPS: usize>(
    l: L,
    weights: TransposedRows<'_>,
    (later, period): (*const u8, usize),
    (rows, range): (&[&[f32]], &Range<usize>),
    sums: &mut Sums<'_>,
    first: usize,
) -> usize {
    let (depths, mut x, mut acc) = (range.end - range.start, [&[][..]; M], sums.load::<L::V, M, STRIPS>(first));
    // Equal lengths let the compiler drop bounds checks.
    for row in 0..M {
        x[row] = &rows[first + row][range.start..][..depths];
    }
    let mut due = 0;
    weights.for_each::<L, E, STRIPS>(
        l,
        depths,
        #[inline(always)]
        |depth, w| {
            if depth == due {
                prefetch(later.wrapping_add(depth * weights.stride), STRIPS * L::LANES * E::BYTES);
                due += period;
            }
            for strip in 0..STRIPS {
                for row in 0..M {
                    acc[row][strip] = l.madd(w[strip], l.splat_f32(x[row][depth]), acc[row][strip]);
                }
            }
        },
    );
    sums.store(first, acc);
    M
}
