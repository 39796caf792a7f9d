//! The quantised formats that can be written.

use half::f16;

/// The largest magnitude of each block becomes ±127, and halves round away from zero.
pub(crate) fn q8_0(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks::<32>().0.iter().zip(out.as_chunks_mut::<34>().0) {
        // On the bits, a NaN is the largest magnitude. It reaches the step, so it cannot decode as a number.
        let largest = values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
        let d = f32::from_bits(largest) / 127.0;
        let inverse = if d == 0.0 { 0.0 } else { 1.0 / d };
        block[..2].copy_from_slice(&f16::from_f32(d).to_le_bytes());
        for (code, value) in block[2..].iter_mut().zip(values) {
            *code = round_half_away(value * inverse).cast_unsigned();
        }
    }
}

/// `f32::round` is a library call on baseline x86. Adding the float just below a half and truncating is the same.
fn round_half_away(value: f32) -> i8 {
    (value + 0.5_f32.next_down().copysign(value)) as i8
}
