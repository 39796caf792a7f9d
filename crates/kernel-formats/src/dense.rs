//! Little-endian F32, F16 and BF16, at any byte address.

use half::{bf16, f16};

use crate::float16::{narrow_slice, widen_slice};

/// The f16 values staged at a time. `half` converts with vector instructions, but only in aligned, native-endian slices.
const STAGE: usize = 128;

pub(crate) fn decode_f32(bytes: &[u8], out: &mut [f32]) {
    for (value, bytes) in out.iter_mut().zip(bytes.as_chunks().0) {
        *value = f32::from_le_bytes(*bytes);
    }
}

pub(crate) fn encode_f32(values: &[f32], out: &mut [u8]) {
    for (bytes, value) in out.as_chunks_mut().0.iter_mut().zip(values) {
        *bytes = value.to_le_bytes();
    }
}

pub(crate) fn decode_f16(bytes: &[u8], out: &mut [f32]) {
    let mut stage = [f16::ZERO; STAGE];
    for (out, bytes) in out.chunks_mut(STAGE).zip(bytes.as_chunks().0.chunks(STAGE)) {
        for (half, bytes) in stage.iter_mut().zip(bytes) {
            *half = f16::from_le_bytes(*bytes);
        }
        widen_slice(&stage[..out.len()], out);
    }
}

pub(crate) fn encode_f16(values: &[f32], out: &mut [u8]) {
    let mut stage = [f16::ZERO; STAGE];
    for (values, out) in values.chunks(STAGE).zip(out.as_chunks_mut().0.chunks_mut(STAGE)) {
        narrow_slice(values, &mut stage[..values.len()]);
        for (bytes, half) in out.iter_mut().zip(&stage) {
            *bytes = half.to_le_bytes();
        }
    }
}

/// A plain shift, as in ggml: `half` would also quieten signalling NaNs.
pub(crate) fn decode_bf16(bytes: &[u8], out: &mut [f32]) {
    for (value, bytes) in out.iter_mut().zip(bytes.as_chunks().0) {
        *value = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
    }
}

pub(crate) fn encode_bf16(values: &[f32], out: &mut [u8]) {
    for (bytes, value) in out.as_chunks_mut().0.iter_mut().zip(values) {
        *bytes = bf16::from_f32(*value).to_le_bytes();
    }
}
