//! Weights from candle, and back.

use std::borrow::Cow;
use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Error, Result, Tensor};
use kernel_dispatch::{Format, Weights};

use crate::tensor::decoded;

/// Decodes weights in any format to f32 on the CPU, as for a norm's gains or a bias.
pub fn dequantize(weights: &Weights) -> Result<Tensor> {
    let tensor = decoded(weights.shape(), |values| weights.view().decode(values))?;
    weights.release();
    Ok(tensor)
}

/// The same bytes as `Weights`, or the reason why the kernels cannot serve them.
pub(crate) fn share(tensor: &Arc<QTensor>) -> Result<std::result::Result<Weights, String>> {
    if !tensor.device().is_cpu() {
        return Ok(Err(format!("the weights are on {:?}", tensor.device().location())));
    }
    let Some(format) = format_of(tensor.dtype()) else {
        return Ok(Err(format!("the weights are {:?}", tensor.dtype())));
    };
    Weights::new(format, Bytes(tensor.clone()), tensor.shape().dims()).map(Ok).map_err(Error::wrap)
}

fn format_of(dtype: GgmlDType) -> Option<Format> {
    Some(match dtype {
        GgmlDType::F32 => Format::F32,
        GgmlDType::F16 => Format::F16,
        GgmlDType::BF16 => Format::BF16,
        GgmlDType::Q4_0 => Format::Q4_0,
        GgmlDType::Q4_1 => Format::Q4_1,
        GgmlDType::Q5_0 => Format::Q5_0,
        GgmlDType::Q5_1 => Format::Q5_1,
        GgmlDType::Q8_0 => Format::Q8_0,
        GgmlDType::Q2K => Format::Q2_K,
        GgmlDType::Q3K => Format::Q3_K,
        GgmlDType::Q4K => Format::Q4_K,
        GgmlDType::Q5K => Format::Q5_K,
        GgmlDType::Q6K => Format::Q6_K,
        // Q8_1 and Q8K, which ggml uses only for activations, and whatever a later candle adds.
        _ => return None,
    })
}

struct Bytes(Arc<QTensor>);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        match self.0.data() {
            Ok(Cow::Borrowed(bytes)) => bytes,
            // Only a tensor on a GPU gives a copy, and `Weights::new` would refuse this length.
            _ => &[],
        }
    }
}
