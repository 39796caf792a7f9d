//! The lane operations, and one file for each instruction set that supplies them. Only this folder has intrinsics.

mod byte_planes;
pub(crate) mod code_book;
pub(crate) mod dot;
pub(crate) mod lanes;
#[cfg(any(test, target_arch = "aarch64"))]
pub(crate) mod matrix;
pub(crate) mod memory;
pub(crate) mod pair_dot;
pub(crate) mod places;
pub(crate) mod rows;
pub(crate) mod token;
pub(crate) mod unroll;

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
#[cfg(target_arch = "x86_64")]
pub(crate) mod sse;
#[cfg(target_arch = "x86_64")]
mod vbmi;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub(crate) mod wasm;

#[cfg(test)]
pub(crate) mod agreement;
#[cfg(test)]
pub(crate) mod model;
#[cfg(test)]
pub(crate) mod model_matrix;
