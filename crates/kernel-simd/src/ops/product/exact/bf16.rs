//! The bf16 precision: fused steps on activations that are rounded to bf16, and two other ways to the same bits.

use std::marker::PhantomData;

use super::microkernel::{Arithmetic, Turn, Vector};
use crate::isa::lanes::Lanes;
use crate::isa::pair_dot::PairDot;
use crate::weights::element::{Bf16, F32};

/// The nearest bf16, or the even one of two, in the high half of a word.
#[inline(always)]
pub(super) fn round(x: f32) -> u32 {
    let rounded = x.to_bits().wrapping_add(0x7fff + (x.to_bits() >> 16 & 1)) & 0xffff_0000;
    if x.is_nan() { f32::NAN.to_bits() } else { rounded }
}

/// Orders bf16 by magnitude, with zero last. The high byte is at most the value's exponent field, unless that is zero.
#[inline(always)]
pub(super) fn rank(bf16: u16) -> u16 {
    (bf16 << 1).wrapping_sub(1)
}

/// The least exponent field that weights need for [`Pairs`], by activations whose least [`rank`] is this.
///
/// A bf16 with the field `e` is a multiple of 2^(`e` − 134). So if two fields add up to 142, the product is a multiple
/// of 2⁻¹²⁶. Then so is every rounded sum of such products, and none is subnormal.
pub(super) fn safe_exponent(least: u16) -> Option<u8> {
    let exponent = (least >> 8) as u8;
    (exponent > 0).then(|| 142u8.saturating_sub(exponent).max(1))
}

/// Two fused steps in one instruction, which is right unless it meets a subnormal.
pub(super) struct Pairs<D>(PhantomData<D>);

impl<D: PairDot> Arithmetic for Pairs<D> {
    type Token = D;
    type Lanes = D::Lanes;
    type Element = Bf16;
    const SHARED_BY: usize = 1;

    #[inline(always)]
    fn lanes(dot: D) -> D::Lanes {
        dot.lanes()
    }

    #[inline(always)]
    fn weights(l: D::Lanes, bytes: &[u8], _: usize) -> Vector<Self> {
        l.load(bytes)
    }

    #[inline(always)]
    fn add(dot: D, sum: Vector<Self>, w: Vector<Self>, x: &Turn, index: usize) -> Vector<Self> {
        dot.add_pairs(sum, w, dot.lanes().splat_f32(x[index]))
    }

    /// The least [`rank`].
    #[inline(always)]
    fn note(dot: D, least: Vector<Self>, w: Vector<Self>) -> Vector<Self> {
        let l = dot.lanes();
        dot.min16(least, l.add16(l.add16(w, w), l.splat(!0)))
    }

    #[inline(always)]
    fn is_safe(least: Vector<Self>, exponent: u8) -> bool {
        let ranks = bytemuck::cast_slice::<_, u16>(std::slice::from_ref(&least));
        ranks.iter().fold(true, |safe, &rank| safe & (rank >= u16::from(exponent) << 8))
    }
}

/// A fused step on lanes that have none. The product is exact in f64, which has so many more bits than f32 that
/// rounding the sum to both changes nothing.
pub(super) struct InF64<L>(PhantomData<L>);

impl<L: Lanes> Arithmetic for InF64<L> {
    type Token = L;
    type Lanes = L;
    type Element = F32;
    const SHARED_BY: usize = 1;

    #[inline(always)]
    fn lanes(l: L) -> L {
        l
    }

    #[inline(always)]
    fn weights(l: L, bytes: &[u8], _: usize) -> L::V {
        l.load(bytes)
    }

    #[inline(always)]
    fn add(_: L, sum: L::V, w: L::V, x: &Turn, index: usize) -> L::V {
        let (mut sums, w) = ([sum], [w]);
        for (sum, &w) in
            bytemuck::cast_slice_mut::<_, f32>(&mut sums).iter_mut().zip(bytemuck::cast_slice::<_, f32>(&w))
        {
            *sum = (f64::from(*sum) + f64::from(x[index]) * f64::from(w)) as f32;
        }
        sums[0]
    }
}
