//! Formats of 256 values that are each −1, 0 or 1 times the step.

use super::{f16_at, planes};
use crate::block::IntegerBlock;

/// `digits(32) digits(16) digits(4) d(2)`. A byte is a fraction of 256 whose leading base-3 digits are codes around 1:
/// five digits in the first two runs and four in the last. Each run gives all its first digits, then all its second.
pub(crate) fn tq1_0(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 52);
    digits(&block[..32], &mut out.codes[..160]);
    digits(&block[32..48], &mut out.codes[160..240]);
    digits(&block[48..52], &mut out.codes[240..]);
}

/// `codes(64) d(2)`: 2-bit planes of 32, around 1.
pub(crate) fn tq2_0(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = f16_at(block, 64);
    planes::<2, 32>(&block[..64], &mut out.codes, |_, code| code - 1);
}

#[inline(always)]
fn digits(run: &[u8], codes: &mut [i8]) {
    for (codes, power) in codes.chunks_exact_mut(run.len()).zip([1, 3, 9, 27, 81]) {
        for (code, byte) in codes.iter_mut().zip(run) {
            // The wrapping product drops the digits before this one, and tripling lifts this one past the point.
            *code = ((3 * u16::from(byte.wrapping_mul(power))) >> 8) as i8 - 1;
        }
    }
}
