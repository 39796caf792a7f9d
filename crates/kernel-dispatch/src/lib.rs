//! Multiplies GGUF weights by f32 activations with the fastest kernel that this CPU allows.
//!
//! ```
//! use kernel_dispatch::{Dispatcher, Format, Scope, TensorView};
//!
//! // One row of Q8_0 weights: the f16 scale 0.5, then 32 codes of 6.
//! let mut block = [6u8; 34];
//! block[..2].copy_from_slice(&[0x00, 0x38]);
//! let w = TensorView::new(Format::Q8_0, &block, &[1, 32])?;
//!
//! let (dispatcher, mut scope) = (Dispatcher::new(), Scope::new());
//! let mut y = [0.0];
//! dispatcher.matmul(&[127.0f32; 32], w, &mut y, &mut scope)?;
//! assert_eq!(y, [32.0 * 127.0 * 3.0]);
//! # Ok::<(), kernel_dispatch::Error>(())
//! ```
//!
//! It also computes fused attention, over views of your own cache or over a [`KvCache`]:
//!
//! ```
//! use kernel_dispatch::{Attention, Dispatcher, Format, KvCache, Scope, TensorView, TensorViewMut};
//!
//! // Two tokens and one head. The keys are equal, so a token gets the mean of the values that it sees.
//! let (queries, keys, values) = ([0.5f32; 8], [1.0f32; 8], [10.0f32, 20.0, 30.0, 60.0]);
//! let mut cache = KvCache::new(Format::F16, Format::F16, 1, 4, 2)?;
//! cache.append(TensorView::from_slice(&keys, &[2, 1, 4])?, TensorView::from_slice(&values, &[2, 1, 2])?)?;
//!
//! let mut output = [0.0; 4];
//! Dispatcher::new().attention(
//!     TensorView::from_slice(&queries, &[2, 1, 4])?,
//!     &Attention::cached(&cache).causal(),
//!     TensorViewMut::from_slice(&mut output, &[2, 1, 2])?,
//!     &mut Scope::new(),
//! )?;
//! assert_eq!(output, [10.0, 20.0, 20.0, 40.0]);
//! # Ok::<(), kernel_dispatch::Error>(())
//! ```
//!
//! Keep one [`Dispatcher`] for the program and one [`Scope`] for each thread that calls it. [`Dispatcher::builder`]
//! chooses providers, threads and strictness, and [`Dispatcher::plan`] says which kernel would serve a call.
//!
//! | Feature | Adds |
//! |---|---|
//! | `simd` (default) | The vector kernels |
//! | `native` | The `native` module, a provider on ggml's shared libraries |
//! | `rayon` | The `Rayon` executor |
//! | `ndarray` | Conversions from ndarray's views |
#![deny(unsafe_code)]

mod builder;
mod call;
mod cap;
mod dispatcher;
mod gather;
mod memory;
mod ops;
mod plan;
#[cfg(not(target_family = "wasm"))]
#[allow(unsafe_code)]
mod pool;
#[cfg(feature = "rayon")]
mod rayon;
mod search;
mod table;
mod trace;

pub use builder::Builder;
pub use dispatcher::Dispatcher;
pub use gather::Adapter;
pub use kernel_api::*;
#[cfg(feature = "native")]
pub use kernel_native as native;
pub use kernel_scalar::Scalar;
#[cfg(feature = "simd")]
pub use kernel_simd::Simd;
pub use memory::{available_memory, spare_memory};
pub use plan::Plan;
#[cfg(not(target_family = "wasm"))]
pub use pool::Pool;
#[cfg(feature = "rayon")]
pub use rayon::Rayon;
pub use search::Strictness;
pub use table::{KernelInfo, Rejection};
