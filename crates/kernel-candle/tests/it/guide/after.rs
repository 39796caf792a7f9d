use candle_core::quantized::QTensor;
use candle_core::{Module, Result, Tensor};
use kernel_candle::{KvCache, QMatMul};

const HEAD: usize = 64;

pub struct Layer {
    weights: [QMatMul; 7],
    cache: KvCache,
}

impl Layer {
    pub fn new(tensors: [QTensor; 7]) -> Result<Self> {
        let [q, k, v, out, gate, up, down] = tensors.map(QMatMul::from_qtensor);
        let cache = KvCache::new();
        Ok(Self { weights: [q?, k?, v?, out?, gate?, up?, down?], cache })
    }

    pub fn forward(&mut self, xs: &Tensor) -> Result<Tensor> {
        let [q, k, v, out, gate, up, down] = &self.weights;
        let (batch, tokens, _) = xs.dims3()?;
        let by_head = |xs: Tensor| xs.reshape((batch, tokens, (), HEAD))?.transpose(1, 2);

        let [q, k, v] = QMatMul::forward_shared([q, k, v], xs)?;
        let (q, k, v) = (by_head(q)?, by_head(k)?, by_head(v)?);
        let mixed = self.cache.attend(&q, &k, &v)?;
        let xs = (xs + out.forward(&mixed.transpose(1, 2)?.flatten_from(2)?)?)?;

        let [gate, up] = QMatMul::forward_shared([gate, up], &xs)?;
        xs + down.forward(&(gate.silu()? * up)?)?
    }
}
