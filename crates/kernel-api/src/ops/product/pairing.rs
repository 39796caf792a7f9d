//! Which matrix of weights meets each row of activations. That is all that the three products differ in.

use crate::key::operation::Operation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    Plain,
    Batched,
    Indexed,
}

impl Pairing {
    pub(crate) const OPERATIONS: &'static [Operation] =
        &[Self::Plain.operation(), Self::Batched.operation(), Self::Indexed.operation()];

    /// `None` if the operation is no product.
    pub(crate) fn of(operation: Operation) -> Option<Self> {
        [Self::Plain, Self::Batched, Self::Indexed].into_iter().find(|pairing| pairing.operation() == operation)
    }

    #[inline]
    pub(crate) const fn operation(self) -> Operation {
        match self {
            Self::Plain => Operation::Matmul,
            Self::Batched => Operation::BatchedMatmul,
            Self::Indexed => Operation::IndexedMatmul,
        }
    }

    /// The matrix of weights with shape `w` that serves one row of activations, whose shape `x` is as kernels see it.
    #[inline]
    pub(crate) fn matrix(self, x: &[usize], w: &[usize], ids: &[u32], row: usize) -> usize {
        match self {
            Self::Plain => 0,
            Self::Batched => batch_matrix(x, w, row),
            Self::Indexed => ids[row] as usize,
        }
    }
}

fn batch_matrix(x: &[usize], w: &[usize], row: usize) -> usize {
    let mut batch = row / x[x.len() - 2];
    let (mut matrix, mut step) = (0, 1);
    for (&len, &matrices) in x.iter().rev().zip(w.iter().rev()).skip(2) {
        matrix += batch % len / (len / matrices) * step;
        (batch, step) = (batch / len, step * matrices);
    }
    matrix
}
