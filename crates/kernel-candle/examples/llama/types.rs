//! All that differs between a model on these kernels and one on candle alone.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result};
use candle_core::quantized::{self, gguf_file};
use candle_core::{Device, Module, Tensor};
use candle_nn::kv_cache::ConcatKvCache;
use kernel_candle::{Format, KvCache, QMatMul};
use kernel_gguf::Gguf;

type Candle<T> = candle_core::Result<T>;

pub trait Types {
    type MatMul: Module + Clone;
    type Cache;
    /// Whether a matrix carries the `.scale` that a file may keep beside it.
    const APPLIES_SCALES: bool;

    fn matrix(&mut self, name: &str) -> Result<Self::MatMul>;
    /// A matrix whose rows are only looked up.
    fn table(&mut self, name: &str) -> Result<Self::MatMul>;
    fn vector(&mut self, name: &str) -> Result<Tensor>;
    fn cache(&self) -> Self::Cache;

    fn embedding(table: &Self::MatMul, ids: &Tensor) -> Candle<Tensor>;
    fn forward_shared<const N: usize>(layers: &[Self::MatMul; N], xs: &Tensor) -> Candle<[Tensor; N]>;
    /// Each tensor is `[1, its heads, tokens, length]`.
    fn attend(cache: &mut Self::Cache, q: &Tensor, k: &Tensor, v: &Tensor) -> Candle<Tensor>;
    fn truncate(cache: &mut Self::Cache, len: usize) -> Candle<()>;
}

/// kernel-candle's types, on a mapped file.
pub struct Ours<'a> {
    pub file: &'a Gguf,
    pub cache: Format,
}

impl Types for Ours<'_> {
    type MatMul = QMatMul;
    type Cache = KvCache;
    const APPLIES_SCALES: bool = true;

    // tag::load[]
    fn matrix(&mut self, name: &str) -> Result<QMatMul> {
        Ok(QMatMul::from_weights(&self.file.tensor(name)?)?)
    }

    fn table(&mut self, name: &str) -> Result<QMatMul> {
        Ok(QMatMul::from_weights_in_place(&self.file.tensor(name)?))
    }

    fn vector(&mut self, name: &str) -> Result<Tensor> {
        Ok(kernel_candle::dequantize(&self.file.tensor(name)?)?)
    }
    // end::load[]

    fn cache(&self) -> KvCache {
        KvCache::new().with_format(self.cache)
    }

    fn embedding(table: &QMatMul, ids: &Tensor) -> Candle<Tensor> {
        table.embedding(ids)
    }

    fn forward_shared<const N: usize>(layers: &[QMatMul; N], xs: &Tensor) -> Candle<[Tensor; N]> {
        QMatMul::forward_shared(layers.each_ref(), xs)
    }

    fn attend(cache: &mut KvCache, q: &Tensor, k: &Tensor, v: &Tensor) -> Candle<Tensor> {
        cache.attend(q, k, v)
    }

    fn truncate(cache: &mut KvCache, len: usize) -> Candle<()> {
        cache.truncate(len);
        Ok(())
    }
}

/// candle's own reader, product and cache.
pub struct Stock(BufReader<File>, gguf_file::Content);

impl Stock {
    pub fn open(path: &Path) -> Result<Self> {
        let mut reader = BufReader::new(File::open(path)?);
        let mut content = gguf_file::Content::read(&mut reader).context("candle cannot read this model")?;
        content.metadata.clear();
        Ok(Self(reader, content))
    }
}

impl Types for Stock {
    type MatMul = quantized::QMatMul;
    type Cache = ConcatKvCache;
    const APPLIES_SCALES: bool = false;

    fn matrix(&mut self, name: &str) -> Result<Self::MatMul> {
        Ok(quantized::QMatMul::from_qtensor(self.1.tensor(&mut self.0, name, &Device::Cpu)?)?)
    }

    fn table(&mut self, name: &str) -> Result<Self::MatMul> {
        self.matrix(name)
    }

    fn vector(&mut self, name: &str) -> Result<Tensor> {
        Ok(self.1.tensor(&mut self.0, name, &Device::Cpu)?.dequantize(&Device::Cpu)?)
    }

    fn cache(&self) -> ConcatKvCache {
        ConcatKvCache::new(2)
    }

    fn embedding(table: &Self::MatMul, ids: &Tensor) -> Candle<Tensor> {
        table.embedding(ids)
    }

    fn forward_shared<const N: usize>(layers: &[Self::MatMul; N], xs: &Tensor) -> Candle<[Tensor; N]> {
        let products = layers.iter().map(|layer| layer.forward(xs)).collect::<Candle<Vec<_>>>()?;
        Ok(products.try_into().expect("each layer gives one product"))
    }

    fn attend(cache: &mut ConcatKvCache, q: &Tensor, k: &Tensor, v: &Tensor) -> Candle<Tensor> {
        let (k, v) = cache.append(k, v)?;
        let ((_, heads, tokens, length), (_, key_heads, positions, _)) = (q.dims4()?, k.dims4()?);
        // The heads that share a key head are rows of one matrix, so keys and values are not repeated.
        let rows = (q.reshape((1, key_heads, heads / key_heads * tokens, length))? / (length as f64).sqrt())?;
        let mut scores = rows.matmul(&k.t()?)?;
        if tokens > 1 {
            let hidden = |own| (0..positions).map(move |at| if at > own { f32::NEG_INFINITY } else { 0.0 });
            let mask = Tensor::from_iter((positions - tokens..positions).flat_map(hidden), &Device::Cpu)?;
            scores = scores.reshape((heads, ()))?.broadcast_add(&mask)?.reshape(scores.shape())?;
        }
        candle_nn::ops::softmax_last_dim(&scores)?.matmul(&v)?.reshape(q.shape())
    }

    fn truncate(cache: &mut ConcatKvCache, len: usize) -> Candle<()> {
        match std::mem::replace(cache, ConcatKvCache::new(2)).into_inner() {
            Some((k, v)) if len > 0 => cache.append(&k.narrow(2, 0, len)?, &v.narrow(2, 0, len)?).map(drop),
            _ => Ok(()),
        }
    }
}
