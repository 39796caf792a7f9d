//! What a kernel for rows implements.

use crate::ops::rows::step::RowStep;

/// The arithmetic of the steps, which [`RowsCall::run`](crate::RowsCall::run) applies to each row.
pub trait RowArithmetic: Sync {
    /// Applies a step that has been checked. It is never [`RowStep::Keep`].
    fn apply(&self, step: RowStep<&[f32]>, row: &mut Row<'_>);

    /// The row's sum.
    fn sum(&self, row: &mut Row<'_>) -> f32;
}

/// One row that is not empty, in memory that starts on a 64-byte boundary. If no step of the call looks beyond one
/// value, it may be a piece of a row, and the operands are then cut alike.
#[derive(Debug)]
pub struct Row<'a> {
    pub(super) padded: &'a mut [f32],
    pub(super) len: usize,
}

impl Row<'_> {
    /// The memory is a multiple of this many values, and a sum has this many partial sums.
    pub const LINE: usize = 16;

    /// The values after which the partial sums are added to their totals, which keeps a long row's error small.
    pub const STRETCH: usize = 1024;

    /// The row's values.
    #[inline]
    pub fn values(&mut self) -> &mut [f32] {
        &mut self.padded[..self.len]
    }

    /// The values, and then `filler` up to a whole [line](Self::LINE).
    #[inline]
    pub fn padded_with(&mut self, filler: f32) -> &mut [f32] {
        self.padded[self.len..].fill(filler);
        self.padded
    }
}
