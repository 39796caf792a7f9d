use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{Module, Result, Tensor};
use candle_nn::kv_cache::ConcatKvCache;
use candle_nn::ops::softmax_last_dim;

const HEAD: usize = 64;

pub struct Layer {
    weights: [QMatMul; 7],
    cache: ConcatKvCache,
}

impl Layer {
    pub fn new(tensors: [QTensor; 7]) -> Result<Self> {
        let [q, k, v, out, gate, up, down] = tensors.map(QMatMul::from_qtensor);
        let cache = ConcatKvCache::new(2);
        Ok(Self { weights: [q?, k?, v?, out?, gate?, up?, down?], cache })
    }

    pub fn forward(&mut self, xs: &Tensor) -> Result<Tensor> {
        let [q, k, v, out, gate, up, down] = &self.weights;
        let (batch, tokens, _) = xs.dims3()?;
        let by_head = |xs: Tensor| xs.reshape((batch, tokens, (), HEAD))?.transpose(1, 2);

        let [q, k, v] = [q.forward(xs)?, k.forward(xs)?, v.forward(xs)?];
        let (q, k, v) = (by_head(q)?, by_head(k)?, by_head(v)?);
        let (k, v) = self.cache.append(&k, &v)?;
        let (heads, (_, key_heads, seen, _)) = (q.dim(1)?, k.dims4()?);
        let repeat = |xs| Tensor::cat(&vec![xs; heads / key_heads], 2)?.reshape((batch, heads, seen, HEAD));
        let scores = (q.contiguous()?.matmul(&repeat(k)?.t()?)? / (HEAD as f64).sqrt())?;
        let mask = Tensor::tril2(seen, xs.dtype(), xs.device())?.narrow(0, seen - tokens, tokens)?.log()?;
        let mixed = softmax_last_dim(&scores.broadcast_add(&mask)?)?.matmul(&repeat(v)?)?;
        let xs = (xs + out.forward(&mixed.transpose(1, 2)?.flatten_from(2)?)?)?;

        let [gate, up] = [gate.forward(&xs)?, up.forward(&xs)?];
        xs + down.forward(&(gate.silu()? * up)?)?
    }
}
