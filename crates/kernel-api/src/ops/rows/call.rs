//! One checked call on rows, and the loop that all its kernels share:
//!
//! ```text
//! for each stretch of rows        claimed by a thread
//!   for each row                  read into scratch
//!     for each step               by the kernel's arithmetic
//!     store it, its sum, or the places of its largest values
//! ```

use crate::error::Error;
use crate::key::operation::Operation;
use crate::limits::MAX_RANK;
use crate::ops::rows::inputs::RowsInputs;
use crate::ops::rows::row::{Row, RowArithmetic};
use crate::ops::rows::step::{RowInput, RowStep};
use crate::ops::rows::top;
use crate::runtime::executor::{Executor, for_each_number};
use crate::runtime::scope::Scope;
use crate::tensor::output::TensorViewMut;
use crate::tensor::shared::SharedOutput;
use crate::tensor::view::TensorView;

/// The values, times their steps, that a thread claims at a time: a few microseconds of work.
const GRAIN: usize = 1 << 14;

/// Rows of scratch: the row itself, and two for operands that lie in an output, or for the keys of a sort.
const SCRATCH_ROWS: usize = 3;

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
        inputs.require(!inputs.reads_output || inputs.operation == Operation::MapRows, "output as an input", || {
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
        let Self { inputs, output, kept } = self;
        let (rows, len, written) = (inputs.geometry.rows(), inputs.geometry.row_len(), output.geometry.row_len());
        let together = GRAIN.div_ceil((len + Row::LINE).saturating_mul(1 + inputs.steps.len()));
        let (count, scratch) = (rows.div_ceil(together), len.next_multiple_of(Row::LINE).max(Row::LINE));
        let is_in_place = matches!(&inputs.rows, RowInput::View(view) if view.is_aligned_f32());
        let (output, kept) = (SharedOutput::new(output), kept.as_mut().map(SharedOutput::new));
        let worker = Worker { inputs, arithmetic, output, kept, written, is_in_place };
        // Waking a thread costs about as much as a stretch of rows.
        for_each_number(count, count / 2, scratch.saturating_mul(SCRATCH_ROWS), scope, executor, &|number, scratch| {
            for row in number * together..rows.min((number + 1) * together) {
                // SAFETY: each number comes once, and their rows are apart.
                unsafe { worker.compute(row, scratch) };
            }
        })
    }
}

struct Worker<'a> {
    inputs: &'a RowsInputs<'a>,
    arithmetic: &'a dyn RowArithmetic,
    output: SharedOutput<'a>,
    kept: Option<SharedOutput<'a>>,
    /// The length of a row of the output.
    written: usize,
    /// Whether the rows are a view that needs no decoding.
    is_in_place: bool,
}

impl Worker<'_> {
    /// # Safety
    ///
    /// Nothing else may use this row of the outputs meanwhile.
    unsafe fn compute(&self, number: usize, scratch: &mut [f32]) {
        let (&len, leading) = self.inputs.shape().split_last().expect("a shape has an axis");
        let index = &index_of(number, leading)[..leading.len()];
        let (padded, spare) = scratch.split_at_mut(scratch.len() / SCRATCH_ROWS);
        if len == 0 {
            // SAFETY: the caller's promise. Only a sum has an entry for an empty row.
            return unsafe { self.output.store(index, 0, &[0.0]) };
        }
        let row = &mut Row { padded, len };
        match &self.inputs.rows {
            RowInput::View(view) if self.is_in_place => row.values().copy_from_slice(view.floats_at(index)),
            RowInput::View(view) => view.decode_each(std::iter::once(number), row.values()).expect("the lengths agree"),
            // SAFETY: the caller's promise.
            output => unsafe { self.shared(output).load(index, row.values()) },
        }
        for step in self.inputs.steps {
            if let RowStep::Keep = step {
                // SAFETY: the caller's promise.
                unsafe { self.shared(&RowInput::Kept).store(index, 0, row.values()) };
                continue;
            }
            let mut spare = &mut *spare;
            let step = step.map(|operand| match operand {
                RowInput::View(view) => view.floats_at(index),
                output => {
                    let copy = spare.split_off_mut(..len).expect("a step has two operands at most");
                    // SAFETY: the caller's promise.
                    unsafe { self.shared(output).load(index, copy) };
                    &*copy
                }
            });
            self.arithmetic.apply(step, row);
        }
        let result = self.end(row, spare);
        // SAFETY: the caller's promise.
        unsafe { self.output.store(index, 0, result) };
    }

    /// What the output gets of a row that has been through its steps.
    fn end<'r>(&self, row: &'r mut Row<'_>, spare: &'r mut [f32]) -> &'r [f32] {
        match self.inputs.operation {
            Operation::SumRows => {
                spare[0] = self.arithmetic.sum(row);
                &spare[..1]
            }
            Operation::TopRows => {
                let keys = top::keys(row.values(), bytemuck::cast_slice_mut(spare));
                let places = &mut row.values()[..self.written];
                top::largest(keys, bytemuck::cast_slice_mut(places));
                places
            }
            _ => row.values(),
        }
    }

    fn shared(&self, output: &RowInput<'_>) -> &SharedOutput<'_> {
        match output {
            RowInput::Kept => self.kept.as_ref().expect("the call was checked"),
            _ => &self.output,
        }
    }
}

/// The index of a row along each of the leading axes.
#[inline]
fn index_of(mut row: usize, leading: &[usize]) -> [usize; MAX_RANK] {
    let mut index = [0; MAX_RANK];
    for (axis, &len) in leading.iter().enumerate().rev() {
        if row < len {
            index[axis] = row;
            break;
        }
        (row, index[axis]) = (row / len, row % len);
    }
    index
}
