//! A drop-in `QMatMul` and a key-value cache for [candle](candle_core), on faster CPU kernels for GGUF weights.
//!
//! ```
//! use candle_core::quantized::{GgmlDType, QTensor};
//! use candle_core::{DType, Device, Module, Tensor};
//! use kernel_candle::QMatMul; // in place of candle_core::quantized::QMatMul
//!
//! let weights = QTensor::quantize(&Tensor::full(127f32, (2, 32), &Device::Cpu)?, GgmlDType::Q8_0)?;
//! let layer = QMatMul::from_qtensor(weights)?;
//! let y = layer.forward(&Tensor::full(127f32, (1, 32), &Device::Cpu)?)?;
//! assert_eq!(y.to_vec2::<f32>()?, [[32.0 * 127.0 * 127.0; 2]]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! [`candle`] makes the same change to a model that names the type by its path.
//! [`KvCache::attend`] replaces a layer's cache, mask, softmax and the two products around it.
//!
//! Tensors may be f32, f16 or bf16, in any layout, and a result has its input's type. The work runs on
//! [candle's threads](CandleThreads). What the kernels do not serve, such as tensors on a GPU, goes to candle's own
//! code, with the `tracing` event `CandleFallback`. [`with_dispatcher`] and [`with_scope`] change the defaults.
#![forbid(unsafe_code)]

mod cache;
pub mod candle;
mod fallback;
mod matmul;
mod product;
mod runtime;
mod tensor;
mod weights;

pub use cache::KvCache;
pub use kernel_dispatch::{Dispatcher, Format, Precision, Scope, Weights};
pub use matmul::QMatMul;
pub use runtime::{CandleThreads, dispatcher, with_dispatcher, with_scope};
pub use weights::dequantize;
