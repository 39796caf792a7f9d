//! The kernel for the convolution, which slides a window over the tokens of some channels.

use std::ops::Range;

use kernel_api::{
    ChannelTokens, Channels, Convolution, ConvolutionCall, ConvolutionFamily, Error, Executor, FamilyKernel, Scope,
    prefetch_line_far,
};

use super::routines::{CHANNELS, ChannelRow, ConvolutionRoutines};
use crate::cpu::tiers::{Tier, per_lanes};
use crate::ops::functions::LINE;

/// The tokens in a batch. Their inputs and their sums take half of the smallest L1.
const BATCH: usize = 16;

pub(super) struct SimdConvolution(&'static ConvolutionRoutines);

impl SimdConvolution {
    pub(super) fn new(tier: Tier) -> Self {
        Self(per_lanes!(tier, ConvolutionRoutines))
    }
}

impl FamilyKernel<ConvolutionFamily> for SimdConvolution {
    fn run(&self, call: &mut ConvolutionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        let inputs = *call.inputs();
        // The weights, the state, the bias, and a batch's inputs and sums.
        let rows = inputs.width().saturating_add(BATCH).saturating_mul(2);
        call.for_each_part(CHANNELS, rows.saturating_mul(CHANNELS), scope, executor, &|part, scratch| {
            slide(self.0, &inputs, part, scratch.as_chunks_mut().0);
        })
    }

    fn accepts(&self, inputs: &Convolution<'_>) -> Result<(), Error> {
        inputs.require_rows()
    }
}

fn slide(
    routines: &ConvolutionRoutines,
    inputs: &Convolution<'_>,
    part: &mut Channels<'_>,
    scratch: &mut [ChannelRow],
) {
    let (tokens, past, count, source) = (inputs.output_shape()[1], inputs.width() - 1, part.count(), part.tokens());
    if count < CHANNELS {
        // The other lanes are computed too, and what the scratch held could be denormal.
        scratch.fill([0.0; _]);
    }
    let (weights, scratch) = scratch.split_at_mut(past + 1);
    let (window, scratch) = scratch.split_at_mut(past + BATCH);
    let (bias_row, sums) = scratch.split_first_mut().expect("the scratch was sized for it");
    let bias = part.bias().map(|bias| bias_row[..count].copy_from_slice(bias)).map(|()| &*bias_row);
    (routines.transpose)(part.weights(), count, 0, weights);
    (routines.transpose)(part.state(), count, 0, &mut window[..past]);

    let mut len = 0;
    for first in (0..tokens).step_by(BATCH) {
        window.copy_within(len..len + past, 0);
        len = BATCH.min(tokens - first);
        let (new, sums) = (&mut window[past..past + len], &mut sums[..len]);
        match source {
            ChannelTokens::ByChannel(rows) => (routines.transpose)(rows, count, first, new),
            ChannelTokens::ByToken(rows) => {
                (first..).zip(new).for_each(|(token, new)| new[..count].copy_from_slice(rows.row(token)))
            }
        }
        prefetch(source, count, first + BATCH..tokens.min(first + 2 * BATCH));
        (routines.sum_taps)(weights, window, bias, sums);
        if let Some(activation) = inputs.activation() {
            (routines.activate)(activation, sums.as_flattened_mut());
        }
        (first..).zip(&*sums).for_each(|(token, sums)| part.store(token, &sums[..count]));
    }
    if let Some(state) = part.new_state() {
        interleave(&window[len..len + past], state);
    }
}

/// A part's inputs lie in stretches too short for the hardware to foresee.
fn prefetch(source: ChannelTokens<'_>, count: usize, tokens: Range<usize>) {
    let fetch = |value: &f32| prefetch_line_far(std::ptr::from_ref(value).cast());
    match source {
        ChannelTokens::ByToken(rows) => tokens.flat_map(|token| rows.row(token).iter().step_by(LINE)).for_each(fetch),
        ChannelTokens::ByChannel(rows) if !tokens.is_empty() => {
            (0..count).for_each(|channel| fetch(&rows.row(channel)[tokens.end - 1]))
        }
        ChannelTokens::ByChannel(_) => {}
    }
}

/// Writes a row for each channel.
fn interleave(rows: &[ChannelRow], state: &mut [f32]) {
    // Nearly every model has a width of 4, and with a constant the compiler uses vectors.
    if let [a, b, c] = rows {
        return state
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(a.iter().zip(b).zip(c))
            .for_each(|(out, ((&a, &b), &c))| *out = [a, b, c]);
    }
    for (channel, out) in state.chunks_exact_mut(rows.len().max(1)).enumerate() {
        out.iter_mut().zip(rows).for_each(|(out, row)| *out = row[channel]);
    }
}
