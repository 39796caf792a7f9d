//! Recurrences as a family.

use crate::error::Error;
use crate::key::descriptor::KernelDescriptor;
use crate::key::operation::Operation;
use crate::key::signature::Signature;
use crate::ops::family::Family;
use crate::ops::recurrence::call::RecurrenceCall;
use crate::ops::recurrence::inputs::Recurrence;
use crate::tensor::geometry::check_copy;
use crate::tensor::view::TensorView;

/// [`Operation::DeltaRule`] and [`Operation::SelectiveScan`].
#[derive(Clone, Copy, Debug)]
pub struct RecurrenceFamily;

impl RecurrenceFamily {
    /// The kernels of a provider that has both.
    pub const fn descriptors(source: &'static str) -> [KernelDescriptor; 2] {
        KernelDescriptor::on_floats(Self::OPERATIONS, source)
    }
}

impl Family for RecurrenceFamily {
    const OPERATIONS: &'static [Operation] = &[Operation::DeltaRule, Operation::SelectiveScan];
    type Inputs<'a> = Recurrence<'a>;
    type Call<'a> = RecurrenceCall<'a>;

    fn inputs<'a>(call: &Self::Call<'a>) -> Self::Inputs<'a> {
        call.inputs
    }

    fn signature(inputs: &Recurrence<'_>) -> Signature {
        inputs.signature()
    }

    fn copyable<'a>(inputs: &Self::Inputs<'a>, place: usize) -> Option<TensorView<'a>> {
        inputs.operands.get(place).copied()
    }

    fn with_copy<'a>(
        inputs: &'a Self::Inputs<'_>,
        place: usize,
        copy: TensorView<'a>,
    ) -> Result<Self::Inputs<'a>, Error> {
        let mut inputs = *inputs;
        check_copy(inputs.operands[place].shape(), copy.shape())?;
        inputs.operands[place] = copy;
        Ok(inputs)
    }

    fn with_inputs(
        call: &mut Self::Call<'_>,
        inputs: &Self::Inputs<'_>,
        work: impl FnOnce(&mut Self::Call<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        work(&mut RecurrenceCall::new(*inputs, call.state.reborrow(), (&mut call.output).into())?)
    }
}
