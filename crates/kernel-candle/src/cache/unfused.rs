//! The same attention in candle's operations, for tensors that the kernels cannot read.

use candle_core::{D, DType, Error, Result, Tensor};
use kernel_dispatch::{Attention, AttentionInputs, TensorView};

use super::options::Options;
use super::step::Step;

#[derive(Clone, Debug, Default)]
pub(super) struct Unfused {
    /// Keys and values, `[batch, key heads, at least len, length]`.
    held: Option<[Tensor; 2]>,
    len: usize,
}

impl Unfused {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub(super) fn attend(&mut self, step: Step<'_>, options: &Options) -> Result<Tensor> {
        let (batch, heads, tokens, length) = step.q.dims4()?;
        let ([_, key_heads, _, value_length], positions) = (step.sizes(), self.len + tokens);
        let (scale, hidden) = scale_and_hidden(step, options, positions)?;
        let extended = |which: usize, new: &Tensor| match &self.held {
            Some(held) => Tensor::cat(&[held[which].narrow(2, 0, self.len)?, new.detach()], 2)?.contiguous(),
            None => new.detach().force_contiguous(),
        };
        let (k, v) = (extended(0, step.k)?, extended(1, step.v)?);
        if step.q.elem_count() == 0 {
            (self.held, self.len) = (Some([k, v]), positions);
            return Tensor::zeros((batch, heads, tokens, value_length), step.q.dtype(), step.q.device());
        }

        // The heads that share a key head are rows of one matrix, so keys and values are not repeated.
        let rows = heads / key_heads * tokens;
        let q = (step.q.detach().reshape((batch, key_heads, rows, length))? * scale)?.to_dtype(k.dtype())?;
        let wide = if k.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let mut scores = q.matmul(&k.t()?)?.to_dtype(wide)?.reshape((batch, heads, tokens, positions))?;
        if let Some(cap) = options.soft_cap.map(f64::from) {
            scores = ((scores / cap)?.tanh()? * cap)?;
        }
        for mask in [Some(hidden), step.mask.map(|mask| mask.detach().unsqueeze(1)).transpose()?].iter().flatten() {
            scores = scores.broadcast_add(&mask.to_dtype(wide)?)?;
        }
        let shares = softmax(&scores)?.to_dtype(v.dtype())?.reshape((batch, key_heads, rows, positions))?;
        let y = shares.matmul(&v)?.to_dtype(step.q.dtype())?.reshape((batch, heads, tokens, value_length))?;
        (self.held, self.len) = (Some([k, v]), positions);
        y.transpose(1, 2)?.contiguous()?.transpose(1, 2)
    }
}

/// Has the kernels' own rules check the options, and gives the scale and `[tokens, positions]` of 0 or −∞.
fn scale_and_hidden(step: Step<'_>, options: &Options, positions: usize) -> Result<(f64, Tensor)> {
    let (_, _, tokens, length) = step.q.dims4()?;
    let zeros = |rows| TensorView::from_slice_strided(&[0f32], &[rows, 1, length], &[0; 3]).map_err(Error::wrap);
    let attention = options.apply(step, Attention::new(zeros(positions)?, zeros(positions)?));
    let inputs = AttentionInputs::new(zeros(tokens)?, &attention).map_err(Error::wrap)?;
    let mut hidden = vec![f32::NEG_INFINITY; tokens * positions];
    for token in 0..tokens {
        hidden[token * positions..][inputs.visible(token)].fill(0.0);
    }
    Ok((inputs.scale().into(), Tensor::from_vec(hidden, (tokens, positions), step.q.device())?))
}

/// A row of −∞ gives zeros. Any other has a weight of 1, so the floor under its sum changes nothing.
fn softmax(scores: &Tensor) -> Result<Tensor> {
    let weights = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?.maximum(f32::MIN)?)?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?.maximum(1f32)?)
}
