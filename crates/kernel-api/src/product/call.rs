//! One checked call, as a kernel receives it.

use crate::error::Error;
use crate::key::kernel_key::Operation;
use crate::limits::{MAX_PROJECTIONS, MAX_RANK};
use crate::tensor::geometry::check_index;
use crate::tensor::output::TensorViewMut;
use crate::tensor::scale::Scale;
use crate::tensor::view::TensorView;
use crate::tensor::weights::WeightsRef;

/// Weights, and the output that their product goes to.
#[derive(Debug)]
pub struct Projection<'v> {
    /// The stored values, which are all that a kernel sees. Their sums are scaled as they are stored.
    pub(crate) weights: WeightsRef<'v>,
    pub(crate) scale: Scale<'v>,
    pub(crate) output: TensorViewMut<'v>,
}

impl<'v> Projection<'v> {
    /// Pairs weights with an output. Their shapes are checked by the call that they join.
    #[inline]
    pub fn new(weights: impl Into<WeightsRef<'v>>, output: impl Into<TensorViewMut<'v>>) -> Self {
        let (weights, scale) = weights.into().split_scale();
        Self { weights, scale, output: output.into() }
    }

    /// The same scale and output, with `weights` as the stored values.
    #[inline]
    pub fn with_stored<'a>(&'a mut self, weights: WeightsRef<'a>) -> Projection<'a> {
        Projection { weights, scale: self.scale, output: (&mut self.output).into() }
    }

    /// The weights.
    #[inline]
    pub fn weights(&self) -> &WeightsRef<'v> {
        &self.weights
    }

    /// The output.
    #[inline]
    pub fn output(&mut self) -> &mut TensorViewMut<'v> {
        &mut self.output
    }

    /// Checks that the output is `[leading.., n]`, but for leading axes of length 1. The weights have been checked.
    #[inline]
    fn check_output(&self, leading: &[usize]) -> Result<(), Error> {
        fn significant(shape: &[usize]) -> impl Iterator<Item = &usize> {
            shape.iter().skip_while(|&&len| len == 1)
        }
        let (actual, n) = (self.output.shape(), self.weights.shape()[self.weights.shape().len() - 2]);
        let rows = &actual[..actual.len() - 1];
        if actual[rows.len()] == n && significant(rows).eq(significant(leading)) {
            return Ok(());
        }
        Err(Error::OutputShape { expected: [leading, &[n]].concat(), actual: actual.to_vec() })
    }
}

/// The operands of one product, with their shapes checked against each other.
#[derive(Debug)]
pub struct Call<'a, 'v> {
    pub(crate) operation: Operation,
    pub(crate) activations: TensorView<'a>,
    pub(crate) ids: &'a [u32],
    pub(crate) projections: &'a mut [Projection<'v>],
}

impl<'a, 'v> Call<'a, 'v> {
    /// The most projections that one call can carry.
    pub const MAX_PROJECTIONS: usize = MAX_PROJECTIONS;

    /// `y[.., n] = x[.., k] · w[n, k]ᵀ` for each projection. The kernel sees the activations as `[m, k]` wherever
    /// one stride reaches all their rows.
    #[inline]
    pub fn matmul(x: TensorView<'a>, projections: &'a mut [Projection<'v>]) -> Result<Self, Error> {
        if !(1..=MAX_PROJECTIONS).contains(&projections.len()) {
            return Err(Error::OutOfRange { what: "projection count", index: projections.len(), len: MAX_PROJECTIONS });
        }
        let operation = Operation::Matmul;
        for projection in &*projections {
            check_operands(operation, &x, &projection.weights)?;
            projection.check_output(&x.shape()[..x.shape().len() - 1])?;
        }
        Ok(Self { operation, activations: x.flatten_rows().unwrap_or(x), ids: &[], projections })
    }

    /// `y[.., m, n] = x[.., m, k] · w[.., n, k]ᵀ` over the leading dimensions, aligned from the right.
    ///
    /// A missing dimension, or one of length 1, is broadcast on either side. Where the weights' length divides the
    /// activations', each matrix of weights serves that many neighbours, as grouped query heads need. The kernel sees
    /// the activations broadcast to the output's leading dimensions.
    pub fn batched(x: TensorView<'a>, projection: &'a mut Projection<'v>) -> Result<Self, Error> {
        let operation = Operation::BatchedMatmul;
        let activations = Call::normalize(operation, x, &projection.weights)?;
        projection.check_output(&activations.shape()[..activations.shape().len() - 1])?;
        Ok(Self { operation, activations, ids: &[], projections: std::slice::from_mut(projection) })
    }

    /// `y[token, slot] = x[token, slot] · w[ids[token, slot]]ᵀ`, for mixtures of experts.
    ///
    /// The weights are `[experts, n, k]`, the output is `[tokens, used, n]`, and `ids` is `[tokens, used]`, row after
    /// row. The activations are `[tokens, k]` or `[tokens, used, k]`; the kernel always sees the latter.
    pub fn indexed(x: TensorView<'a>, ids: &'a [u32], projection: &'a mut Projection<'v>) -> Result<Self, Error> {
        let operation = Operation::IndexedMatmul;
        let slots = Call::normalize(operation, x, &projection.weights)?.geometry;
        let (tokens, experts) = (slots.shape()[0], projection.weights.shape()[0]);
        let used = match (slots.shape()[1], projection.output.shape()) {
            (1, &[_, used, _]) => used,
            (1, _) => ids.len() / tokens.max(1),
            (used, _) => used,
        };
        projection.check_output(&[tokens, used])?;
        if ids.len() != tokens * used {
            return Err(Error::IdCount { tokens, used, ids: ids.len() });
        }
        ids.iter().try_for_each(|&id| check_index("expert", id as usize, experts))?;
        let activations = TensorView { geometry: slots.repeated(&[tokens, used])?, ..x };
        Ok(Self { operation, activations, ids, projections: std::slice::from_mut(projection) })
    }

    /// Checks activations against weights, and gives them the shape that a kernel would see. With no ids to count,
    /// an indexed product's `[tokens, k]` becomes `[tokens, 1, k]`.
    #[inline]
    pub fn normalize(
        operation: Operation,
        x: TensorView<'a>,
        weights: &WeightsRef<'_>,
    ) -> Result<TensorView<'a>, Error> {
        check_operands(operation, &x, weights)?;
        Ok(match operation {
            Operation::Matmul => x.flatten_rows().unwrap_or(x),
            Operation::BatchedMatmul => broadcast(x, weights)?,
            Operation::IndexedMatmul if x.shape().len() == 2 => TensorView { geometry: x.geometry.with_axis(1), ..x },
            Operation::IndexedMatmul | Operation::Attention => x,
        })
    }

