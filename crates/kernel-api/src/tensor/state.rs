//! What a recurrence remembers from one call to the next.

use crate::error::Error;
use crate::key::operation::Operation;
use crate::tensor::geometry::Geometry;
use crate::tensor::output::TensorViewMut;
use crate::tensor::view::TensorView;

/// The state of a [`Recurrence`](crate::Recurrence) or a [`Convolution`](crate::Convolution), in f32: where a call finds
/// it, and where it leaves it. A sequence starts from zeros. Leading axes of length 1 may be left out.
#[derive(Debug)]
pub struct State<'a> {
    /// `None` if it lies in `after`.
    pub(crate) before: Option<TensorView<'a>>,
    pub(crate) after: Option<TensorViewMut<'a>>,
}

impl<'a> State<'a> {
    /// A state that the call updates where it lies. The rows of each of its matrices must have no gaps between them.
    pub fn in_place(state: impl Into<TensorViewMut<'a>>) -> Self {
        Self { before: None, after: Some(state.into()) }
    }

    /// A state that the call reads, and another place, as for [`in_place`](Self::in_place), for the new one.
    pub fn apart(before: impl Into<TensorView<'a>>, after: impl Into<TensorViewMut<'a>>) -> Self {
        Self { before: Some(before.into()), after: Some(after.into()) }
    }

    /// A state that the call reads. The new one is thrown away.
    pub fn read_only(before: impl Into<TensorView<'a>>) -> Self {
        Self { before: Some(before.into()), after: None }
    }

    pub(crate) fn reborrow(&mut self) -> State<'_> {
        State { before: self.before, after: self.after.as_mut().map(Into::into) }
    }

    /// Checks the state against a shape whose axes have these `names`, and gives the number of its snapshots. Only if
    /// it `has_snapshots` may the new state have one more leading axis.
    pub(crate) fn check(
        &self,
        operation: Operation,
        shape: &[usize],
        names: &str,
        has_snapshots: bool,
    ) -> Result<usize, Error> {
        let mismatch = |operand, actual: &[usize]| {
            let expected = format!("{names} = {shape:?}");
            Err(Error::OperandShape { operation, operand, actual: actual.to_vec(), expected })
        };
        if let Some(before) = &self.before {
            before.require_floats(operation, "state")?;
            if before.geometry.padded(shape.len()).shape() != shape {
                return mismatch("state", before.shape());
            }
        }
        let Some(after) = &self.after else { return Ok(0) };
        let padded = after.geometry.padded(shape.len() + 1);
        let snapshots = padded.shape()[0];
        if padded.shape()[1..] != *shape || !(snapshots == 1 || (has_snapshots && snapshots > 1)) {
            return mismatch(if self.before.is_some() { "new state" } else { "state" }, after.shape());
        }
        let reason = if !after.sink.finish().is_plain() {
            "it must be f32, with no bias, and must not accumulate"
        } else if has_gaps(&padded) {
            "the rows of each of its matrices must have no gaps between them"
        } else {
            return Ok(snapshots);
        };
        Err(Error::InvalidOption { operation, option: "state", reason: reason.to_owned() })
    }
}

fn has_gaps(geometry: &Geometry) -> bool {
    let rows = geometry.shape().len() - 2;
    !geometry.is_empty()
        && geometry.shape()[rows] > 1
        && geometry.strides()[rows] != geometry.row_len() * size_of::<f32>()
}
