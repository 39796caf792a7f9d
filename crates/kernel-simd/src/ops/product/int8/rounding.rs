//! Rounding one chunk of activations to int8.

use bytemuck::{Pod, Zeroable};

use crate::decode::shape::{CHUNK, RUN, RUNS_IN_CHUNK, STEPS_IN_CHUNK};
use crate::isa::lanes::Lanes;
use crate::isa::memory::write;

/// 1.5 · 2²³. Within 2²² of it, the floats are the integers, so adding to its value and adding to its bits agree.
pub(super) const SHIFTER: f32 = 12_582_912.0;

/// One chunk of one row of activations, rounded.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rounded {
    /// Four i8 for each step.
    pub(super) values: [u32; STEPS_IN_CHUNK],
    /// One for each span.
    pub(super) scales: [f32; RUNS_IN_CHUNK],
}

/// Rounds up to a chunk of activations, in whole spans of this length.
pub(crate) fn round<L: Lanes>(values: &[f32], span: usize, out: &mut Rounded) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            if span == CHUNK { round_spans::<L, CHUNK>(l, values, out) } else { round_spans::<L, RUN>(l, values, out) }
        },
    );
}

#[inline(always)]
fn round_spans<L: Lanes, const SPAN: usize>(l: L, values: &[f32], out: &mut Rounded) {
    /// 2⁻¹¹⁹: below it, `127 / max` could overflow.
    const LEAST: u32 = 8 << 23;
    const INFINITE: u32 = 0xff << 23;

    let mut maxima = [0u32; RUNS_IN_CHUNK];
    for (max, span) in maxima.iter_mut().zip(values.as_chunks::<SPAN>().0) {
        let mut lanes = l.zero();
        for vector in span.chunks_exact(L::LANES) {
            lanes = l.max32(lanes, l.mask(l.load(bytemuck::cast_slice(vector)), !(1 << 31)));
        }
        // Pinned, or the compiler vectorises across spans instead, with a load for each value.
        for &lane in bytemuck::cast_slice::<L::V, u32>(&[l.pin(lanes)]) {
            *max = lane.max(*max);
        }
    }
    let (mut factors, mut keep) = ([0f32; RUNS_IN_CHUNK], [0u32; RUNS_IN_CHUNK]);
    for index in 0..CHUNK / SPAN {
        let (bits, max) = (maxima[index], f32::from_bits(maxima[index]));
        keep[index] = if bits.wrapping_sub(LEAST) < INFINITE - LEAST { 0xff } else { 0 };
        let (scale, otherwise) = (max / 127.0, if bits < LEAST { 0.0 } else { f32::NAN });
        out.scales[index] = if keep[index] != 0 { scale } else { otherwise };
        factors[index] = 127.0 / max;
    }
    for (four, codes) in out.values.chunks_exact_mut(L::LANES).enumerate() {
        let mut rounded = [l.zero(); 4];
        for (index, rounded) in rounded.iter_mut().enumerate() {
            let at = (4 * four + index) * L::LANES;
            if let Some(vector) = values.get(at..at + L::LANES) {
                let scaled = l.mul(l.load(bytemuck::cast_slice(vector)), l.splat_f32(factors[at / SPAN]));
                *rounded = l.mask(l.add(scaled, l.splat_f32(SHIFTER)), keep[at / SPAN]);
            }
        }
        write(bytemuck::cast_slice_mut(codes), l.narrow(rounded));
    }
}
