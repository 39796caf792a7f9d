//! Formats of 256 values that are each −1, 0 or 1 times the step.

use super::{planes, put_f16};
use crate::block::BlockParts;

pub(crate) fn tq1_0(block: &BlockParts, out: &mut [u8]) {
    digits(&block.levels[..160], &mut out[..32]);
    digits(&block.levels[160..240], &mut out[32..48]);
    digits(&block.levels[240..], &mut out[48..52]);
    put_f16(block.d[0], &mut out[52..]);
}

pub(crate) fn tq2_0(block: &BlockParts, out: &mut [u8]) {
    planes::<2, 32>(&block.levels, &mut out[..64], |level| level + 1);
    put_f16(block.d[0], &mut out[64..]);
}

#[inline(always)]
fn digits(levels: &[i8], run: &mut [u8]) {
    for (levels, power) in levels.chunks_exact(run.len()).zip([81, 27, 9, 3, 1]) {
        for (byte, level) in run.iter_mut().zip(levels) {
            *byte += power * (level + 1).cast_unsigned();
        }
    }
    for byte in run {
        // From a fraction of 3⁵ to one of 256. Rounding up keeps the leading digits, since reading them rounds down.
        *byte = (u16::from(*byte) * 256).div_ceil(243) as u8;
    }
}
