//! One checked call, as a kernel receives it.

use std::ops::Range;

use crate::error::Error;
use crate::key::operation::Operation;
use crate::limits::MAX_PROJECTIONS;
use crate::ops::product::inputs::{ProductInputs, check_operands, checked_activations};
use crate::ops::product::pairing::Pairing;
use crate::tensor::geometry::{check_copy, check_index};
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
    pub(crate) pairing: Pairing,
    pub(crate) activations: TensorView<'a>,
    pub(crate) ids: &'a [u32],
    pub(crate) projections: &'a mut [Projection<'v>],
}

impl<'a, 'v> Call<'a, 'v> {
    /// The most projections that a kernel gets in one call.
    pub const MAX_PROJECTIONS: usize = MAX_PROJECTIONS;

    /// `y[.., n] = x[.., k] · w[n, k]ᵀ` for each projection. The kernel sees the activations as `[m, k]` wherever
    /// one stride reaches all their rows.
    #[inline]
    pub fn matmul(x: TensorView<'a>, projections: &'a mut [Projection<'v>]) -> Result<Self, Error> {
        let pairing = Pairing::Plain;
        check_index("projection", 0, projections.len())?;
        for projection in &*projections {
            check_operands(pairing, &x, &projection.weights)?;
            projection.check_output(&x.shape()[..x.shape().len() - 1])?;
        }
        Ok(Self { pairing, activations: x.flatten_rows().unwrap_or(x), ids: &[], projections })
    }

    /// `y[.., m, n] = x[.., m, k] · w[.., n, k]ᵀ` over the leading dimensions, aligned from the right.
    ///
    /// A missing dimension, or one of length 1, is broadcast on either side. Where the weights' length divides the
    /// activations', each matrix of weights serves that many neighbours, as grouped query heads need. The kernel sees
    /// the activations broadcast to the output's leading dimensions.
    pub fn batched(x: TensorView<'a>, projection: &'a mut Projection<'v>) -> Result<Self, Error> {
        let pairing = Pairing::Batched;
        let activations = checked_activations(pairing, x, &projection.weights)?;
        projection.check_output(&activations.shape()[..activations.shape().len() - 1])?;
        Ok(Self { pairing, activations, ids: &[], projections: std::slice::from_mut(projection) })
    }

    /// `y[token, slot] = x[token, slot] · w[ids[token, slot]]ᵀ`, for mixtures of experts.
    ///
    /// The weights are `[experts, n, k]`, the output is `[tokens, used, n]`, and `ids` is `[tokens, used]`, row after
    /// row. The activations are `[tokens, k]` or `[tokens, used, k]`; the kernel always sees the latter.
    pub fn indexed(x: TensorView<'a>, ids: &'a [u32], projection: &'a mut Projection<'v>) -> Result<Self, Error> {
        let pairing = Pairing::Indexed;
        let slots = checked_activations(pairing, x, &projection.weights)?.geometry;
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
        Ok(Self { pairing, activations, ids, projections: std::slice::from_mut(projection) })
    }

    /// The inputs of each projection.
    #[inline]
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = ProductInputs<'a>> {
        let Self { pairing, activations, .. } = *self;
        self.projections.iter().map(move |each| ProductInputs { pairing, activations, weights: each.weights })
    }

    /// The call of some of the projections, on these activations: its own, or a copy of them.
    ///
    /// # Errors
    ///
    /// If the range is empty or leaves the projections, or the copy has another shape.
    #[inline]
    pub fn part<'b>(&'b mut self, activations: TensorView<'b>, range: Range<usize>) -> Result<Call<'b, 'v>, Error> {
        let activations = self.in_place_of_activations(activations)?;
        check_index("projection", range.start, range.end)?;
        check_index("projection", range.end - 1, self.projections.len())?;
        Ok(Call { pairing: self.pairing, activations, ids: self.ids, projections: &mut self.projections[range] })
    }

    /// Lends `work` the first projection's call, on these inputs: its own, or copies of them.
    ///
    /// # Errors
    ///
    /// If a copy has another shape.
    #[inline]
    pub fn with_inputs(
        &mut self,
        inputs: &ProductInputs<'_>,
        work: impl for<'b> FnOnce(&mut Call<'b, 'b>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let activations = self.in_place_of_activations(inputs.activations)?;
        let Projection { weights, scale, output } = &mut self.projections[0];
        check_copy(weights.shape(), inputs.weights.shape())?;
        let projections = &mut [Projection { weights: inputs.weights, scale: *scale, output: output.into() }];
        work(&mut Call { pairing: self.pairing, activations, ids: self.ids, projections })
    }

    /// Checks a copy of the activations. One stride may reach all of its rows, where none reached the original's.
    #[inline]
    fn in_place_of_activations<'b>(&self, copy: TensorView<'b>) -> Result<TensorView<'b>, Error> {
        copy.refuse_scale("activations")?;
        let own = &self.activations.geometry;
        if self.pairing == Pairing::Plain
            && (copy.geometry.rows(), copy.geometry.row_len()) == (own.rows(), own.row_len())
        {
            return Ok(copy.flatten_rows().unwrap_or(copy));
        }
        check_copy(own.shape(), copy.shape()).map(|()| copy)
    }

    /// The kind of product.
    #[inline]
    pub fn operation(&self) -> Operation {
        self.pairing.operation()
    }

    /// The activations. Counted through their leading dimensions, they have one row for each row of the output.
    #[inline]
    pub fn activations(&self) -> &TensorView<'a> {
        &self.activations
    }

    /// The stored values of the first projection's weights. There are no others unless the kernel shares activations.
    #[inline]
    pub fn weights(&self) -> &WeightsRef<'v> {
        &self.projections[0].weights
    }

    /// The weights of every projection.
    #[inline]
    pub fn all_weights(&self) -> impl ExactSizeIterator<Item = &WeightsRef<'v>> {
        self.projections.iter().map(|projection| &projection.weights)
    }

    /// The output of every projection.
    #[inline]
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &TensorViewMut<'v>> {
        self.projections.iter().map(|projection| &projection.output)
    }

    /// The expert of each output row in an indexed product, all in range. Empty for the other operations.
    #[inline]
    pub fn ids(&self) -> &'a [u32] {
        self.ids
    }

    /// Which [`matrix`](TensorView::matrix) of the weights serves a row of the output, in any operation. `None` if
    /// there is no such row.
    pub fn matrix_of(&self, row: usize) -> Option<usize> {
        let (x, w) = (&self.activations.geometry, self.weights().shape());
        (row < x.rows()).then(|| self.pairing.matrix(x.shape(), w, self.ids, row))
    }

    /// Stores finished sums from `column` on in one row of the first projection's output, counting rows through all
    /// leading dimensions. A kernel stores each entry exactly once.
    pub fn store(&mut self, row: usize, column: usize, sums: &[f32]) -> Result<(), Error> {
        let scale = self.matrix_of(row).and_then(|matrix| self.projections[0].scale.of_matrix(matrix));
        self.projections[0].output.store(row, column, sums, scale)
    }
}
