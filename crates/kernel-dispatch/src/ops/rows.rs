//! Operations on rows: their calls and their plan.

use kernel_api::{
    Error, Format, Operation, RowInput, RowStep, RowsCall, RowsFamily, RowsInputs, Scope, Signature, TensorView,
    TensorViewMut,
};

use crate::dispatcher::Dispatcher;
use crate::plan::Plan;
use crate::search::Dispatched;
use crate::trace::{self, Extent};

impl Dispatcher {
    /// Takes each row through the steps, and stores it in `output`, which has the rows' shape.
    ///
    /// ```
    /// use kernel_dispatch::{Activation, Dispatcher, RowInput, RowStep, Scope};
    ///
    /// let (dispatcher, mut scope) = (Dispatcher::new(), Scope::new());
    /// let (x, gains, mut y) = ([3.0f32, -3.0], [2.0f32, 5.0], [0.0; 2]);
    /// dispatcher.map_rows(&x, &[RowStep::RmsNorm(0.0), RowStep::Multiply((&gains).into())], &mut y, &mut scope)?;
    /// assert_eq!(y, [2.0, -5.0]);
    ///
    /// // In place.
    /// dispatcher.map_rows(RowInput::Output, &[RowStep::Activate(Activation::Relu)], &mut y, &mut scope)?;
    /// assert_eq!(y, [2.0, 0.0]);
    /// # Ok::<(), kernel_dispatch::Error>(())
    /// ```
    pub fn map_rows<'x, 'y>(
        &self,
        rows: impl Into<RowInput<'x>>,
        steps: &[RowStep<RowInput<'_>>],
        output: impl Into<TensorViewMut<'y>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.on_rows(&mut RowsCall::map(rows.into(), steps, output.into(), None)?, scope)
    }

    /// As [`map_rows`](Self::map_rows), with a second output for [`RowStep::Keep`].
    pub fn map_rows_keeping<'x, 'y, 'k>(
        &self,
        rows: impl Into<RowInput<'x>>,
        steps: &[RowStep<RowInput<'_>>],
        output: impl Into<TensorViewMut<'y>>,
        kept: impl Into<TensorViewMut<'k>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.on_rows(&mut RowsCall::map(rows.into(), steps, output.into(), Some(kept.into()))?, scope)
    }

    /// Takes each row through the steps, and stores its sum. `output` has the rows' shape, but for a last axis of 1.
    pub fn sum_rows<'x, 'y>(
        &self,
        rows: impl Into<TensorView<'x>>,
        steps: &[RowStep<RowInput<'_>>],
        output: impl Into<TensorViewMut<'y>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.on_rows(&mut RowsCall::sum(rows.into(), steps, output.into())?, scope)
    }

    /// Takes each row through the steps, and writes the places of its `count` largest values, as for choosing experts.
    /// The largest comes first, equal values come in order of place, and NaN comes last.
    pub fn top_rows<'x>(
        &self,
        rows: impl Into<TensorView<'x>>,
        steps: &[RowStep<RowInput<'_>>],
        count: usize,
        places: &mut [u32],
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.on_rows(&mut RowsCall::top(rows.into(), steps, count, places)?, scope)
    }

    /// As [`plan`](Self::plan), for a call of [`map_rows`](Self::map_rows).
    pub fn plan_rows<'x>(&self, rows: impl Into<TensorView<'x>>, steps: &[RowStep<RowInput<'_>>]) -> Plan {
        let (rows, operation) = (rows.into(), Operation::MapRows);
        let inputs = RowsInputs::new(operation, rows.into(), rows.shape(), steps);
        self.plan_for::<RowsFamily>(Signature::new(operation, rows.key(), rows.key()), inputs)
    }

    /// Not generic, so that the search is compiled once.
    fn on_rows(&self, call: &mut RowsCall<'_>, scope: &mut Scope) -> Result<(), Error> {
        self.call::<RowsFamily>(call, scope).inspect(|()| call.outputs().for_each(trace::output_converted))
    }
}

impl Dispatched for RowsFamily {
    fn extent(call: &RowsCall<'_>) -> Extent {
        let (inputs, (len, leading)) =
            (call.inputs(), call.inputs().shape().split_last().expect("a shape has an axis"));
        Extent::new(
            &[leading.iter().product(), *len, inputs.step_count()],
            trace::stored_bytes(Format::F32, inputs.shape()),
        )
    }
}
