//! The causal convolution, as the manual's guarantees write it.

use std::sync::Arc;

use kernel_api::{
    Activation, ChannelTokens, Channels, Convolution, ConvolutionCall, ConvolutionFamily, Error, Executor,
    FamilyKernel, Offer, Scope, Serving,
};

use crate::functions::activate;
use crate::fused::{Fma, madd, with_fma};
use crate::request::Request;

const SOURCE: &str = "crates/kernel-scalar/src/ops/convolution.rs";

/// The channels whose results are stored at a time.
const CHANNELS: usize = 64;

pub(super) const OFFER: Offer<Request> =
    Offer::new(&ConvolutionFamily::descriptors(SOURCE), |_, request| Arc::new(Serving::new(Sliding(request.fma()))));

struct Sliding(Option<Fma>);

impl FamilyKernel<ConvolutionFamily> for Sliding {
    fn run(&self, call: &mut ConvolutionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        let inputs = call.inputs();
        let (tokens, width, activation) = (inputs.output_shape()[1], inputs.width(), inputs.activation());
        call.for_each_part(CHANNELS, width.saturating_mul(CHANNELS), scope, executor, &|part, windows| {
            let windows = &mut windows[..part.count() * width];
            with_fma!(self.0, slide(part, tokens, activation, windows));
        })
    }

    fn accepts(&self, inputs: &Convolution<'_>) -> Result<(), Error> {
        inputs.require_rows()
    }
}

/// `windows` has room for each channel's last inputs.
#[inline(always)]
fn slide<const FUSED: bool>(
    part: &mut Channels<'_>,
    tokens: usize,
    activation: Option<Activation>,
    windows: &mut [f32],
) {
    let (inputs, weights, bias, width) = (part.tokens(), part.weights(), part.bias(), part.weights().row_len());
    let state = part.state();
    windows.chunks_mut(width).enumerate().for_each(|(channel, window)| window[1..].copy_from_slice(state.row(channel)));
    for token in 0..tokens {
        let results = &mut [0.0; CHANNELS][..part.count()];
        for (channel, (window, sum)) in windows.chunks_mut(width).zip(&mut *results).enumerate() {
            window.copy_within(1.., 0);
            window[width - 1] = match inputs {
                ChannelTokens::ByToken(rows) => rows.row(token)[channel],
                ChannelTokens::ByChannel(rows) => rows.row(channel)[token],
            };
            for (&input, &weight) in window.iter().zip(weights.row(channel)) {
                *sum = madd::<FUSED>(input, weight, *sum);
            }
            *sum = bias.map_or(*sum, |bias| *sum + bias[channel]);
        }
        if let Some(activation) = activation {
            activate::<FUSED>(activation, results);
        }
        part.store(token, results);
    }
    if let Some(state) = part.new_state() {
        state
            .chunks_mut(width.max(2) - 1)
            .zip(windows.chunks(width))
            .for_each(|(row, window)| row.copy_from_slice(&window[1..]));
    }
}
