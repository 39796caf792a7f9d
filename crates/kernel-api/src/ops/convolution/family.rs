//! The convolution as a family.

use kernel_formats::Format;

use crate::error::Error;
use crate::key::descriptor::{KernelDescriptor, Promise, Variant};
use crate::key::operand::Layout;
use crate::key::operation::Operation;
use crate::key::precision::Precision;
use crate::key::signature::Signature;
use crate::ops::convolution::call::ConvolutionCall;
use crate::ops::convolution::inputs::Convolution;
use crate::ops::family::Family;
use crate::tensor::geometry::check_copy;
use crate::tensor::view::TensorView;

/// [`Operation::Convolution`]. Its key names the inputs, which are strided if each channel's tokens lie side by side.
#[derive(Clone, Copy, Debug)]
pub struct ConvolutionFamily;

impl ConvolutionFamily {
    /// The kernel of a provider that reads both layouts.
    pub const fn descriptors(source: &'static str) -> [KernelDescriptor; 1] {
        const VARIANTS: &[Variant] =
            &[Variant::new(Layout::Contiguous, Precision::Exact), Variant::new(Layout::Strided, Precision::Exact)];
        [KernelDescriptor::new(Operation::Convolution, Format::F32, VARIANTS, source).with_promises(Promise::STANDARD)]
    }
}

impl Family for ConvolutionFamily {
    const OPERATIONS: &'static [Operation] = &[Operation::Convolution];
    type Inputs<'a> = Convolution<'a>;
    type Call<'a> = ConvolutionCall<'a>;

    fn inputs<'a>(call: &Self::Call<'a>) -> Self::Inputs<'a> {
        call.inputs
    }

    fn signature(inputs: &Convolution<'_>) -> Signature {
        inputs.signature()
    }

    fn copyable<'a>(inputs: &Self::Inputs<'a>, _: usize) -> Option<TensorView<'a>> {
        Some(inputs.tokens)
    }

    fn with_copy<'a>(inputs: &'a Self::Inputs<'_>, _: usize, copy: TensorView<'a>) -> Result<Self::Inputs<'a>, Error> {
        check_copy(inputs.tokens.shape(), copy.shape()).map(|()| Convolution { tokens: copy, ..*inputs })
    }

    fn with_inputs(
        call: &mut Self::Call<'_>,
        inputs: &Self::Inputs<'_>,
        work: impl FnOnce(&mut Self::Call<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        work(&mut ConvolutionCall::new(*inputs, call.state.reborrow(), (&mut call.output).into())?)
    }
}
