//! Products and lookups on the kernels.

use std::sync::Arc;

use candle_core::{Error, Result, Tensor, bail};
use kernel_dispatch::{MAX_RANK, Prepared, Projection, TensorViewMut, Weights};

use crate::runtime::{Choice, scoped};
use crate::tensor::{Input, Output, decoded, indices};

/// Weights, with the dispatcher that can multiply them.
#[derive(Clone, Debug)]
pub(crate) struct Served {
    pub(crate) weights: Prepared,
    pub(crate) dispatcher: Choice,
    /// A value for each row of a matrix, which is added before the product is rounded to the output's type.
    pub(crate) bias: Option<Arc<[f32]>>,
}

impl Served {
    pub(crate) fn prepared(weights: &Weights) -> Result<Self> {
        let dispatcher = Choice::current();
        Ok(Self { weights: dispatcher.get()?.prepare(weights).map_err(Error::wrap)?, dispatcher, bias: None })
    }

    pub(crate) fn in_place(weights: &Weights) -> Self {
        Self { weights: Prepared::unchanged(weights.clone()), dispatcher: Choice::current(), bias: None }
    }

    /// The length of a row of the product. The dispatcher refuses weights that have none.
    fn columns(&self) -> usize {
        self.weights.shape().iter().rev().nth(1).copied().unwrap_or(0)
    }

    pub(crate) fn dequantize(&self) -> Result<Tensor> {
        let shape = self.weights.shape();
        let rows: usize = shape.iter().rev().skip(1).product();
        decoded(shape, |values| {
            // Rows of no values may be any number.
            let rows = if values.is_empty() { 0 } else { u32::try_from(rows).unwrap_or(u32::MAX) };
            self.weights.decode_rows(&Vec::from_iter(0..rows), values)
        })
    }

    pub(crate) fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        let &[_, len] = self.weights.shape() else {
            bail!("an embedding needs weights [rows, length], not {:?}", self.weights.shape())
        };
        let rows = indices(ids)?;
        decoded(&[ids.dims(), &[len]].concat(), |values| self.weights.decode_rows(&rows, values))
    }

    pub(crate) fn experts(&self, xs: &Tensor, ids: &Tensor) -> Result<Tensor> {
        let &[tokens, used] = ids.dims() else { bail!("the ids must be [tokens, experts used], not {:?}", ids.dims()) };
        if xs.dims().first() != Some(&tokens) || matches!(*xs.dims(), [_, slots, _] if slots != 1 && slots != used) {
            bail!("ids {:?} need activations [{tokens}, 1 or {used}, k], not {:?}", ids.dims(), xs.dims())
        }
        let (ids, input) = (indices(ids)?, Input::new("activations", xs));
        let (x, dispatcher) = (input.view()?, self.dispatcher.get()?);
        let mut y = Output::like(xs, &[tokens, used, self.columns()])?;
        scoped(|scope| dispatcher.indexed_matmul(x, &self.weights, &ids, y.view(), scope)).map_err(Error::wrap)?;
        y.into_tensor()
    }
}

/// `xs · wᵀ + bias` for each of the layers, which have one dispatcher.
pub(crate) fn multiply(layers: &[&Served], xs: &Tensor) -> Result<Vec<Tensor>> {
    let Some(first) = layers.first() else { return Ok(Vec::new()) };
    let Some((_, leading)) = xs.dims().split_last() else { bail!("the activations must not be a scalar") };
    let shape = |layer: &Served| [leading, &[layer.columns()]].concat();
    if xs.rank() > MAX_RANK {
        let products = multiply(layers, &xs.flatten_to(xs.rank() - 2)?)?;
        return products.iter().zip(layers).map(|(y, layer)| y.reshape(shape(layer))).collect();
    }
    let input = Input::new("activations", xs);
    let (x, dispatcher) = (input.view()?, first.dispatcher.get()?);
    let mut ys = layers.iter().map(|layer| Output::like(xs, &shape(layer))).collect::<Result<Vec<_>>>()?;
    let mut projections = Vec::with_capacity(layers.len());
    for (layer, y) in layers.iter().zip(&mut ys) {
        let y = layer.bias.as_deref().into_iter().try_fold(y.view(), TensorViewMut::with_bias).map_err(Error::wrap)?;
        projections.push(Projection::new(&layer.weights, y));
    }
    scoped(|scope| dispatcher.matmul_shared(x, &mut projections, scope)).map_err(Error::wrap)?;
    drop(projections);
    ys.into_iter().map(Output::into_tensor).collect()
}
