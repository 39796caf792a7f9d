//! Operations on rows as a family.

use crate::error::Error;
use crate::key::descriptor::KernelDescriptor;
use crate::key::operation::Operation;
use crate::key::signature::Signature;
use crate::ops::family::Family;
use crate::ops::rows::call::RowsCall;
use crate::ops::rows::inputs::RowsInputs;
use crate::ops::rows::step::RowInput;
use crate::tensor::geometry::check_copy;
use crate::tensor::view::TensorView;

/// [`Operation::MapRows`], [`Operation::SumRows`] and [`Operation::TopRows`].
#[derive(Clone, Copy, Debug)]
pub struct RowsFamily;

impl RowsFamily {
    /// The kernels of a provider that has all three.
    pub const fn descriptors(source: &'static str) -> [KernelDescriptor; 3] {
        KernelDescriptor::on_floats(Self::OPERATIONS, source)
    }
}

impl Family for RowsFamily {
    const OPERATIONS: &'static [Operation] = &[Operation::MapRows, Operation::SumRows, Operation::TopRows];
    type Inputs<'a> = RowsInputs<'a>;
    type Call<'a> = RowsCall<'a>;

    #[inline]
    fn inputs<'a>(call: &Self::Call<'a>) -> Self::Inputs<'a> {
        call.inputs
    }

    #[inline]
    fn signature(inputs: &RowsInputs<'_>) -> Signature {
        inputs.signature()
    }

    fn copyable<'a>(inputs: &Self::Inputs<'a>, _: usize) -> Option<TensorView<'a>> {
        if let RowInput::View(view) = inputs.rows { Some(view) } else { None }
    }

    fn with_copy<'a>(inputs: &'a Self::Inputs<'_>, _: usize, copy: TensorView<'a>) -> Result<Self::Inputs<'a>, Error> {
        check_copy(inputs.shape(), copy.shape()).map(|()| RowsInputs { rows: copy.into(), ..*inputs })
    }

    fn with_inputs(
        call: &mut Self::Call<'_>,
        inputs: &Self::Inputs<'_>,
        work: impl FnOnce(&mut Self::Call<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        work(&mut RowsCall::new(*inputs, (&mut call.output).into(), call.kept.as_mut().map(Into::into))?)
    }
}
