//! Transposing a channel's values, and summing the taps, on any lanes.

use kernel_api::FloatRows;

use crate::isa::lanes::Lanes;
use crate::isa::rows::StoredRows;
use crate::isa::unroll::unroll;
use crate::ops::functions::{Activate, activate, get, set};

/// The channels that a thread takes at a time.
pub(super) const CHANNELS: usize = 128;

/// One tap or one token of each channel.
pub(super) type ChannelRow = [f32; CHANNELS];

type SumTaps = fn(&[ChannelRow], &[ChannelRow], Option<&ChannelRow>, &mut [ChannelRow]);

pub(super) struct ConvolutionRoutines {
    pub(super) activate: Activate,
    pub(super) transpose: fn(FloatRows<'_>, usize, usize, &mut [ChannelRow]),
    pub(super) sum_taps: SumTaps,
}

impl ConvolutionRoutines {
    #[allow(dead_code, reason = "some architectures have no tier")]
    pub(super) const fn of<L: Lanes>() -> Self {
        Self { activate: activate::<L>, transpose: transpose::<L>, sum_taps: sum_taps::<L> }
    }
}

/// Fills row `i` of `out` with value `first + i` of each of `count` rows.
fn transpose<L: Lanes>(rows: FloatRows<'_>, count: usize, first: usize, out: &mut [ChannelRow]) {
    let (l, (values, stride)) = (L::detected(), rows.parts());
    l.enter(
        #[inline(always)]
        move || {
            // Values are read four at a time, so the last few rows may not have enough after them.
            let reach = first + out.len().next_multiple_of(4);
            let readable = values.len().checked_sub(reach).map_or(0, |last| last / stride.max(1) + 1);
            let in_vectors = count.min(readable) / L::LANES * L::LANES;
            if in_vectors > 0 {
                let bytes = bytemuck::must_cast_slice(values);
                let len = 4 * ((in_vectors - L::LANES) * stride + reach);
                // Later strips are later parts of the first one's rows, so that all have the same offsets.
                let lanes = StoredRows { bytes, stride: 4 * stride, count: L::LANES, len }.strip(L::LANES);
                for (four, out) in out.chunks_mut(4).enumerate() {
                    for channel in (0..in_vectors.min(CHANNELS) / L::LANES).map(|strip| strip * L::LANES) {
                        let vectors = l.transpose(lanes.part(4 * (channel * stride + first + 4 * four), 16));
                        unroll!(row < 4, {
                            if let Some(out) = out.get_mut(row) {
                                set::<L>(out, channel, vectors[row]);
                            }
                        });
                    }
                }
            }
            for (at, out) in (first..).zip(out) {
                (in_vectors..count).for_each(|channel| out[channel] = values[channel * stride + at]);
            }
        },
    );
}

/// Row `i` of `sums` gets the weights times the rows of `window` from `i` on.
fn sum_taps<L: Lanes>(
    weights: &[ChannelRow],
    window: &[ChannelRow],
    bias: Option<&ChannelRow>,
    sums: &mut [ChannelRow],
) {
    /// The vectors whose sums are under way together.
    const ABREAST: usize = 8;
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            for (inputs, out) in window.windows(weights.len()).zip(sums) {
                for first in (0..CHANNELS / (ABREAST * L::LANES)).map(|part| part * ABREAST * L::LANES) {
                    let mut sums = [l.zero(); ABREAST];
                    for (inputs, weights) in inputs.iter().zip(weights) {
                        for vector in 0..ABREAST {
                            let at = first + vector * L::LANES;
                            sums[vector] = l.madd(get::<L>(inputs, at), get::<L>(weights, at), sums[vector]);
                        }
                    }
                    for vector in 0..ABREAST {
                        let at = first + vector * L::LANES;
                        let sum =
                            if let Some(bias) = bias { l.add(sums[vector], get::<L>(bias, at)) } else { sums[vector] };
                        set::<L>(out, at, sum);
                    }
                }
            }
        },
    );
}
