//! The convolution: its call and its plan.

use kernel_api::{Convolution, ConvolutionCall, ConvolutionFamily, Error, Format, Scope, State, TensorViewMut};

use crate::dispatcher::Dispatcher;
use crate::plan::Plan;
use crate::search::Dispatched;
use crate::trace::{self, Extent};

impl Dispatcher {
    /// Runs a short causal convolution over some tokens. An error leaves the state and the output untouched.
    pub fn convolve<'y>(
        &self,
        convolution: &Convolution<'_>,
        state: State<'_>,
        output: impl Into<TensorViewMut<'y>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.run_convolution(&mut ConvolutionCall::new(*convolution, state, output.into())?, scope)
    }

    /// As [`plan`](Self::plan), for a call of [`convolve`](Self::convolve).
    pub fn plan_convolution(&self, convolution: &Convolution<'_>) -> Plan {
        self.plan_for::<ConvolutionFamily>(convolution.signature(), Ok(*convolution))
    }

    /// Not generic, so that the search is compiled once.
    fn run_convolution(&self, call: &mut ConvolutionCall<'_>, scope: &mut Scope) -> Result<(), Error> {
        self.call::<ConvolutionFamily>(call, scope).inspect(|()| trace::output_converted(call.output()))
    }
}

impl Dispatched for ConvolutionFamily {
    fn extent(call: &ConvolutionCall<'_>) -> Extent {
        let ([sequences, tokens, channels], width) = (call.inputs().output_shape(), call.inputs().width());
        let bytes = trace::stored_bytes(Format::F32, &[sequences, channels, width - 1]);
        Extent::new(&[sequences, tokens, channels, width], bytes)
    }
}
