//! Formats whose 4-bit codes index a table of 16 values.

use super::{f16_at, field, planes};
use crate::block::IntegerBlock;
use crate::tables::{FP4_VALUES, IQ4_VALUES};

/// `d(2) codes(16)`: values 0..16 in the low nibbles and 16..32 in the high ones.
pub(crate) fn iq4_nl(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 0);
    look_up::<16>(&block[2..18], &IQ4_VALUES, out);
}

/// `d(2) scales_high(2) scales_low(4) codes(128)`. Each 32 values have codes as in IQ4_NL and a scale around 32, whose
/// low four and high two bits are stored in order.
pub(crate) fn iq4_xs(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 0);
    out.scales = std::array::from_fn(|group| {
        i16::from(field::<2>(&block[2..4], group / 2) << 4 | field::<4>(&block[4..8], group / 2)) - 32
    });
    look_up::<16>(&block[8..136], &IQ4_VALUES, out);
}

/// `exponent(1) codes(16)`: nibbles as in IQ4_NL. The step is 2^(exponent − 127), halved because the table is doubled.
pub(crate) fn mxfp4(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f32::from_bits(match u32::from(block[0]) {
        subnormal @ 0..2 => 1 << (21 + subnormal),
        exponent => (exponent - 1) << 23,
    });
    look_up::<16>(&block[1..17], &FP4_VALUES, out);
}

/// `steps(4) codes(32)`: each 16 values have an unsigned E4M3 step, halved because the table is doubled, and 8 bytes of
/// codes, with the first 8 values in the low nibbles.
pub(crate) fn nvfp4(block: &[u8], out: &mut IntegerBlock) {
    out.d = std::array::from_fn(|group| 0.5 * unsigned_e4m3(block[group]));
    look_up::<8>(&block[4..36], &FP4_VALUES, out);
}

/// Four exponent bits with a bias of 7 above three mantissa bits. ggml ignores the top bit, and reads E4M3's NaN as 0.
fn unsigned_e4m3(byte: u8) -> f32 {
    let (exponent, mantissa) = (byte >> 3 & 15, byte & 7);
    match (byte, exponent) {
        (0x7f, _) => 0.0,
        (_, 0) => f32::from(mantissa) / 512.0,
        _ => f32::from_bits((u32::from(exponent) + 127 - 7) << 23 | u32::from(mantissa) << 20),
    }
}

#[inline(always)]
fn look_up<const WIDTH: usize>(bytes: &[u8], table: &[i8; 16], out: &mut IntegerBlock) {
    planes::<4, WIDTH>(bytes, &mut out.codes, |_, index| table[index as usize]);
}
