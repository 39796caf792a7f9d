//! Formats with one step per block and evenly spaced codes.

use super::{planes, put_f16};
use crate::block::Block;

pub(crate) fn q1_0(block: &Block, out: &mut [u8]) {
    put_f16(block.d[0], out);
    planes::<1, 1>(&block.levels, &mut out[2..18], |level| (level + 1) >> 1);
}

pub(crate) fn q2_0(block: &Block, out: &mut [u8]) {
    put_f16(block.d[0], out);
    planes::<2, 1>(&block.levels, &mut out[2..18], |level| level + 1);
}

pub(crate) fn q4_0(block: &Block, out: &mut [u8]) {
    put_f16(block.d[0], out);
    planes::<4, 16>(&block.levels, &mut out[2..18], |level| level + 8);
}

pub(crate) fn q4_1(block: &Block, out: &mut [u8]) {
    step_and_base(block, out);
    planes::<4, 16>(&block.levels, &mut out[4..20], |level| level);
}

pub(crate) fn q5_0(block: &Block, out: &mut [u8]) {
    put_f16(block.d[0], out);
    five_bit_codes(block, 16, &mut out[2..22]);
}

pub(crate) fn q5_1(block: &Block, out: &mut [u8]) {
    step_and_base(block, out);
    five_bit_codes(block, 0, &mut out[4..24]);
}

pub(crate) fn q8_0(block: &Block, out: &mut [u8]) {
    put_f16(block.d[0], out);
    planes::<8, 32>(&block.levels, &mut out[2..34], |level| level);
}

fn step_and_base(block: &Block, out: &mut [u8]) {
    put_f16(block.d[0], out);
    put_f16(-block.dmin, &mut out[2..]);
}

#[inline(always)]
fn five_bit_codes(block: &Block, zero: i8, out: &mut [u8]) {
    planes::<1, 1>(&block.levels, &mut out[..4], |level| (level + zero) >> 4);
    planes::<4, 16>(&block.levels, &mut out[4..], |level| level + zero);
}
