//! The stand-in for candle's `QMatMul`, which chooses between the kernels and candle's own code.

use std::sync::Arc;

use candle_core::quantized::{QMatMul as CandleMatMul, QTensor};
use candle_core::{DType, Device, Error, Module, Result, Tensor, bail};
use kernel_dispatch::Weights;

use crate::product::{Served, multiply};
use crate::tensor::indices;
use crate::{fallback, weights};

/// Weights `[n, k]` that multiply activations `[.., k]`, with the constructors and methods of
/// [candle's own](CandleMatMul). Clones share the weights. The [crate](crate) has an example.
///
/// A row of the result has the same bits at any batch size and thread count. They are not candle's bits.
#[derive(Clone, Debug)]
pub struct QMatMul {
    inner: Inner,
    /// The bias, if it is not the kernels that add it.
    bias: Option<Tensor>,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Inner {
    Served(Served),
    Candle(CandleMatMul),
}

impl QMatMul {
    /// Copies the weights into the order that the kernels read fastest, and frees the original.
    ///
    /// Weights on a GPU, or in Q8_1 or Q8K, stay with candle. So do quantised ones if `CANDLE_DEQUANTIZE_ALL` or
    /// `CANDLE_DEQUANTIZE_ALL_F16` is set.
    pub fn from_qtensor(qtensor: QTensor) -> Result<Self> {
        Self::from_arc(Arc::new(qtensor))
    }

    /// As [`from_qtensor`](Self::from_qtensor). The weights are in memory twice until the other owners let go.
    pub fn from_arc(qtensor: Arc<QTensor>) -> Result<Self> {
        let weights = match weights::share(&qtensor)? {
            Ok(weights) => weights,
            Err(reason) => return Ok(Self::left_to_candle(CandleMatMul::from_arc(qtensor)?, &reason)),
        };
        // candle reads the variables, and does nothing to quantised weights unless one is set.
        match (!weights.format().is_dense()).then(|| CandleMatMul::from_arc(qtensor)).transpose()? {
            None | Some(CandleMatMul::QTensor(_)) => Self::from_weights(&weights),
            Some(dense) => Ok(Self::left_to_candle(dense, "the environment asks candle to dequantise all weights")),
        }
    }

    /// Takes weights in any format, such as a tensor of `kernel_gguf::Gguf`, whose pages are released as they are copied.
    /// Products and lookups apply the weights' scale.
    pub fn from_weights(weights: &Weights) -> Result<Self> {
        Ok(Self { inner: Inner::Served(Served::prepared(weights)?), bias: None })
    }

    /// Reads the weights where they lie. Products are slower, with the same bits, but a mapped table of
    /// [embeddings](Self::embedding) takes memory only for the rows that are looked up.
    pub fn from_weights_in_place(weights: &Weights) -> Self {
        Self { inner: Inner::Served(Served::in_place(weights)), bias: None }
    }

    /// Stands for candle's variant of this name, in expressions. It cannot be a pattern.
    #[expect(non_snake_case)]
    pub fn QTensor(qtensor: Arc<QTensor>) -> Self {
        let served = weights::share(&qtensor).and_then(|weights| Self::from_weights(&weights.map_err(Error::Msg)?));
        served.unwrap_or_else(|reason| Self::left_to_candle(CandleMatMul::QTensor(qtensor), &reason.to_string()))
    }

    /// Stands for candle's variant of this name, in expressions. A tensor may be trained, so it stays with candle.
    #[expect(non_snake_case)]
    pub fn Tensor(tensor: Tensor) -> Self {
        Self::left_to_candle(CandleMatMul::Tensor(tensor), "the weights are a Tensor")
    }

    /// As [`Tensor`](Self::Tensor), for f16 weights that multiply in f16.
    #[expect(non_snake_case)]
    pub fn TensorF16(tensor: Tensor) -> Self {
        Self::left_to_candle(CandleMatMul::TensorF16(tensor), "the weights are a Tensor")
    }

    fn left_to_candle(inner: CandleMatMul, reason: &str) -> Self {
        fallback::trace("QMatMul", reason);
        Self { inner: Inner::Candle(inner), bias: None }
    }

    /// Adds `bias` to every product, in place of any earlier one. It is `[n]`, or `[experts, n]` for weights
    /// `[experts, n, k]`, and is copied: no gradient reaches it.
    pub fn with_bias(mut self, bias: &Tensor) -> Result<Self> {
        let (shape, device) = match &self.inner {
            Inner::Served(served) => (served.weights.shape(), Device::Cpu),
            Inner::Candle(CandleMatMul::QTensor(weights)) => (weights.shape().dims(), weights.device()),
            Inner::Candle(CandleMatMul::Tensor(weights) | CandleMatMul::TensorF16(weights)) => {
                (weights.dims(), weights.device().clone())
            }
        };
        let expected = &shape[..shape.len().saturating_sub(1)];
        if bias.dims() != expected {
            bail!("weights {shape:?} need a bias {expected:?}, not {:?}", bias.dims())
        }
        let bias = bias.detach().to_device(&device)?;
        match &mut self.inner {
            Inner::Served(served) if bias.rank() == 1 => {
                served.bias = Some(bias.to_dtype(DType::F32)?.to_vec1()?.into())
            }
            _ => self.bias = Some(bias.force_contiguous()?),
        }
        Ok(self)
    }

