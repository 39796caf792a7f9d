//! A few rows of activations by weights that are read in place, since packing would cost more than the product.

use super::element::{Columns, Element, along_rows, one_step};
use super::tile::{Activations, add_last_step, add_step};
use crate::interleave::Rows;
use crate::lanes::{Lanes, prefetch_bytes};
use crate::sums::Sums;

/// The most rows of activations that are multiplied at once.
pub(crate) const ROWS: usize = 3;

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
    let (k, fours) = (rows.len / E::BYTES, 4 / E::BYTES);
    let (x, halves) = (x.take::<M>(0, k), [rows.half::<L>(0), rows.half::<L>(1)]);
    let mut tiles = [[[l.zero()]; M]; 2];
    let distance = crate::knob(3, 512).min(rows.len);
    // A half takes a whole cache line of each row in its turn: rows a power of two apart share a cache set, and the
    // lines of both halves would not fit it.
    for line in 0..rows.len / 64 {
        // Past its end, a row's prefetches go on in the same row of the next panel.
        let mut ahead = 64 * line + distance;
        if ahead >= rows.len {
            ahead = (ahead - rows.len).wrapping_add(rows.stride.wrapping_mul(2 * L::LANES));
        }
        for half in 0..2 {
            let mut tile = tiles[half];
            let mut sources = halves[half];
            for row in &mut sources[..L::LANES] {
                l.prefetch(row.as_ptr().wrapping_add(ahead));
                *row = &row[64 * line..][..64];
            }
            for part in 0..4 {
                let steps = along_rows::<L, E>(l, &sources, 16 * part);
                for step in 0..4 * fours {
                    add_step(
                        l,
                        &mut tile,
                        [steps[step / 4][step % 4]],
                        &x,
                        ((4 * line + part) * fours + step / 4, step % 4),
                    );
                }
            }
            tiles[half] = tile;
        }
    }
    for (half, (tile, sources)) in tiles.iter_mut().zip(&halves).enumerate() {
        for step in rows.len / 64 * 64 / E::BYTES..k {
            add_last_step(l, tile, [one_step::<L, E>(l, sources, step)], &x, step);
        }
        sums.from(half * L::LANES).store(0, *tile);
    }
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
            let mut row = 0;
            while row < sums.rows() {
                row += match sums.rows() - row {
                    1 => columns_tile::<L, E, 1>(l, columns, (steps, ahead), x, &mut sums, row),
                    2 | 4 => columns_tile::<L, E, 2>(l, columns, (steps, ahead), x, &mut sums, row),
                    _ => columns_tile::<L, E, ROWS>(l, columns, (steps, ahead), x, &mut sums, row),
                };
            }
        },
    );
}

#[inline(always)]
fn columns_tile<L: Lanes, E: Element, const M: usize>(
    l: L,
    columns: Columns<'_>,
    (steps, ahead): (usize, usize),
    x: Activations<'_>,
    sums: &mut Sums<'_>,
    first: usize,
) -> usize {
    let (x, mut tile) = (x.take::<M>(first, steps), sums.load::<[L::V; 4], M>(first));
    for step in 0..steps {
        let next = columns.bytes.as_ptr().wrapping_add(step * columns.stride).wrapping_add(ahead);
        prefetch_bytes(l, next, 4 * L::LANES * E::BYTES);
        add_last_step(l, &mut tile, columns.step::<L, E, 4>(l, step), &x, step);
    }
    sums.store(first, tile);
    M
}
