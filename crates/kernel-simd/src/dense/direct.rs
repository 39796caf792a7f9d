//! A few rows of activations by weights that are read in place, since packing would cost more than the product.

use super::element::{Columns, Element, one_step};
use super::tile::{Activations, add_last_step, add_step};
use crate::isa::prefetch;
use crate::lanes::Lanes;
use crate::rows::Rows;
use crate::sums::Sums;

/// The most rows of activations that are multiplied at once.
pub(crate) const ROWS: usize = 3;

/// Bytes of each row between a prefetch and its use.
const DISTANCE: usize = 512;

/// Multiplies whole rows of one panel, transposing them in registers.
pub(crate) fn rows<L: Lanes, E: Element>(rows: Rows<'_>, x: Activations<'_>, mut sums: Sums<'_>) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || match sums.rows() {
            1 => rows_tile::<L, E, 1>(l, rows, x, &mut sums),
            2 => rows_tile::<L, E, 2>(l, rows, x, &mut sums),
            _ => rows_tile::<L, E, ROWS>(l, rows, x, &mut sums),
        },
    );
}

#[inline(always)]
fn rows_tile<L: Lanes, E: Element, const M: usize>(l: L, rows: Rows<'_>, x: Activations<'_>, sums: &mut Sums<'_>) {
    let k = rows.len / E::BYTES;
    let (x, halves) = (x.take::<M>(0, k), [rows.half::<L>(0), rows.half::<L>(1)]);
    let (mut tile, mut words) = ([[l.zero(); 2]; M], [[l.zero(); 2]; 16]);
    let distance = DISTANCE.min(rows.len);
    for line in 0..rows.len / 64 {
        // Past its end, a row's prefetches go on in the same row of the next panel.
        let mut ahead = 64 * line + distance;
        if ahead >= rows.len {
            ahead = (ahead - rows.len).wrapping_add(rows.stride.wrapping_mul(2 * L::LANES));
        }
        // A half gives up a whole cache line of each row at once: rows a power of two apart share a cache set, and
        // the lines of both halves would not fit it.
        for (half, rows) in halves.iter().enumerate() {
            for lane in 0..L::LANES {
                prefetch(rows.row(lane).as_ptr().wrapping_add(ahead), 64);
            }
            let rows = rows.part(64 * line, 64);
            for part in 0..4 {
                for (index, &word) in rows.four_words(l, 16 * part).iter().enumerate() {
                    words[4 * part + index][half] = word;
                }
            }
        }
        let x = Activations { rows: &x, start: 64 * line / E::BYTES }.take::<M>(0, 64 / E::BYTES);
        for (four, words) in words.chunks_exact(E::BYTES).enumerate() {
            for (index, &[first, second]) in words.iter().enumerate() {
                let (first, second) = (E::unpack(l, first), E::unpack(l, second));
                for value in 0..4 / E::BYTES {
                    add_step(l, &mut tile, [first[value], second[value]], &x, (four, index * 4 / E::BYTES + value));
                }
            }
        }
    }
    for step in rows.len / 64 * 64 / E::BYTES..k {
        add_last_step(
            l,
            &mut tile,
            [one_step::<L, E>(l, &halves[0], step), one_step::<L, E>(l, &halves[1], step)],
            &x,
            step,
        );
    }
    sums.store(0, tile);
}

/// Resumes the sums of two panels over `steps` steps of `k`, prefetching `ahead` bytes on.
pub(crate) fn columns<L: Lanes, E: Element>(
    columns: Columns<'_>,
    steps: usize,
    ahead: usize,
    x: Activations<'_>,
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
                // Each pass prefetches its share of the steps, so that memory works during all of them.
                let start = columns.bytes.as_ptr().wrapping_add(ahead).wrapping_add(pass * columns.stride);
                let ahead = (start, passes);
                row += match (sums.rows() - row).div_ceil(passes - pass).min(most) {
                    1 => columns_tile::<L, E, 1>(l, columns, steps, ahead, x, &mut sums, row),
                    2 => columns_tile::<L, E, 2>(l, columns, steps, ahead, x, &mut sums, row),
                    _ => columns_tile::<L, E, ROWS>(l, columns, steps, ahead, x, &mut sums, row),
                };
            }
        },
    );
}

#[inline(always)]
fn columns_tile<L: Lanes, E: Element, const M: usize>(
    l: L,
    columns: Columns<'_>,
    steps: usize,
    (ahead, period): (*const u8, usize),
    x: Activations<'_>,
    sums: &mut Sums<'_>,
    first: usize,
) -> usize {
    let (x, mut tile) = (x.take::<M>(first, steps), sums.load::<L::V, M, 4>(first));
    let mut due = 0;
    columns.for_each::<L, E, 4>(
        l,
        steps,
        #[inline(always)]
        |step, w| {
            if step == due {
                prefetch(ahead.wrapping_add(step * columns.stride), 4 * L::LANES * E::BYTES);
                due += period;
            }
            add_last_step(l, &mut tile, w, &x, step);
        },
    );
    sums.store(first, tile);
    M
}
