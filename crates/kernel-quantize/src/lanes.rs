//! A vector of f32 whose lanes never meet, so that a result does not depend on how many there are.
//!
//! Every operation is exact or correctly rounded, and none is fused. `min` and `max` differ among instruction sets for
//! a NaN and in the sign of a zero: so the searches make no NaN, never read a sign bit, and never write a −0.
//!
//! All that touches these types must be `#[inline(always)]`, closures included, or it loses the target features.

use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub};
use std::slice;

use bytemuck::Pod;
use pulp::{Simd, cast};

/// Adding this rounds any magnitude under 2²² to an integer, and leaves that in the low bits in two's complement.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

#[derive(Clone, Copy)]
pub(crate) struct Lanes<S: Simd> {
    simd: S,
    values: S::f32s,
}

/// Holds an array of lanes. Alone they are aligned only as an f32 is, and a load across two cache lines costs double.
#[repr(align(64))]
pub(crate) struct Aligned<T>(pub(crate) T);

#[derive(Clone, Copy)]
pub(crate) struct Mask<S: Simd> {
    simd: S,
    set: S::m32s,
}

/// Lanes, or one number for all of them.
pub(crate) trait Operand<S: Simd>: Copy {
    fn spread(self, simd: S) -> S::f32s;
}

impl<S: Simd> Operand<S> for f32 {
    #[inline(always)]
    fn spread(self, simd: S) -> S::f32s {
        simd.splat_f32s(self)
    }
}

impl<S: Simd> Operand<S> for Lanes<S> {
    #[inline(always)]
    fn spread(self, _: S) -> S::f32s {
        self.values
    }
}

impl<S: Simd> Mask<S> {
    #[inline(always)]
    pub(crate) fn select(self, if_set: impl Operand<S>, if_clear: impl Operand<S>) -> Lanes<S> {
        let simd = self.simd;
        Lanes { simd, values: simd.select_f32s(self.set, if_set.spread(simd), if_clear.spread(simd)) }
    }
}

impl<S: Simd> Lanes<S> {
    pub(crate) const COUNT: usize = size_of::<S::f32s>() / size_of::<f32>();

    #[inline(always)]
    pub(crate) fn zero(simd: S) -> Self {
        Self { simd, values: simd.splat_f32s(0.0) }
    }

    #[inline(always)]
    pub(crate) fn simd(self) -> S {
        self.simd
    }

    /// As many lanes again, all with this value.
    #[inline(always)]
    pub(crate) fn splat(self, value: f32) -> Self {
        self.with(value.spread(self.simd))
    }

    #[inline(always)]
    fn with(self, values: S::f32s) -> Self {
        Self { values, ..self }
    }

    #[inline(always)]
    pub(crate) fn get<T: Pod>(&self, lane: usize) -> T {
        bytemuck::cast_slice(slice::from_ref(&self.values))[lane]
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, lane: usize, value: f32) {
        bytemuck::cast_slice_mut(slice::from_mut(&mut self.values))[lane] = value;
    }

    #[inline(always)]
    pub(crate) fn below(self, other: impl Operand<S>) -> Mask<S> {
        Mask { simd: self.simd, set: self.simd.less_than_f32s(self.values, other.spread(self.simd)) }
    }

    #[inline(always)]
    pub(crate) fn above(self, other: impl Operand<S>) -> Mask<S> {
        Mask { simd: self.simd, set: self.simd.less_than_f32s(other.spread(self.simd), self.values) }
    }

    #[inline(always)]
    pub(crate) fn min(self, other: impl Operand<S>) -> Self {
        self.with(self.simd.min_f32s(self.values, other.spread(self.simd)))
    }

    #[inline(always)]
    pub(crate) fn max(self, other: impl Operand<S>) -> Self {
        self.with(self.simd.max_f32s(self.values, other.spread(self.simd)))
    }

    #[inline(always)]
    pub(crate) fn clamp(self, least: impl Operand<S>, most: impl Operand<S>) -> Self {
        self.max(least).min(most)
    }

    #[inline(always)]
    pub(crate) fn abs(self) -> Self {
        self.keep_bits(!(1 << 31))
    }

    #[inline(always)]
    pub(crate) fn square(self) -> Self {
        self * self
    }

    /// To the nearest integer, and halves to the even one. For magnitudes under 2²².
    #[inline(always)]
    pub(crate) fn round(self) -> Self {
        self + ROUNDER - ROUNDER
    }

