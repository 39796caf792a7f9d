//! The K formats: 256 values under one float step, with an integer scale for each 16 or 32.

use super::{f16_at, planes};
use crate::block::IntegerBlock;

/// `scales(16) codes(64) d(2) dmin(2)`. A byte of `scales` serves 16 values: the scale in its low nibble and the minimum
/// in its high one. The codes are 2-bit planes of 32.
pub(crate) fn q2_k(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 80);
    out.dmin = f16_at(block, 82);
    out.scales = std::array::from_fn(|group| i16::from(block[group] & 15));
    out.minimums = std::array::from_fn(|group| i16::from(block[group] >> 4));
    planes::<2, 32>(&block[16..80], &mut out.codes, |_, code| code);
}

/// `high(32) low(64) scales_low(8) scales_high(4) d(2)`. Codes are 2-bit planes of 32 under 1-bit planes of 32, around
/// 4. The sixteen scales are 4-bit planes of 8 under 2-bit planes of 4, around 32.
pub(crate) fn q3_k(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 108);
    let mut scales = [0; 16];
    planes::<4, 8>(&block[96..104], &mut scales, |_, low| low - 32);
    planes::<2, 4>(&block[104..108], &mut scales, |scale, high| scale + 16 * high);
    out.scales = scales.map(i16::from);
    planes::<2, 32>(&block[32..96], &mut out.codes, |_, low| low - 4);
    planes::<1, 32>(&block[..32], &mut out.codes, |code, high| code + 4 * high);
}

/// `d(2) dmin(2) scales(12) codes(128)`. The codes are 4-bit planes of 32.
pub(crate) fn q4_k(block: &[u8], out: &mut IntegerBlock) {
    steps_scales_and_minimums(block, out);
    planes::<4, 32>(&block[16..144], &mut out.codes, |_, code| code);
}

/// `d(2) dmin(2) scales(12) high(32) low(128)`. Codes are 4-bit planes of 32 under 1-bit planes of 32.
pub(crate) fn q5_k(block: &[u8], out: &mut IntegerBlock) {
    steps_scales_and_minimums(block, out);
    planes::<4, 32>(&block[48..176], &mut out.codes, |_, low| low);
    planes::<1, 32>(&block[16..48], &mut out.codes, |code, high| code + 16 * high);
}

/// `low(128) high(64) scales(16) d(2)`. Codes are 4-bit planes of 64 under 2-bit planes of 32, around 32. Each 16 values
/// have a signed byte for a scale.
pub(crate) fn q6_k(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 208);
    out.scales = std::array::from_fn(|group| i16::from(block[192 + group].cast_signed()));
    planes::<4, 64>(&block[..128], &mut out.codes, |_, low| low - 32);
    planes::<2, 32>(&block[128..192], &mut out.codes, |code, high| code + 16 * high);
}

/// The first 16 bytes of Q4_K and Q5_K, which give each 32 values a 6-bit scale and a 6-bit minimum.
///
/// Bytes 4..8 hold scales 0..4 in their low six bits, and bytes 8..12 the minimums likewise. Their top two bits are the
/// top bits of entries 4..8, whose other four are in bytes 12..16: scales in the low nibbles, minimums in the high.
fn steps_scales_and_minimums(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 0);
    out.dmin = f16_at(block, 2);
    for (entries, first, shift) in [(&mut out.scales, 4, 0), (&mut out.minimums, 8, 4)] {
        let pairs = entries.as_chunks_mut::<2>().0;
        for index in 0..4 {
            let (byte, nibble) = (block[first + index], block[12 + index] >> shift & 15);
            pairs[index] = [i16::from(byte & 63); 2];
            pairs[index + 4] = [i16::from(byte >> 6 << 4 | nibble); 2];
        }
    }
}
