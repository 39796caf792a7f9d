//! A few rows of activations by weights that are read in place, since packing would cost more than the product.

use super::element::{Columns, Element, one_step};
use super::tile::{Activations, add_last_step, add_step};
use crate::isa::prefetch;
use crate::lanes::{Lanes, unroll};
use crate::rows::{Half, Rows};
use crate::sums::Sums;

/// The most rows of activations that are multiplied at once.
pub(crate) const ROWS: usize = 3;

/// Bytes of each row between a prefetch and its use.
const DISTANCE: usize = 256;

/// Rows of up to this many bytes are too short to be streams of their own. If they have no gaps, a later panel is
/// prefetched from end to end instead, at least `SWEEP_DISTANCE` ahead.
const SHORT_ROW: usize = 2048;
const SWEEP_DISTANCE: usize = 8192;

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

/// One cache line of each row of a panel, as steps of `k` that lie as prepared weights do.
type Line<V> = [[V; 2]; 16];

#[inline(always)]
fn rows_tile<L: Lanes, E: Element, const M: usize>(l: L, rows: Rows<'_>, x: Activations<'_>, sums: &mut Sums<'_>) {
    let (k, lines, steps) = (rows.len / E::BYTES, rows.len / 64, 64 / E::BYTES);
    let (x, halves) = (x.take::<M>(0, k), [rows.half::<L>(0), rows.half::<L>(1)]);
    // Two 16-bit values share a lane, so neighbouring rows must be in the same lane of two vectors.
    let sources =
        if E::BYTES == 4 { halves } else { [rows.every_other(0).half::<L>(0), rows.every_other(1).half::<L>(0)] };
    let (mut tile, mut buffers) = ([[l.zero(); 2]; M], [[[l.zero(); 2]; 16]; 2]);
    let [mut ready, mut next] = buffers.each_mut();
    let panel = rows.stride.wrapping_mul(2 * L::LANES);
    // Each sum waits for its last multiply-add. Meanwhile, a quarter at a time, the next line is transposed.
    for line in 0..=lines {
        // Past its end, a row's prefetches go on in the same row of the next panel.
        let (ahead, stride) = match 64 * line + DISTANCE.min(rows.len) {
            _ if rows.len <= SHORT_ROW && rows.stride == rows.len => {
                (panel.max(SWEEP_DISTANCE).wrapping_add(line * 2 * L::LANES * 64), 64)
            }
            at if at < rows.len => (at, rows.stride),
            at => (panel.wrapping_add(at - rows.len), rows.stride),
        };
        let mut ahead = rows.bytes.as_ptr().wrapping_add(ahead);
        unroll!(quarter < 4, {
            for _ in 0..if 64 * line < rows.len { L::LANES / 2 } else { 0 } {
                prefetch(ahead, 64);
                ahead = ahead.wrapping_add(stride);
            }
            if line < lines {
                transpose_quarter::<L, E>(l, &sources[quarter / 2].part(64 * line, 64), quarter, next);
            }
            if line > 0 {
                let x = Activations { rows: &x, start: (line - 1) * steps }.take::<M>(0, steps);
                let bytes = bytemuck::bytes_of(ready);
                for step in quarter * steps / 4..(quarter + 1) * steps / 4 {
                    let at = |half| &bytes[(2 * step + half) * L::LANES * E::BYTES..];
                    add_step(l, &mut tile, [E::load(l, at(0)), E::load(l, at(1))], &x, (step / 4, step % 4));
                }
            }
        });
        std::mem::swap(&mut ready, &mut next);
    }
    for step in lines * steps..k {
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

/// Half of the rows give up a whole line before the others start: rows a power of two apart share a cache set, and the
/// lines of all would not fit it.
#[inline(always)]
fn transpose_quarter<L: Lanes, E: Element>(l: L, rows: &Half<'_>, quarter: usize, out: &mut Line<L::V>) {
    for part in quarter % 2 * 2..quarter % 2 * 2 + 2 {
        for (out, word) in out[4 * part..].iter_mut().zip(rows.four_words(l, 16 * part)) {
            if E::BYTES == 4 || quarter < 2 {
                out[quarter / 2] = word;
            } else {
                *out =
                    [l.or(l.mask(out[0], 0xffff), l.shl(word, 16)), l.or(l.shr(out[0], 16), l.mask(word, 0xffff_0000))];
            }
        }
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