    /// To the nearest integer from `least` to `most`. Comparing the bits leaves the adders free, which set the pace.
    #[inline(always)]
    pub(crate) fn round_within(self, least: impl Operand<S>, most: impl Operand<S>) -> Self {
        let simd = self.simd;
        let (least, most) = (self.with(least.spread(simd)) + ROUNDER, self.with(most.spread(simd)) + ROUNDER);
        let raised = simd.max_i32s(cast((self + ROUNDER).values), cast(least.values));
        self.with(cast(simd.min_i32s(raised, cast(most.values)))) - ROUNDER
    }

    /// Four small integers as the bytes of one word, the first lowest.
    #[inline(always)]
    pub(crate) fn bytes(integers: &[Self; 4]) -> Self {
        let simd = integers[0].simd;
        let mut word = simd.splat_u32s(0);
        for (at, &integer) in integers.iter().enumerate() {
            let byte = cast((integer + ROUNDER).keep_bits(0xff).values);
            word = simd.or_u32s(word, simd.mul_u32s(byte, simd.splat_u32s(1 << (8 * at))));
        }
        Self { simd, values: cast(word) }
    }

    /// `self / divisor`, or 0 where the divisor is as good as 0.
    #[inline(always)]
    pub(crate) fn over(self, divisor: Self) -> Self {
        divisor.abs().above(1e-30).select(self / divisor, 0.0)
    }

    #[inline(always)]
    pub(crate) fn inverse(self) -> Self {
        self.splat(1.0).over(self)
    }

    /// The largest power of two that the magnitude reaches, or 0 below the normal numbers.
    #[inline(always)]
    pub(crate) fn binade(self) -> Self {
        self.keep_bits(0xff << 23)
    }

    /// Overwrites the seven lowest bits, so that a cost says what it is the cost of.
    #[inline(always)]
    pub(crate) fn tagged(self, tag: u8) -> Self {
        self.keep_bits(!0x7f).set_bits(tag.into())
    }

    #[inline(always)]
    pub(crate) fn untagged(self) -> Self {
        self.keep_bits(!0x7f)
    }

    #[inline(always)]
    pub(crate) fn tag(self) -> Self {
        self.keep_bits(0x7f).set_bits(ROUNDER.to_bits()) - ROUNDER
    }

    /// `min` for lanes that are not negative. On the bits it has less latency, and a tagged 0 is no slow subnormal.
    #[inline(always)]
    pub(crate) fn min_by_bits(self, other: Self) -> Self {
        self.with(cast(self.simd.min_u32s(cast(self.values), cast(other.values))))
    }

    #[inline(always)]
    fn keep_bits(self, bits: u32) -> Self {
        self.with(cast(self.simd.and_u32s(cast(self.values), self.simd.splat_u32s(bits))))
    }

    #[inline(always)]
    fn set_bits(self, bits: u32) -> Self {
        self.with(cast(self.simd.or_u32s(cast(self.values), self.simd.splat_u32s(bits))))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $operation:ident,)*) => {$(
        impl<S: Simd, T: Operand<S>> $name<T> for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                self.with(self.simd.$operation(self.values, other.spread(self.simd)))
            }
        }
    )*};
}

operators! { Add add add_f32s, Sub sub sub_f32s, Mul mul mul_f32s, Div div div_f32s, }

impl<S: Simd> AddAssign for Lanes<S> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<S: Simd> Neg for Lanes<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.with(self.simd.neg_f32s(self.values))
    }
}

/// In each lane, the first of the choices offered that had the least error.
#[derive(Clone, Copy)]
pub(crate) struct Best<S: Simd, const N: usize> {
    pub(crate) error: Lanes<S>,
    pub(crate) choice: [Lanes<S>; N],
}

impl<S: Simd, const N: usize> Best<S, N> {
    #[inline(always)]
    pub(crate) fn new(simd: S) -> Self {
        let zero = Lanes::zero(simd);
        Self { error: zero.splat(f32::INFINITY), choice: [zero; N] }
    }

    #[inline(always)]
    pub(crate) fn offer(&mut self, error: Lanes<S>, choice: [Lanes<S>; N]) {
        let better = error.below(self.error);
        self.error = better.select(error, self.error);
        for (kept, offered) in self.choice.iter_mut().zip(choice) {
            *kept = better.select(offered, *kept);
        }
    }
}
