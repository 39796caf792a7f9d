//! One query's sums over some segments, and their merging.

use bytemuck::{Pod, Zeroable};

use super::sheet::{LINE, Line, get, put};
use super::softmax::Rescaling;
use crate::isa::lanes::Lanes;

/// The first line of a partial result. The lines after it hold the weighted sum of the values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Totals {
    /// The largest score, which the weights are relative to.
    pub(super) maximum: f32,
    /// The sum of the weights.
    pub(super) weight: f32,
    unused: [f32; LINE - 2],
}

/// The lines of one partial result. The values' lines come in fours, so that a microkernel of any width reads whole
/// vectors.
pub(super) const fn lines(value_length: usize) -> usize {
    1 + value_length.div_ceil(4 * LINE) * 4
}

/// The totals and the weighted sum of one partial result.
#[inline(always)]
pub(super) fn parts(partial: &mut [Line]) -> (&mut Totals, &mut [f32]) {
    let (totals, values) = partial.split_first_mut().expect("a line of totals");
    (bytemuck::must_cast_mut(totals), values.as_flattened_mut())
}

/// Makes it the result over no positions.
pub(super) fn clear(partial: &mut [Line]) {
    partial.fill([0.0; LINE]);
    parts(partial).0.maximum = f32::MIN;
}

/// Merges the next segment's partial results, of `lines` each, into those so far.
pub(super) fn merge<L: Lanes>(so_far: &mut [Line], segment: &[Line], lines: usize) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (mut so_far, mut segment) = (so_far, segment);
            while let (Some(old), Some(new)) = (so_far.split_off_mut(..lines), segment.split_off(..lines)) {
                let ((totals, sums), next) = (parts(old), bytemuck::must_cast_ref::<Line, Totals>(&new[0]));
                let (mut maximum, mut weight) = (l.splat_f32(totals.maximum), l.splat_f32(totals.weight));
                let rescaling = Rescaling::between(l, &mut maximum, l.splat_f32(next.maximum));
                rescaling.merge(l, &mut weight, l.splat_f32(next.weight));
                (totals.maximum, totals.weight) = (first_lane::<L>(maximum), first_lane::<L>(weight));
                for (old, new) in sums.chunks_exact_mut(L::LANES).zip(new[1..].as_flattened().chunks_exact(L::LANES)) {
                    let mut sum = get::<L>(old, 0);
                    rescaling.merge(l, &mut sum, get::<L>(new, 0));
                    put::<L>(old, 0, sum);
                }
            }
        },
    );
}

#[inline(always)]
fn first_lane<L: Lanes>(vector: L::V) -> f32 {
    crate::isa::memory::read(bytemuck::bytes_of(&vector))
}

/// Divides the weighted sum by the sum of the weights, and makes every zero positive.
pub(super) fn normalize<L: Lanes>(partial: &mut [Line]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || match parts(partial) {
            (Totals { weight: 0.0, .. }, sums) => sums.fill(0.0),
            (totals, sums) => {
                let reciprocal = l.splat_f32(1.0 / totals.weight);
                for sum in sums.chunks_exact_mut(L::LANES) {
                    put::<L>(sum, 0, l.add(l.mul(get::<L>(sum, 0), reciprocal), l.zero()));
                }
            }
        },
    );
}
