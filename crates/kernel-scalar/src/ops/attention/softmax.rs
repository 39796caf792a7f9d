//! The exponential, the soft cap and the merging of segments, as the manual's guarantees write them.

use std::f32::consts::LOG2_E;

use crate::functions::max;
use crate::fused::madd;

/// `1.5 · 2²³ + 127`. Adding it rounds to an integer, and leaves that as a biased exponent in the low bits.
const SHIFTER: f32 = 12_583_039.0;
/// A minimax fit of `(2^f − 1) / f` on `[−½, ½]`, lowest power first.
const POLYNOMIAL: [u32; 5] = [0x3f31_7217, 0x3e75_fd26, 0x3d63_5938, 0x3c1e_5f93, 0x3aae_c3ee];
/// Below this an exponential is 0, so no weight is denormal.
const FLOOR: f32 = -64.0;

/// `(power, f, r)`, where `e^y = power · (1 + f · r)`.
#[inline(always)]
fn parts<const FUSED: bool>(y: f32) -> (f32, f32, f32) {
    let shifted = madd::<FUSED>(y, LOG2_E, SHIFTER);
    let f = madd::<FUSED>(y, LOG2_E, SHIFTER - shifted);
    let mut r = f32::from_bits(POLYNOMIAL[4]);
    for &coefficient in POLYNOMIAL[..4].iter().rev() {
        r = madd::<FUSED>(r, f, f32::from_bits(coefficient));
    }
    (f32::from_bits(shifted.to_bits() << 23), f, r)
}

/// `e^y`, for `y ≤ 0`.
#[inline(always)]
pub(super) fn exp<const FUSED: bool>(y: f32) -> f32 {
    let (power, f, r) = parts::<FUSED>(y);
    if y < FLOOR { 0.0 } else { madd::<FUSED>(r, f, 1.0) * power }
}

/// `limit · tanh(score / limit)`, from `e^y − 1`, which stays accurate near 0.
#[inline(always)]
pub(super) fn cap<const FUSED: bool>(score: f32, limit: f32) -> f32 {
    let y = score.abs() * (-2.0 / limit);
    let (power, f, r) = parts::<FUSED>(if y < FLOOR { FLOOR } else { y });
    let e = madd::<FUSED>(power, f * r, power - 1.0);
    (limit * e / (2.0 + e)).copysign(score)
}

/// The largest of some scores, and the sum of their weights relative to it.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub(super) max: f32,
    pub(super) sum: f32,
}

impl Totals {
    pub(super) const NOTHING: Self = Self { max: f32::MIN, sum: 0.0 };

    /// Takes in a segment, and adds its `mix` of values to `output`.
    #[inline(always)]
    pub(super) fn merge<const FUSED: bool>(&mut self, output: &mut [f32], segment: Self, mix: &[f32]) {
        let most = max(self.max, segment.max);
        let (old, new) = (exp::<FUSED>(self.max - most), exp::<FUSED>(segment.max - most));
        *self = Self { max: most, sum: madd::<FUSED>(segment.sum, new, self.sum * old) };
        for (output, &mix) in output.iter_mut().zip(mix) {
            *output = madd::<FUSED>(mix, new, *output * old);
        }
    }

    /// Adding +0 makes every zero positive.
    #[inline(always)]
    pub(super) fn normalize(self, output: &mut [f32]) {
        let inverse = 1.0 / self.sum;
        output.iter_mut().for_each(|output| *output = if self.sum == 0.0 { 0.0 } else { *output * inverse + 0.0 });
    }
}
