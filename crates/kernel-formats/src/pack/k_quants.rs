//! The K formats.

use super::{planes, put_f16};
use crate::block::BlockParts;

pub(crate) fn q2_k(block: &BlockParts, out: &mut [u8]) {
    for ((byte, scale), minimum) in out.iter_mut().zip(block.scales).zip(block.minimums) {
        *byte = scale.cast_unsigned() | minimum.cast_unsigned() << 4;
    }
    planes::<2, 32>(&block.levels, &mut out[16..80], |level| level);
    put_f16(block.d[0], &mut out[80..]);
    put_f16(block.dmin, &mut out[82..]);
}

pub(crate) fn q3_k(block: &BlockParts, out: &mut [u8]) {
    planes::<1, 32>(&block.levels, &mut out[..32], |level| (level + 4) >> 2);
    planes::<2, 32>(&block.levels, &mut out[32..96], |level| level + 4);
    planes::<4, 8>(&block.scales, &mut out[96..104], |scale| scale + 32);
    planes::<2, 4>(&block.scales, &mut out[104..108], |scale| (scale + 32) >> 4);
    put_f16(block.d[0], &mut out[108..]);
}

pub(crate) fn q4_k(block: &BlockParts, out: &mut [u8]) {
    steps_scales_and_minimums(block, out);
    planes::<4, 32>(&block.levels, &mut out[16..144], |level| level);
}

pub(crate) fn q5_k(block: &BlockParts, out: &mut [u8]) {
    steps_scales_and_minimums(block, out);
    planes::<1, 32>(&block.levels, &mut out[16..48], |level| level >> 4);
    planes::<4, 32>(&block.levels, &mut out[48..176], |level| level);
}

pub(crate) fn q6_k(block: &BlockParts, out: &mut [u8]) {
    planes::<4, 64>(&block.levels, &mut out[..128], |level| level + 32);
    planes::<2, 32>(&block.levels, &mut out[128..192], |level| (level + 32) >> 4);
    planes::<8, 16>(&block.scales, &mut out[192..208], |scale| scale);
    put_f16(block.d[0], &mut out[208..]);
}

fn steps_scales_and_minimums(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    put_f16(block.dmin, &mut out[2..]);
    for (entries, first, shift) in [(&block.scales, 4, 0), (&block.minimums, 8, 4)] {
        for index in 0..4 {
            let (early, late) = (entries[index].cast_unsigned(), entries[index + 4].cast_unsigned());
            out[first + index] = early | late >> 4 << 6;
            out[12 + index] |= (late & 15) << shift;
        }
    }
}
