//! The formula's exponential and soft cap, and the merging of two segments' sums, on any lanes.

use crate::isa::lanes::Lanes;

/// Below this, a weight is +0. So none is denormal, which would cost a hundred cycles wherever it is used.
const LEAST_EXPONENT: f32 = -64.0;

/// 1.5 · 2²³ + 127. Adding it rounds to an integer, and leaves that integer's biased exponent in the low bits.
const SHIFTER: f32 = 12_583_039.0;

/// The bits of a polynomial for `(2^f − 1) / f` on [−½, ½], highest power first.
const POLYNOMIAL: [u32; 5] = [0x3aae_c3ee, 0x3c1e_5f93, 0x3d63_5938, 0x3e75_fd26, 0x3f31_7217];

/// `[P, f, r]` such that `e^y = P · (1 + f·r)`, where `P` is a power of two.
#[inline(always)]
fn parts<L: Lanes>(l: L, y: L::V) -> [L::V; 3] {
    let (log2_e, shifter) = (l.splat_f32(std::f32::consts::LOG2_E), l.splat_f32(SHIFTER));
    let shifted = l.madd(y, log2_e, shifter);
    let fraction = l.madd(y, log2_e, l.sub(shifter, shifted));
    let mut ratio = l.splat(POLYNOMIAL[0]);
    for power in 1..POLYNOMIAL.len() {
        ratio = l.madd(ratio, fraction, l.splat(POLYNOMIAL[power]));
    }
    [l.shl(shifted, 23), fraction, ratio]
}

/// `e^y`, for `y` up to 0.
#[inline(always)]
pub(super) fn exp<L: Lanes>(l: L, y: L::V) -> L::V {
    let [power, fraction, ratio] = parts(l, y);
    l.zero_below(y, l.splat_f32(LEAST_EXPONENT), l.mul(l.madd(ratio, fraction, l.splat_f32(1.0)), power))
}

/// Replaces each score by `cap · tanh(score / cap)`. The scores are whole vectors.
pub(super) fn soft_cap<L: Lanes>(scores: &mut [f32], cap: f32) {
    const SIGN: u32 = 1 << 31;
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            for score in bytemuck::cast_slice_mut::<f32, L::V>(scores) {
                let y = l.mul(l.mask(*score, !SIGN), l.splat_f32(-2.0 / cap));
                let [power, fraction, ratio] = parts(l, l.max(y, l.splat_f32(LEAST_EXPONENT)));
                // `e^y − 1`, with no cancellation near 0.
                let less_one = l.madd(power, l.mul(fraction, ratio), l.sub(power, l.splat_f32(1.0)));
                let capped = l.div(l.mul(l.splat_f32(cap), less_one), l.add(l.splat_f32(2.0), less_one));
                *score = l.or(l.mask(capped, !SIGN), l.mask(*score, SIGN));
            }
        },
    );
}

/// The factors that bring the sums so far, and those of the next segment, to their common maximum.
#[derive(Clone, Copy)]
pub(super) struct Rescaling<V> {
    pub(super) old: V,
    pub(super) new: V,
}

impl<V: Copy> Rescaling<V> {
    /// Raises `maximum` to the segment's.
    #[inline(always)]
    pub(super) fn between<L: Lanes<V = V>>(l: L, maximum: &mut V, segment: V) -> Self {
        let (old, common) = (*maximum, l.max(*maximum, segment));
        *maximum = common;
        Self { old: exp(l, l.sub(old, common)), new: exp(l, l.sub(segment, common)) }
    }

    #[inline(always)]
    pub(super) fn merge<L: Lanes<V = V>>(self, l: L, sum: &mut V, segment: V) {
        *sum = l.madd(segment, self.new, l.mul(*sum, self.old));
    }
}
