//! Conversions between `f16` and `f32` that run on every processor.
//!
//! Use these in place of `half`'s own. It takes F16C's instructions wherever CPUID lists them, but they are illegal
//! unless the system has AVX switched on as well, and some virtual machines have it off. Turning off `half`'s `std`
//! feature would not help, as any other crate in the program can turn it on again.
//!
//! ```
//! use kernel_formats::float16::{narrow, widen};
//!
//! assert_eq!(narrow(0.5).to_bits(), 0x3800);
//! assert_eq!(widen(narrow(2049.0)), 2048.0);
//! ```
#![expect(clippy::disallowed_methods, reason = "each call is guarded here")]

use half::f16;
use half::slice::HalfFloatSliceExt;

/// The f16 values staged at a time. `half` converts with vector instructions, but only in aligned, native-endian slices.
const STAGE: usize = 128;

/// Whether `half` may choose its instructions itself.
#[inline(always)]
fn half_can_choose() -> bool {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    return std::arch::is_x86_feature_detected!("avx");
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    true
}

/// The same value as an `f32`.
#[inline]
pub fn widen(value: f16) -> f32 {
    if half_can_choose() { value.to_f32() } else { value.to_f32_const() }
}

/// The nearest `f16`, with ties to even.
#[inline]
pub fn narrow(value: f32) -> f16 {
    if half_can_choose() { f16::from_f32(value) } else { f16::from_f32_const(value) }
}

/// From little-endian bytes at any address.
pub(crate) fn decode(bytes: &[u8], out: &mut [f32]) {
    if !half_can_choose() {
        return out
            .iter_mut()
            .zip(bytes.as_chunks().0)
            .for_each(|(out, bytes)| *out = f16::from_le_bytes(*bytes).to_f32_const());
    }
    let mut stage = [f16::ZERO; STAGE];
    for (out, bytes) in out.chunks_mut(STAGE).zip(bytes.as_chunks().0.chunks(STAGE)) {
        for (half, bytes) in stage.iter_mut().zip(bytes) {
            *half = f16::from_le_bytes(*bytes);
        }
        stage[..out.len()].convert_to_f32_slice(out);
    }
}

/// To little-endian bytes at any address.
pub(crate) fn encode(values: &[f32], out: &mut [u8]) {
    if !half_can_choose() {
        return out
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(values)
            .for_each(|(out, &value)| *out = f16::from_f32_const(value).to_le_bytes());
    }
    let mut stage = [f16::ZERO; STAGE];
    for (values, out) in values.chunks(STAGE).zip(out.as_chunks_mut().0.chunks_mut(STAGE)) {
        stage[..values.len()].convert_from_f32_slice(values);
        for (bytes, half) in out.iter_mut().zip(&stage) {
            *bytes = half.to_le_bytes();
        }
    }
}
