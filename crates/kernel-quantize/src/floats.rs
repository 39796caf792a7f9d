//! The short floats in which blocks store their steps, and two formats their levels.

use pulp::Simd;

use crate::lanes::{Lanes, ROUNDER};

/// The numbers of a binary float format, with its subnormals.
#[derive(Clone, Copy)]
pub(crate) struct Floats {
    /// The gap between 1 and the next number.
    pub(crate) epsilon: f32,
    pub(crate) least: f32,
    pub(crate) most: f32,
}

impl Floats {
    pub(crate) const F16: Self = Self { epsilon: 1.0 / 1024.0, least: 1.0 / (1 << 24) as f32, most: 65504.0 };
    /// The levels of MXFP4 and NVFP4: E2M1, doubled to make them integers.
    pub(crate) const TWICE_E2M1: Self = Self { epsilon: 0.5, least: 1.0, most: 12.0 };
    /// NVFP4's steps: E4M3, halved because the levels are doubled.
    pub(crate) const HALF_E4M3: Self = Self { epsilon: 1.0 / 8.0, least: 1.0 / 1024.0, most: 224.0 };
    /// MXFP4's steps, for a block whose largest magnitude has been brought under 4.
    pub(crate) const POWERS_OF_TWO: Self = Self { epsilon: 1.0, least: 1.0 / 8.0, most: 0.5 };

    /// The same numbers times a power of two.
    pub(crate) const fn times(self, factor: f32) -> Self {
        Self { least: self.least * factor, most: self.most * factor, ..self }
    }

    #[inline(always)]
    fn gap<S: Simd>(self, at: Lanes<S>) -> Lanes<S> {
        (at.binade() * self.epsilon).max(self.least)
    }

    /// Never −0.
    #[inline(always)]
    pub(crate) fn nearest<S: Simd>(self, value: Lanes<S>) -> Lanes<S> {
        let value = value.clamp(-self.most, self.most);
        let rounder = self.gap(value) * ROUNDER;
        value + rounder - rounder
    }

    /// Rounds away from zero, so that a step still reaches and never underflows. What lies a hair past a number, as a
    /// quotient that should be exact does, still goes to that number.
    #[inline(always)]
    pub(crate) fn outward<S: Simd>(self, value: Lanes<S>) -> Lanes<S> {
        let size = value.abs();
        let size = size.above(0.0).select((size + self.gap(size) * 0.49).max(self.least), 0.0);
        self.nearest(value.below(0.0).select(-size, size))
    }

    #[inline(always)]
    pub(crate) fn down<S: Simd>(self, value: Lanes<S>) -> Lanes<S> {
        self.nearest(value - self.gap(value) * 0.499)
    }
}
