//! One checked call on rows.

use crate::error::Error;
use crate::key::operation::Operation;
use crate::limits::MAX_RANK;
use crate::ops::rows::inputs::RowsInputs;
use crate::ops::rows::row::RowArithmetic;
use crate::ops::rows::step::{RowInput, RowStep};
use crate::ops::rows::worker::Worker;
use crate::runtime::executor::Executor;
use crate::runtime::scope::Scope;
use crate::tensor::output::TensorViewMut;
use crate::tensor::view::TensorView;

type Steps<'a> = &'a [RowStep<RowInput<'a>>];

/// Rows and their steps, with the outputs that suit them.
#[derive(Debug)]
pub struct RowsCall<'a> {
    pub(super) inputs: RowsInputs<'a>,
    /// The places of [`Operation::TopRows`] go into it as they are, bit for bit.
    pub(super) output: TensorViewMut<'a>,
    pub(super) kept: Option<TensorViewMut<'a>>,
}

impl<'a> RowsCall<'a> {
    /// Each row after its steps goes to `output`, and each [`RowStep::Keep`] to `kept`. Both have the rows' shape.
    pub fn map(
        rows: RowInput<'a>,
        steps: Steps<'a>,
        output: TensorViewMut<'a>,
        kept: Option<TensorViewMut<'a>>,
    ) -> Result<Self, Error> {
        let shape = if let RowInput::View(view) = &rows { view.shape() } else { output.shape() };
        Self::new(RowsInputs::new(Operation::MapRows, rows, shape, steps)?, output, kept)
    }

    /// Each row's sum after its steps goes to `output`, which has the rows' shape but for a last axis of 1.
    pub fn sum(rows: TensorView<'a>, steps: Steps<'a>, output: TensorViewMut<'a>) -> Result<Self, Error> {
        Self::new(RowsInputs::new(Operation::SumRows, rows.into(), rows.shape(), steps)?, output, None)
    }

    /// The places of each row's `count` largest values after its steps go to `places`, row after row.
    pub fn top(rows: TensorView<'a>, steps: Steps<'a>, count: usize, places: &'a mut [u32]) -> Result<Self, Error> {
        let inputs = RowsInputs::new(Operation::TopRows, rows.into(), rows.shape(), steps)?;
        let (len, rank, mut shape) = (inputs.geometry.row_len(), rows.shape().len(), [0; MAX_RANK]);
        let has_enough = count <= len && u32::try_from(len).is_ok();
        inputs
            .require(has_enough, "count", || format!("rows of {len} values do not have {count} places of 32 bits"))?;
        shape[..rank].copy_from_slice(rows.shape());
        shape[rank - 1] = count;
        if places.len() != inputs.geometry.rows() * count {
            return Err(inputs.mismatch(
                "places",
                &[places.len()],
                format!("one for each entry of {:?}", &shape[..rank]),
            ));
        }
        Self::new(inputs, TensorViewMut::from_slice::<f32>(bytemuck::cast_slice_mut(places), &shape[..rank])?, None)
    }

    pub(super) fn new(
        inputs: RowsInputs<'a>,
        output: TensorViewMut<'a>,
        kept: Option<TensorViewMut<'a>>,
    ) -> Result<Self, Error> {
        let (&len, leading) = inputs.shape().split_last().expect("a shape has an axis");
        let (&written, rows) = output.shape().split_last().expect("a shape has an axis");
        let expected = match inputs.operation {
            Operation::SumRows => 1,
            Operation::TopRows => written.min(len),
            _ => len,
        };
        if (rows, written) != (leading, expected) {
            return Err(inputs.mismatch("output", output.shape(), format!("{:?}", [leading, &[expected]].concat())));
        }
        if let Some(kept) = kept.as_ref().filter(|kept| kept.shape() != inputs.shape()) {
            return Err(inputs.mismatch("kept rows", kept.shape(), format!("{:?}", inputs.shape())));
        }
        inputs.require(inputs.uses_kept == kept.is_some(), "kept rows", || {
            "the call needs a second output exactly if a step keeps or reads it".to_owned()
        })?;
        let reads_output = inputs.step_reads_output || matches!(inputs.rows, RowInput::Output);
        inputs.require(!reads_output || inputs.operation == Operation::MapRows, "output as an input", || {
            "its rows are not as long as the input's".to_owned()
        })?;
        Ok(Self { inputs, output, kept })
    }

    /// All that the kernel reads.
    #[inline]
    pub fn inputs(&self) -> &RowsInputs<'a> {
        &self.inputs
    }

    /// Where the results go, and then any kept rows.
    pub fn outputs(&self) -> impl Iterator<Item = &TensorViewMut<'a>> {
        std::iter::once(&self.output).chain(&self.kept)
    }

    /// Computes the call with a kernel's arithmetic. It reads rows in any format and layout.
    pub fn run(
        &mut self,
        arithmetic: &dyn RowArithmetic,
        scope: &mut Scope,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        if self.output.geometry.is_empty() {
            return Ok(());
        }
        Worker::new(&self.inputs, arithmetic, &mut self.output, self.kept.as_mut()).run(scope, executor)
    }
}
