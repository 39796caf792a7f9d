//! Formats with one step per block and evenly spaced codes.

use super::{planes, put_f16};
use crate::block::BlockParts;

pub(crate) fn q1_0(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    planes::<1, 1>(&block.levels, &mut out[2..18], |level| (level + 1) >> 1);
}

pub(crate) fn q2_0(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    planes::<2, 1>(&block.levels, &mut out[2..18], |level| level + 1);
}

#[inline]
pub(crate) fn q4_0(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    planes::<4, 16>(&block.levels, &mut out[2..18], |level| level + 8);
}

#[inline]
pub(crate) fn q4_1(block: &BlockParts, out: &mut [u8]) {
    step_and_base(block, out);
    planes::<4, 16>(&block.levels, &mut out[4..20], |level| level);
}

#[inline]
pub(crate) fn q5_0(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    five_bit_codes(block, 16, &mut out[2..22]);
}

#[inline]
pub(crate) fn q5_1(block: &BlockParts, out: &mut [u8]) {
    step_and_base(block, out);
    five_bit_codes(block, 0, &mut out[4..24]);
}

#[inline]
pub(crate) fn q8_0(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    planes::<8, 32>(&block.levels, &mut out[2..34], |level| level);
}

#[inline(always)]
fn step_and_base(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    put_f16(block.base, &mut out[2..]);
}

#[inline(always)]
fn five_bit_codes(block: &BlockParts, zero: i8, out: &mut [u8]) {
    planes::<1, 1>(&block.levels, &mut out[..4], |level| (level + zero) >> 4);
    planes::<4, 16>(&block.levels, &mut out[4..], |level| level + zero);
}
