//! A few rows of activations by weights that are read in place, since packing would cost more than the product.

use super::tile::{ActivationRows, add_depth, add_last_depth};
use crate::blocking::prefetch::{DISTANCE, Reach, RowLookahead, prefetch};
use crate::blocking::sums::Sums;
use crate::isa::lanes::Lanes;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::{LaneBytes, StoredRows};
use crate::isa::unroll::unroll;
use crate::weights::element::{Element, TransposedRows, one_depth};

/// The most rows of activations that are multiplied at once.
pub(crate) const ROWS: usize = 3;

/// Strips of rows in file order that are read at once. Two 16-bit values share a lane, so they come in pairs.
pub(crate) const STORED_STRIPS: usize = 2;

/// Cache lines of each row between a prefetch and its use.
const LINES_AHEAD: usize = 4;

/// Rows of up to this many bytes are too short to be streams of their own. If they have no gaps, later rows are
/// prefetched from end to end instead.
const SHORT_ROW: usize = 2048;

/// Multiplies whole rows of two strips, transposing them in registers.
pub(crate) fn stored<L: Lanes, E: Element>(rows: StoredRows<'_>, x: ActivationRows<'_>, mut sums: Sums<'_>) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || match sums.rows() {
            1 => stored_tile::<L, E, 1>(l, rows, x, &mut sums),
            2 => stored_tile::<L, E, 2>(l, rows, x, &mut sums),
            _ => stored_tile::<L, E, ROWS>(l, rows, x, &mut sums),
        },
    );
}

/// One cache line of each row, as depths that lie as prepared weights do.
type Line<V> = [[V; STORED_STRIPS]; 16];

#[inline(always)]
fn stored_tile<L: Lanes, E: Element, const M: usize>(
    l: L,
    rows: StoredRows<'_>,
    x: ActivationRows<'_>,
    sums: &mut Sums<'_>,
) {
    let (k, lines, depths) = (rows.len / E::BYTES, rows.len / CACHE_LINE, CACHE_LINE / E::BYTES);
    let (x, strips) = (x.take::<M>(0, k), [rows.strip(L::LANES), rows.skip(L::LANES).strip(L::LANES)]);
    // Two 16-bit values share a lane, so neighbouring rows must be in the same lane of two vectors.
    let sources = if const { E::BYTES == 4 } {
        &strips
    } else {
        &[rows.every_other(0).strip(L::LANES), rows.every_other(1).strip(L::LANES)]
    };
    let (mut tile, mut buffers) = ([[l.zero(); 2]; M], [[[l.zero(); 2]; 16]; 2]);
    let [mut ready, mut next] = buffers.each_mut();
    let (count, short) = (STORED_STRIPS * L::LANES, rows.len <= SHORT_ROW && rows.stride == rows.len);
    let reach = if short { Reach::Sweep(DISTANCE.max(count * rows.len)) } else { Reach::Along(LINES_AHEAD) };
    let lookahead = RowLookahead::new(&rows, count, CACHE_LINE, reach);
    // Each sum waits for its last multiply-add. Meanwhile, a quarter at a time, the next line is transposed.
    for line in 0..=lines {
        let mut plan = lookahead.during(line);
        unroll!(quarter < 4, {
            for _ in 0..if CACHE_LINE * line < rows.len { count / 4 } else { 0 } {
                plan.fetch_next();
            }
            if line < lines {
                transpose_quarter::<L, E>(l, sources[quarter / 2].part(CACHE_LINE * line, CACHE_LINE), quarter, next);
            }
            if line > 0 {
                let x = ActivationRows { rows: &x, start: (line - 1) * depths }.take::<M>(0, depths);
                let bytes = bytemuck::bytes_of(ready);
                for depth in quarter * depths / 4..(quarter + 1) * depths / 4 {
                    let at = |strip| &bytes[(2 * depth + strip) * L::LANES * E::BYTES..];
                    add_depth(l, &mut tile, [E::load(l, at(0)), E::load(l, at(1))], &x, (depth / 4, depth % 4));
                }
            }
        });
        std::mem::swap(&mut ready, &mut next);
    }
    for depth in lines * depths..k {
        add_last_depth(
            l,
            &mut tile,
            [
                one_depth::<L, E>(l, strips[0].part(0, rows.len), depth),
                one_depth::<L, E>(l, strips[1].part(0, rows.len), depth),
            ],
            &x,
            depth,
        );
    }
    sums.store(0, tile);
}

/// Half of the rows give up a whole line before the others start: rows a power of two apart share a cache set, and the
/// lines of all would not fit it.
#[inline(always)]
fn transpose_quarter<L: Lanes, E: Element>(l: L, rows: LaneBytes<'_>, quarter: usize, out: &mut Line<L::V>) {
    for part in quarter % 2 * 2..quarter % 2 * 2 + 2 {
        for (out, word) in out[4 * part..].iter_mut().zip(l.four_words(rows, 16 * part)) {
            if E::BYTES == 4 || quarter < 2 {
                out[quarter / 2] = word;
            } else {
                *out =
                    [l.or(l.mask(out[0], 0xffff), l.shl(word, 16)), l.or(l.shr(out[0], 16), l.mask(word, 0xffff_0000))];
            }
        }
    }
}

/// Resumes the sums of `STRIPS` strips over some depths, prefetching `distance` bytes on.
pub(crate) fn transposed<L: Lanes, E: Element, const STRIPS: usize>(
    weights: TransposedRows<'_>,
    depths: usize,
    distance: usize,
    x: ActivationRows<'_>,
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
                let start = weights.bytes.as_ptr().wrapping_add(distance).wrapping_add(pass * weights.stride);
                let later = (start, passes);
                row += match (sums.rows() - row).div_ceil(passes - pass).min(most) {
                    1 => transposed_tile::<L, E, 1, STRIPS>(l, weights, depths, later, x, &mut sums, row),
                    ROWS if const { E::BYTES == 4 } => {
                        transposed_tile::<L, E, ROWS, STRIPS>(l, weights, depths, later, x, &mut sums, row)
                    }
                    _ => transposed_tile::<L, E, 2, STRIPS>(l, weights, depths, later, x, &mut sums, row),
                };
            }
        },
    );
}

#[inline(always)]
fn transposed_tile<L: Lanes, E: Element, const M: usize, const STRIPS: usize>(
    l: L,
    weights: TransposedRows<'_>,
    depths: usize,
    (later, period): (*const u8, usize),
    x: ActivationRows<'_>,
    sums: &mut Sums<'_>,
    first: usize,
) -> usize {
    let (x, mut tile) = (x.take::<M>(first, depths), sums.load::<L::V, M, STRIPS>(first));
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
            add_last_depth(l, &mut tile, w, &x, depth);
        },
    );
    sums.store(first, tile);
    M
}
