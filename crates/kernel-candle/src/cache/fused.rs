//! Attention on the kernels, with a paged cache for each sequence of the batch.

use candle_core::{DType, Error, Result, Tensor};
use kernel_dispatch::{Attention, Dispatcher, Format, KvCache, TensorView};

use super::options::Options;
use super::step::Step;
use crate::runtime::scoped;
use crate::tensor::{Input, Output};

/// It has at least one sequence.
#[derive(Clone, Debug)]
pub(super) struct Fused(Vec<KvCache>);

impl Fused {
    pub(super) fn new(step: Step<'_>, format: Option<Format>) -> Result<Self> {
        let [batch, key_heads, length, value_length] = step.sizes();
        let own = |tensor| Input::new("keys and values", tensor).view().map(|view| view.format());
        let (keys, values) = (format.unwrap_or(own(step.k)?), format.unwrap_or(own(step.v)?));
        Ok(Self(vec![KvCache::new(keys, values, key_heads, length, value_length).map_err(Error::wrap)?; batch]))
    }

    pub(super) fn len(&self) -> usize {
        self.0[0].len()
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.0.iter_mut().for_each(|cache| cache.truncate(len));
    }

    pub(super) fn attend(&mut self, step: Step<'_>, options: &Options, dispatcher: &Dispatcher) -> Result<Tensor> {
        let (q, k, v) = (Input::new("queries", step.q), Input::new("keys", step.k), Input::new("values", step.v));
        let mut outputs = Vec::with_capacity(self.0.len());
        for (index, cache) in self.0.iter_mut().enumerate() {
            let mask = step.mask.map(|mask| readable(&mask.get(index)?)).transpose()?;
            let mask = mask.as_ref().map(|mask| Input::new("mask", mask));
            let mask = mask.as_ref().map(Input::view).transpose()?;
            let (q, k, v) = (sequence(&q, index)?, sequence(&k, index)?, sequence(&v, index)?);

            cache.append(k, v).map_err(Error::wrap)?;
            let attention = mask.into_iter().fold(options.apply(step, Attention::cached(cache)), Attention::mask);
            let mut y = Output::like(step.q, &[q.shape()[0], q.shape()[1], v.shape()[2]])?;
            scoped(|scope| dispatcher.attention(q, &attention, y.view(), scope)).map_err(Error::wrap)?;
            outputs.push(y.into_tensor()?);
        }
        Tensor::stack(&outputs, 0)?.transpose(1, 2)
    }
}

/// One sequence of `[batch, heads, tokens, length]`, as `[tokens, heads, length]`.
fn sequence<'a>(input: &'a Input<'_>, index: usize) -> Result<TensorView<'a>> {
    let part = input.view()?.slice(0, index..index + 1).map_err(Error::wrap)?;
    let swapped = |axes: &[usize]| [axes[2], axes[1], axes[3]];
    TensorView::strided(part.format(), part.bytes(), &swapped(part.shape()), &swapped(part.strides()))
        .map_err(Error::wrap)
}

/// The fast kernels read a mask of F32 or F16 whose positions lie side by side.
fn readable(mask: &Tensor) -> Result<Tensor> {
    match (mask.dtype(), mask.stride()) {
        (DType::F32 | DType::F16, [_, 1]) => Ok(mask.clone()),
        _ => mask.to_dtype(DType::F32)?.contiguous(),
    }
}
