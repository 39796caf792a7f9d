//! The register tile: `ROWS` rows of activations by one packed panel of `STRIPS` strips.

use crate::blocking::prefetch::{PrefetchPlan, Prefetcher};
use crate::blocking::sums::Sums;
use crate::isa::lanes::Lanes;

/// Rows of activations, from one depth on.
#[derive(Clone, Copy)]
pub(crate) struct ActivationRows<'a> {
    pub(crate) rows: &'a [&'a [f32]],
    pub(crate) start: usize,
}

impl<'a> ActivationRows<'a> {
    /// `len` values of each of `ROWS` rows. Equal lengths let the compiler drop bounds checks.
    #[inline(always)]
    pub(crate) fn take<const ROWS: usize>(&self, first: usize, len: usize) -> [&'a [f32]; ROWS] {
        let mut rows = [&[][..]; ROWS];
        for (out, row) in rows.iter_mut().zip(&self.rows[first..first + ROWS]) {
            *out = &row[self.start..][..len];
        }
        rows
    }
}

/// Depths between prefetches.
const STRETCH: usize = 32;

/// Adds one depth to every sum.
#[inline(always)]
pub(crate) fn add_depth<L: Lanes, const ROWS: usize, const STRIPS: usize>(
    l: L,
    sums: &mut [[L::V; STRIPS]; ROWS],
    w: [L::V; STRIPS],
    x: &[&[f32]; ROWS],
    (four, index): (usize, usize),
) {
    for row in 0..ROWS {
        for strip in 0..STRIPS {
            sums[row][strip] = l.mul_add(sums[row][strip], w[strip], &x[row].as_chunks().0[four], index);
        }
    }
}

/// The same, for the last depths of a row, which have no three neighbours to be read with.
#[inline(always)]
pub(crate) fn add_last_depth<L: Lanes, const ROWS: usize, const STRIPS: usize>(
    l: L,
    sums: &mut [[L::V; STRIPS]; ROWS],
    w: [L::V; STRIPS],
    x: &[&[f32]; ROWS],
    depth: usize,
) {
    for strip in 0..STRIPS {
        for row in 0..ROWS {
            sums[row][strip] = l.mul_add(sums[row][strip], w[strip], &[x[row][depth]; 4], 0);
        }
    }
}

/// Resumes the sums of every row over one packed panel, and prefetches what the next will be packed from.
pub(crate) fn sweep<L: Lanes, const ROWS: usize, const STRIPS: usize>(
    panel: &[u8],
    x: ActivationRows<'_>,
    mut sums: Sums<'_>,
    plan: PrefetchPlan,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let panel = bytemuck::cast_slice::<u8, [L::V; STRIPS]>(panel);
            let mut prefetcher = plan.over(sums.rows() * panel.len().div_ceil(STRETCH));
            let mut row = 0;
            while row < sums.rows() {
                // Fewer than four rows cannot hide the latency of a multiply-add, so such a rest is shared out.
                let left = sums.rows() - row;
                let rows = if left > ROWS && left < ROWS + 4 { left / 2 } else { left };
                macro_rules! tallest_of {
                    ($($height:literal)*) => {
                        if rows >= ROWS {
                            tile::<L, ROWS, STRIPS>(l, panel, x, &mut sums, row, &mut prefetcher)
                        } $(else if const { $height < ROWS } && rows >= $height {
                            tile::<L, $height, STRIPS>(l, panel, x, &mut sums, row, &mut prefetcher)
                        })* else {
                            tile::<L, 1, STRIPS>(l, panel, x, &mut sums, row, &mut prefetcher)
                        }
                    };
                }
                row += tallest_of!(8 6 5 4 3 2);
            }
        },
    );
}

#[inline(always)]
fn tile<L: Lanes, const ROWS: usize, const STRIPS: usize>(
    l: L,
    panel: &[[L::V; STRIPS]],
    x: ActivationRows<'_>,
    sums: &mut Sums<'_>,
    first: usize,
    prefetcher: &mut Prefetcher,
) -> usize {
    let (x, mut tile) = (x.take::<ROWS>(first, panel.len()), sums.load::<L::V, ROWS, STRIPS>(first));
    let fours = panel.as_chunks::<4>().0;
    for (four, depths) in fours.iter().enumerate() {
        if four % (STRETCH / 4) == 0 {
            prefetcher.advance(ROWS);
        }
        for (index, &w) in depths.iter().enumerate() {
            add_depth(l, &mut tile, w, &x, (four, index));
        }
    }
    for depth in 4 * fours.len()..panel.len() {
        add_last_depth(l, &mut tile, panel[depth], &x, depth);
    }
    sums.store(first, tile);
    ROWS
}
