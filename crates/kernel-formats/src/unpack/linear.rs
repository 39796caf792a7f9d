//! Formats with one step per block and evenly spaced codes.

use super::{f16_at, field, planes};
use crate::block::IntegerBlock;

/// `d(2) signs(16)`: 128 values, one bit each in order. A set bit is +1 and a clear one −1.
pub(crate) fn q1_0(block: &[u8], out: &mut IntegerBlock) {
    out.d.fill(f16_at(block, 0));
    planes::<1, 1>(&block[2..18], &mut out.codes, |_, bit| 2 * bit - 1);
}

/// `d(2) codes(16)`: 64 values, two bits each in order, around 1.
pub(crate) fn q2_0(block: &[u8], out: &mut IntegerBlock) {
    out.d.fill(f16_at(block, 0));
    planes::<2, 1>(&block[2..18], &mut out.codes, |_, code| code - 1);
}

/// `d(2) codes(16)`: values 0..16 in the low nibbles and 16..32 in the high ones, around 8.
pub(crate) fn q4_0(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 0);
    planes::<4, 16>(&block[2..18], &mut out.codes, |_, code| code - 8);
}

/// `d(2) m(2) codes(16)`: nibbles as in Q4_0, counted up from `m`.
pub(crate) fn q4_1(block: &[u8], out: &mut IntegerBlock) {
    step_and_base(block, out);
    planes::<4, 16>(&block[4..20], &mut out.codes, |_, code| code);
}

/// `d(2) high(4) low(16)`: nibbles as in Q4_0 under a fifth bit per value in order, around 16.
pub(crate) fn q5_0(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 0);
    five_bit_codes(&block[2..22], 16, out);
}

/// `d(2) m(2) high(4) low(16)`: codes as in Q5_0, counted up from `m`.
pub(crate) fn q5_1(block: &[u8], out: &mut IntegerBlock) {
    step_and_base(block, out);
    five_bit_codes(&block[4..24], 0, out);
}

/// `d(2) codes(32)`: signed bytes in order.
pub(crate) fn q8_0(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 0);
    for (code, byte) in out.codes.iter_mut().zip(&block[2..34]) {
        *code = byte.cast_signed();
    }
}

/// Adding `m` is subtracting one minimum with a step of `−m`.
fn step_and_base(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 0);
    out.dmin = -f16_at(block, 2);
    out.minimums.fill(1);
}

#[inline(always)]
fn five_bit_codes(bytes: &[u8], zero: i8, out: &mut IntegerBlock) {
    let (high, low) = bytes.split_at(4);
    planes::<4, 16>(low, &mut out.codes, |_, low| low - zero);
    for (index, code) in out.codes[..32].iter_mut().enumerate() {
        *code += 16 * field::<1>(high, index).cast_signed();
    }
}
