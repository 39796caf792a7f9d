//! The register tile: `M` rows of activations by one packed panel.

use crate::ahead::{Ahead, Prefetcher};
use crate::lanes::Lanes;
use crate::sums::Sums;

/// Rows of activations, from one step of `k` on.
#[derive(Clone, Copy)]
pub(crate) struct Activations<'a> {
    pub(crate) rows: &'a [&'a [f32]],
    pub(crate) start: usize,
}

impl<'a> Activations<'a> {
    /// `len` values of each of `M` rows. Equal lengths let the compiler drop bounds checks.
    #[inline(always)]
    pub(crate) fn take<const M: usize>(&self, first: usize, len: usize) -> [&'a [f32]; M] {
        let mut rows = [&[][..]; M];
        for (out, row) in rows.iter_mut().zip(&self.rows[first..first + M]) {
            *out = &row[self.start..][..len];
        }
        rows
    }
}

/// Steps of `k` between prefetches.
const STRETCH: usize = 32;

/// Adds one step of `k` to every sum.
#[inline(always)]
pub(crate) fn add_step<L: Lanes, const M: usize, const N: usize>(
    l: L,
    sums: &mut [[L::V; N]; M],
    w: [L::V; N],
    x: &[&[f32]; M],
    (four, index): (usize, usize),
) {
    for row in 0..M {
        for vector in 0..N {
            sums[row][vector] = l.mul_add(sums[row][vector], w[vector], &x[row].as_chunks().0[four], index);
        }
    }
}

/// The same, for the last steps of a row, which have no three neighbours to be read with.
#[inline(always)]
pub(crate) fn add_last_step<L: Lanes, const M: usize, const N: usize>(
    l: L,
    sums: &mut [[L::V; N]; M],
    w: [L::V; N],
    x: &[&[f32]; M],
    step: usize,
) {
    for vector in 0..N {
        for row in 0..M {
            sums[row][vector] = l.mul_add(sums[row][vector], w[vector], &[x[row][step]; 4], 0);
        }
    }
}

/// Resumes the sums of every row over one packed panel, and prefetches what the next will be packed from.
pub(crate) fn tiles<L: Lanes>(panel: &[u8], x: Activations<'_>, mut sums: Sums<'_>, ahead: Ahead) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let panel = bytemuck::cast_slice::<u8, [L::V; 2]>(panel);
            let mut prefetcher = ahead.over(sums.rows() * panel.len().div_ceil(STRETCH));
            let mut row = 0;
            while row < sums.rows() {
                // Fewer than four rows cannot hide the latency of a multiply-add, so such a rest is shared out.
                let left = sums.rows() - row;
                let rows = if left > L::DENSE_ROWS && left < L::DENSE_ROWS + 4 { left / 2 } else { left };
                row += match rows.min(L::DENSE_ROWS) {
                    12.. => tile::<L, 12>(l, panel, x, &mut sums, row, &mut prefetcher),
                    8.. => tile::<L, 8>(l, panel, x, &mut sums, row, &mut prefetcher),
                    6.. => tile::<L, 6>(l, panel, x, &mut sums, row, &mut prefetcher),
                    5 => tile::<L, 5>(l, panel, x, &mut sums, row, &mut prefetcher),
                    4 => tile::<L, 4>(l, panel, x, &mut sums, row, &mut prefetcher),
                    3 => tile::<L, 3>(l, panel, x, &mut sums, row, &mut prefetcher),
                    2 => tile::<L, 2>(l, panel, x, &mut sums, row, &mut prefetcher),
                    _ => tile::<L, 1>(l, panel, x, &mut sums, row, &mut prefetcher),
                };
            }
        },
    );
}

#[inline(always)]
fn tile<L: Lanes, const M: usize>(
    l: L,
    panel: &[[L::V; 2]],
    x: Activations<'_>,
    sums: &mut Sums<'_>,
    first: usize,
    prefetcher: &mut Prefetcher,
) -> usize {
    let (x, mut tile) = (x.take::<M>(first, panel.len()), sums.load::<L::V, M, 2>(first));
    let fours = panel.as_chunks::<4>().0;
    for (four, steps) in fours.iter().enumerate() {
        if four % (STRETCH / 4) == 0 {
            prefetcher.advance_long(M);
        }
        for (index, &w) in steps.iter().enumerate() {
            add_step(l, &mut tile, w, &x, (four, index));
        }
    }
    for step in 4 * fours.len()..panel.len() {
        add_last_step(l, &mut tile, panel[step], &x, step);
    }
    sums.store(first, tile);
    M
}