    /// Multiplies the same activations by several weights, such as Q, K and V, with the bits of separate products. The
    /// activations are rounded once, and the threads woken once.
    ///
    /// ```
    /// # use candle_core::{Result, Tensor};
    /// # use kernel_candle::QMatMul;
    /// fn gated(gate: &QMatMul, up: &QMatMul, xs: &Tensor) -> Result<Tensor> {
    ///     let [gate, up] = QMatMul::forward_shared([gate, up], xs)?;
    ///     gate.silu()? * up
    /// }
    /// ```
    pub fn forward_shared<const N: usize>(layers: [&Self; N], xs: &Tensor) -> Result<[Tensor; N]> {
        Ok(Self::forward_all(&layers, xs)?.try_into().expect("each layer gives one product"))
    }

    fn forward_all(layers: &[&Self], xs: &Tensor) -> Result<Vec<Tensor>> {
        match layers.iter().map(|layer| layer.server(xs)).collect::<Option<Vec<_>>>() {
            Some(served) if served.iter().all(|each| each.dispatcher.is(&served[0].dispatcher)) => {
                multiply(&served, xs)
            }
            _ => layers.iter().map(|layer| layer.forward(xs)).collect(),
        }
    }

    /// candle passes a gradient through dense weights, which the kernels cannot.
    fn server(&self, xs: &Tensor) -> Option<&Served> {
        match &self.inner {
            Inner::Served(served) if !(xs.track_op() && served.weights.format().is_dense()) => Some(served),
            _ => None,
        }
    }

    /// Multiplies each token by the experts that `ids` chooses for it. The weights are `[experts, n, k]`, `ids` is
    /// `[tokens, used]`, and the result is `[tokens, used, n]`. `xs` is `[tokens, used, k]`, or else `[tokens, 1, k]` or
    /// `[tokens, k]` if a token's experts share their input.
    ///
    /// # Errors
    ///
    /// Also for weights that stayed with candle, unless they are quantised and on CUDA: it has no other such product.
    pub fn indexed_moe_forward(&self, xs: &Tensor, ids: &Tensor) -> Result<Tensor> {
        let y = match &self.inner {
            Inner::Served(served) => served.experts(xs, ids)?,
            Inner::Candle(CandleMatMul::QTensor(weights))
                if [&weights.device(), xs.device(), ids.device()].iter().all(|device| device.is_cuda()) =>
            {
                weights.indexed_moe_forward(xs, ids)?
            }
            Inner::Candle(_) => bail!("these experts stayed with candle, which multiplies only quantised ones on CUDA"),
        };
        let Some(bias) = &self.bias else { return Ok(y) };
        let ids = Tensor::from_vec(indices(ids)?, ids.elem_count(), bias.device())?;
        &y + bias.index_select(&ids, 0)?.reshape(y.shape())?.to_dtype(y.dtype())?
    }

    /// The rows that `ids` names, as f32 `[ids' shape.., k]`. Tied embeddings thus need no second copy.
    pub fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        match &self.inner {
            Inner::Served(served) => served.embedding(ids),
            Inner::Candle(inner) if ids.dtype() == DType::U32 => inner.embedding(ids),
            Inner::Candle(inner) => inner.embedding(&Tensor::from_vec(indices(ids)?, ids.shape(), &Device::Cpu)?),
        }
    }

    /// The weights, decoded and rounded to f16.
    pub fn dequantize_f16(&self) -> Result<Tensor> {
        match &self.inner {
            Inner::Served(served) => served.dequantize()?.to_dtype(DType::F16),
            Inner::Candle(inner) => inner.dequantize_f16(),
        }
    }

    /// candle's product in f16, with weights that are decoded for each call. [`forward`](Module::forward) is faster.
    pub fn forward_via_f16(&self, xs: &Tensor) -> Result<Tensor> {
        fallback::trace("QMatMul", "forward_via_f16 asks for candle's product");
        self.on_candle(&CandleMatMul::TensorF16(self.dequantize_f16()?), xs)
    }

    /// candle's product takes only some ranks and layouts, so it gets one matrix with no gaps.
    fn on_candle(&self, inner: &CandleMatMul, xs: &Tensor) -> Result<Tensor> {
        let Some((&k, leading)) = xs.dims().split_last() else { bail!("the activations must not be a scalar") };
        let y = inner.forward(&xs.reshape((leading.iter().product::<usize>(), k))?)?;
        let y = y.reshape([leading, &[y.dim(1)?]].concat())?;
        let bias = match &self.inner {
            Inner::Served(Served { bias: Some(bias), .. }) => Some(Tensor::new(&bias[..], &Device::Cpu)?),
            _ => self.bias.clone(),
        };
        bias.into_iter().try_fold(y, |y, bias| y.broadcast_add(&bias.to_dtype(y.dtype())?))
    }
}

impl Module for QMatMul {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        match (self.server(xs), &self.inner) {
            (Some(served), _) => Ok(multiply(&[served], xs)?.remove(0)),
            (None, Inner::Candle(inner)) => self.on_candle(inner, xs),
            (None, Inner::Served(served)) => {
                fallback::trace("QMatMul", "the activations of dense weights track a gradient");
                self.on_candle(&CandleMatMul::Tensor(served.dequantize()?.to_dtype(xs.dtype())?), xs)
            }
        }
    }
}
