//! One checked call of a convolution, and its cutting for threads, each of which takes some channels through all tokens.

use std::fmt;
use std::ops::Range;

use crate::error::Error;
use crate::key::operation::Operation;
use crate::ops::convolution::inputs::{Convolution, mismatch};
use crate::runtime::executor::{Executor, for_each_number};
use crate::runtime::scope::Scope;
use crate::tensor::floats::FloatRows;
use crate::tensor::output::TensorViewMut;
use crate::tensor::shared::SharedOutput;
use crate::tensor::state::State;
use crate::tensor::view::TensorView;

/// The inputs that make one more thread worth waking. Reading the weights and the state counts as a few tokens.
const GRAIN: usize = 1 << 14;
const TOKENS_TO_START: usize = 4;

/// A convolution with its state and its output.
#[derive(Debug)]
pub struct ConvolutionCall<'a> {
    pub(super) inputs: Convolution<'a>,
    pub(super) state: State<'a>,
    pub(super) output: TensorViewMut<'a>,
}

impl<'a> ConvolutionCall<'a> {
    /// Checks the state and the output against the inputs.
    ///
    /// # Errors
    ///
    /// [`Error::OperandShape`] or [`Error::InvalidOption`].
    pub fn new(inputs: Convolution<'a>, state: State<'a>, output: TensorViewMut<'a>) -> Result<Self, Error> {
        let shape @ [sequences, _, channels] = inputs.output_shape();
        if output.geometry.padded(3).shape() != shape {
            return Err(mismatch("output", output.shape(), format!("[sequences, tokens, channels] = {shape:?}")));
        }
        let names = "[sequences, channels, width − 1]";
        state.check(Operation::Convolution, &[sequences, channels, inputs.width() - 1], names, false)?;
        Ok(Self { inputs, state, output })
    }

    /// All that the kernel reads, but for the state.
    #[inline]
    pub fn inputs(&self) -> &Convolution<'a> {
        &self.inputs
    }

    /// Where the result goes.
    pub fn output(&self) -> &TensorViewMut<'a> {
        &self.output
    }

    /// Calls `work` exactly once for each `channels` channels of each sequence, with `scratch` values of its thread's
    /// own that start on a 64-byte boundary. It declines what [`Convolution::require_rows`] does.
    pub fn for_each_part(
        &mut self,
        channels: usize,
        scratch: usize,
        scope: &mut Scope,
        executor: &dyn Executor,
        work: &(dyn Fn(&mut Channels<'_>, &mut [f32]) + Sync),
    ) -> Result<(), Error> {
        self.inputs.require_rows()?;
        let ([sequences, tokens, all], channels) = (self.inputs.output_shape(), channels.max(1));
        let (parts, workers) =
            (all.div_ceil(channels), (sequences * all).saturating_mul(tokens + TOKENS_TO_START) / GRAIN);
        let (before, after) = (self.state.before, self.state.after.as_mut().map(SharedOutput::new));
        let by_channel = (!self.inputs.tokens.is_aligned_f32()).then(|| self.inputs.by_channel());
        let shared =
            &Shared { inputs: &self.inputs, by_channel, before, after, output: SharedOutput::new(&mut self.output) };
        for_each_number(sequences * parts, workers, scratch, scope, executor, &|number, scratch| {
            let first = number % parts * channels;
            let channels = first..all.min(first.saturating_add(channels));
            work(&mut Channels { shared, sequence: number / parts, channels }, scratch);
        })
    }
}

struct Shared<'a> {
    inputs: &'a Convolution<'a>,
    /// The inputs, if they lie so.
    by_channel: Option<TensorView<'a>>,
    before: Option<TensorView<'a>>,
    after: Option<SharedOutput<'a>>,
    output: SharedOutput<'a>,
}

/// The inputs of some channels, as they lie.
#[derive(Clone, Copy, Debug)]
pub enum ChannelTokens<'a> {
    /// A row for each token.
    ByToken(FloatRows<'a>),
    /// A row for each channel.
    ByChannel(FloatRows<'a>),
}

/// Some neighbouring channels of one sequence, with the sole right to write their state and their results.
pub struct Channels<'a> {
    shared: &'a Shared<'a>,
    sequence: usize,
    channels: Range<usize>,
}

impl<'a> Channels<'a> {
    /// The number of channels. There is at least one.
    #[inline]
    pub fn count(&self) -> usize {
        self.channels.len()
    }

    /// Their inputs.
    pub fn tokens(&self) -> ChannelTokens<'a> {
        if let Some(rows) = &self.shared.by_channel {
            return ChannelTokens::ByChannel(rows.floats_along(1, &[self.sequence, self.channels.start]));
        }
        let (values, stride) = self.shared.inputs.tokens.floats_along(1, &[self.sequence, 0]).parts();
        ChannelTokens::ByToken(FloatRows::new(
            values.get(self.channels.start..).unwrap_or_default(),
            stride,
            self.count(),
        ))
    }

    /// A row of weights for each channel.
    pub fn weights(&self) -> FloatRows<'a> {
        self.shared.inputs.weights.floats_along(0, &[self.channels.start])
    }

    /// A value for each channel, if there is a bias.
    pub fn bias(&self) -> Option<&'a [f32]> {
        Some(&self.shared.inputs.bias?[self.channels.clone()])
    }

    /// A row for each channel, of its inputs before the first token.
    pub fn state(&mut self) -> FloatRows<'_> {
        let len = self.shared.inputs.width() - 1;
        match &self.shared.before {
            Some(before) => before.padded(3).floats_along(1, &[self.sequence, self.channels.start]),
            None => FloatRows::new(self.new_state().expect("a state lies somewhere"), len, len),
        }
    }

    /// The place for such rows after the last token, with no gaps, unless they are thrown away.
    pub fn new_state(&mut self) -> Option<&mut [f32]> {
        // SAFETY: no other part has these channels, and the result borrows this one.
        Some(unsafe { self.shared.after.as_ref()?.rows_mut(&[self.sequence, self.channels.start], self.count()) })
    }

    /// Stores a token's results, one for each channel. Panics otherwise.
    #[inline]
    pub fn store(&mut self, token: usize, results: &[f32]) {
        assert_eq!(results.len(), self.count(), "a token's results are stored whole");
        // SAFETY: no other part has these channels of this sequence.
        unsafe { self.shared.output.store(&[self.sequence, token], self.channels.start, results) };
    }
}

impl fmt::Debug for Channels<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channels({:?} of sequence {})", self.channels, self.sequence)
    }
}
