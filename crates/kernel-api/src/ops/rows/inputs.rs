//! Rows with their steps, checked against each other.

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operand::OperandKey;
use crate::key::operation::Operation;
use crate::key::signature::Signature;
use crate::ops::rows::step::{RowInput, RowStep};
use crate::tensor::geometry::Geometry;

/// All that a kernel for rows reads.
#[derive(Clone, Copy, Debug)]
pub struct RowsInputs<'a> {
    pub(super) operation: Operation,
    pub(super) rows: RowInput<'a>,
    pub(super) steps: &'a [RowStep<RowInput<'a>>],
    /// For its shape alone.
    pub(super) geometry: Geometry,
    pub(super) step_reads_output: bool,
    /// By the rows or by a step.
    pub(super) uses_kept: bool,
}

impl<'a> RowsInputs<'a> {
    /// Checks the steps of one of the [family's](crate::RowsFamily) operations against rows of this shape.
    ///
    /// # Errors
    ///
    /// [`Error::OperandShape`] or [`Error::InvalidOption`].
    pub fn new(
        operation: Operation,
        rows: RowInput<'a>,
        shape: &[usize],
        steps: &'a [RowStep<RowInput<'a>>],
    ) -> Result<Self, Error> {
        let geometry = Geometry::packed(Format::F32, shape)?;
        let uses_kept = matches!(rows, RowInput::Kept);
        let mut inputs = Self { operation, rows, steps, geometry, step_reads_output: false, uses_kept };
        if let RowInput::View(view) = &rows {
            view.refuse_scale("rows")?;
            if view.shape() != shape {
                return Err(inputs.mismatch("rows", view.shape(), format!("{shape:?}")));
            }
        }
        steps.iter().try_for_each(|step| inputs.check(step))?;
        Ok(inputs)
    }

    /// The operation and the rows' key.
    #[inline]
    pub fn signature(&self) -> Signature {
        let key = if let RowInput::View(view) = &self.rows { view.key() } else { OperandKey::F32 };
        Signature::new(self.operation, key, key)
    }

    /// The shape of the rows.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.geometry.shape()
    }

    /// The number of steps.
    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    fn check(&mut self, step: &RowStep<RowInput<'_>>) -> Result<(), Error> {
        let len = self.geometry.row_len();
        let whole = |each| each == len || each == 1;
        match step {
            RowStep::Add(a) | RowStep::Multiply(a) => self.check_operand("operand", a, whole, "the rows' length or 1"),
            RowStep::AddProduct(a, b) => [a, b]
                .into_iter()
                .try_for_each(|each| self.check_operand("operand", each, whole, "the rows' length or 1")),
            RowStep::ClampedSwiglu { up, limit, .. } => {
                self.require(*limit >= 0.0, "limit", || format!("it must be 0 or more, not {limit}"))?;
                self.check_operand("gated values", up, whole, "the rows' length or 1")
            }
            RowStep::RmsNorm(epsilon) | RowStep::LayerNorm(epsilon) | RowStep::L2Norm(epsilon) => {
                let is_valid = (0.0..=f32::MAX).contains(epsilon);
                self.require(is_valid, "epsilon", || format!("it must be finite and 0 or more, not {epsilon}"))
            }
            RowStep::Softmax(Some(sink)) => self.check_operand("sink", sink, |each| each == 1, "1"),
            RowStep::Rotate { turns, first, .. } => {
                let fits = |each: usize| each.is_multiple_of(4) && (each / 2).saturating_add(*first) <= len;
                self.check_operand("turns", turns, fits, "4 entries for each pair that the rows hold from `first` on")
            }
            RowStep::Keep => {
                self.uses_kept = true;
                Ok(())
            }
            RowStep::Scale { .. } | RowStep::Activate(_) | RowStep::Softmax(None) => Ok(()),
        }
    }

    fn check_operand(
        &mut self,
        name: &'static str,
        operand: &RowInput<'_>,
        takes_length: impl Fn(usize) -> bool,
        lengths: &str,
    ) -> Result<(), Error> {
        self.step_reads_output |= matches!(operand, RowInput::Output);
        self.uses_kept |= matches!(operand, RowInput::Kept);
        let shape = match operand {
            RowInput::View(view) => view.require_floats(self.operation, name).map(|()| view.shape())?,
            RowInput::Output | RowInput::Kept => self.shape(),
        };
        let ours = self.shape().iter().rev().chain(std::iter::repeat(&1));
        let repeats = shape.iter().rev().zip(ours).skip(1).all(|(&len, &ours)| len == ours || len == 1);
        if repeats && takes_length(shape[shape.len() - 1]) {
            return Ok(());
        }
        let expected = format!("leading axes of 1 or as in the rows' {:?}, and a last one of {lengths}", self.shape());
        Err(self.mismatch(name, shape, expected))
    }

    pub(super) fn require(
        &self,
        condition: bool,
        option: &'static str,
        reason: impl FnOnce() -> String,
    ) -> Result<(), Error> {
        if condition {
            Ok(())
        } else {
            Err(Error::InvalidOption { operation: self.operation, option, reason: reason() })
        }
    }

    pub(super) fn mismatch(&self, operand: &'static str, actual: &[usize], expected: String) -> Error {
        Error::OperandShape { operation: self.operation, operand, actual: actual.to_vec(), expected }
    }
}