    /// The kind of product.
    #[inline]
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The activations. Counted through their leading dimensions, they have one row for each row of the output.
    #[inline]
    pub fn activations(&self) -> &TensorView<'a> {
        &self.activations
    }

    /// The weights of the first projection, which is the only one unless the kernel shares activations.
    #[inline]
    pub fn weights(&self) -> &WeightsRef<'v> {
        &self.projections[0].weights
    }

    /// The weights of every projection.
    #[inline]
    pub fn all_weights(&self) -> impl ExactSizeIterator<Item = &WeightsRef<'v>> {
        self.projections.iter().map(Projection::weights)
    }

    /// The expert of each output row in an indexed product, all in range. Empty for the other operations.
    #[inline]
    pub fn ids(&self) -> &'a [u32] {
        self.ids
    }

    /// Which [`matrix`](TensorView::matrix) of the weights serves a row of the output, in any operation. `None` if
    /// there is no such row.
    pub fn matrix_of(&self, row: usize) -> Option<usize> {
        (row < self.activations.geometry.rows()).then(|| match self.operation {
            Operation::Matmul | Operation::Attention => 0,
            Operation::BatchedMatmul => batch_matrix(self.activations.shape(), self.weights().shape(), row),
            Operation::IndexedMatmul => self.ids[row] as usize,
        })
    }

    /// Stores finished sums from `column` on in one row of the first projection's output, counting rows through all
    /// leading dimensions. A kernel stores each entry exactly once.
    pub fn store(&mut self, row: usize, column: usize, sums: &[f32]) -> Result<(), Error> {
        let scale = self.matrix_of(row).and_then(|matrix| self.projections[0].scale.of_matrix(matrix));
        self.projections[0].output.store(row, column, sums, scale)
    }
}

fn mismatch(operation: Operation, x: &TensorView<'_>, w: &WeightsRef<'_>, reason: &'static str) -> Error {
    Error::Operands { operation, activations: x.shape().to_vec(), weights: w.shape().to_vec(), reason }
}

/// Checks the ranks and the row length.
#[inline]
fn check_operands(operation: Operation, x: &TensorView<'_>, w: &WeightsRef<'_>) -> Result<(), Error> {
    x.refuse_scale("activations")?;
    let (weights, activations) = (w.shape()[w.shape().len() - 1], x.geometry.row_len());
    let reason = match (operation, x.shape().len(), w.shape().len()) {
        (Operation::Matmul, _, 2) | (Operation::BatchedMatmul, 2.., 2..) | (Operation::IndexedMatmul, 2..=3, 3) => {
            if weights == activations {
                return Ok(());
            }
            let name = w.name().unwrap_or("the weight matrix").to_owned();
            return Err(Error::RowLength { name, weights, activations });
        }
        (Operation::Matmul, ..) => "the weights must be one matrix, [n, k]",
        (Operation::Attention, ..) => "it is no product, and has a call and a plan of its own",
        (Operation::BatchedMatmul, ..) => "both need two dimensions at least",
        (Operation::IndexedMatmul, ..) => {
            "the weights must be [experts, n, k], and the activations [tokens, k] or [tokens, used, k]"
        }
    };
    Err(mismatch(operation, x, w, reason))
}

/// Repeats a batched product's activations to the output's leading dimensions.
fn broadcast<'a>(x: TensorView<'a>, weights: &WeightsRef<'_>) -> Result<TensorView<'a>, Error> {
    let w = weights.shape();
    let rank = x.shape().len().max(w.len());
    let padded = x.geometry.padded(rank);
    let mut leading = [1; MAX_RANK];
    leading[..rank - 2].copy_from_slice(&padded.shape()[..rank - 2]);
    for (len, &matrices) in leading[rank - w.len()..].iter_mut().zip(&w[..w.len() - 2]) {
        if *len == 1 {
            *len = matrices;
        } else if !len.is_multiple_of(matrices) {
            let reason = "each leading dimension of the weights must divide that of the activations";
            return Err(mismatch(Operation::BatchedMatmul, &x, weights, reason));
        }
    }
    Ok(TensorView { geometry: padded.repeated(&leading[..rank - 2])?, ..x })
}

/// The matrix of weights with shape `w` that serves one row of broadcast activations with shape `x`.
pub(crate) fn batch_matrix(x: &[usize], w: &[usize], row: usize) -> usize {
    let mut batch = row / x[x.len() - 2];
    let (mut matrix, mut scale) = (0, 1);
    for (&len, &matrices) in x.iter().rev().zip(w.iter().rev()).skip(2) {
        matrix += batch % len / (len / matrices) * scale;
        (batch, scale) = (batch / len, scale * matrices);
    }
    matrix
}
