//! All of [`candle_core`], with this crate's [`QMatMul`](crate::QMatMul) in place of its own, for a model that names
//! the type by its path, as those of candle-transformers do.
//!
//! ```
//! use kernel_candle::candle; // or `use kernel_candle::candle as candle_core;`
//!
//! fn load(weights: candle::quantized::QTensor) -> candle::Result<kernel_candle::QMatMul> {
//!     candle::quantized::QMatMul::from_qtensor(weights)
//! }
//! ```

#[doc(no_inline)]
pub use candle_core::*;

/// All of [`candle_core::quantized`], with this crate's [`QMatMul`](crate::QMatMul).
pub mod quantized {
    #[doc(no_inline)]
    pub use candle_core::quantized::*;

    #[doc(no_inline)]
    pub use crate::matmul::QMatMul;
}
