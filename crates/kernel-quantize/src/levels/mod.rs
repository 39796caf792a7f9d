//! The integers that a format can store for a group, and which of them lie nearest to given values.

pub(crate) mod book;

use std::panic::RefUnwindSafe;

use pulp::Simd;

use crate::floats::Floats;
use crate::group::Group;
use crate::lanes::Lanes;

pub(crate) trait Levels: Send + Sync + RefUnwindSafe + 'static {
    /// The largest magnitude.
    fn outermost(&self) -> f32;

    /// Whether a negative step reaches values that a positive one does not.
    fn lopsided(&self) -> bool;

    /// The one level that all of a group can take together, if not every level is such.
    fn only_flat_level(&self) -> Option<f32> {
        None
    }

    /// Finds the levels nearest to the values times `inverse`, and calls `each(value, weight, level)` in order.
    fn nearest<S: Simd>(&self, group: Group<S>, inverse: Lanes<S>, each: impl FnMut(Lanes<S>, Lanes<S>, Lanes<S>));
}

/// Every integer from `least` to `most`.
#[derive(Clone, Copy)]
pub(crate) struct Even {
    pub(crate) least: f32,
    pub(crate) most: f32,
}

impl Levels for Even {
    fn outermost(&self) -> f32 {
        self.most.max(-self.least)
    }

    fn lopsided(&self) -> bool {
        self.least != -self.most
    }

    #[inline(always)]
    fn nearest<S: Simd>(&self, group: Group<S>, inverse: Lanes<S>, mut each: impl FnMut(Lanes<S>, Lanes<S>, Lanes<S>)) {
        for (&value, &weight) in group.pairs() {
            each(value, weight, (value * inverse).round_within(self.least, self.most));
        }
    }
}

/// Levels that are the numbers of a short float.
impl Levels for Floats {
    fn outermost(&self) -> f32 {
        self.most
    }

    fn lopsided(&self) -> bool {
        false
    }

    #[inline(always)]
    fn nearest<S: Simd>(&self, group: Group<S>, inverse: Lanes<S>, mut each: impl FnMut(Lanes<S>, Lanes<S>, Lanes<S>)) {
        for (&value, &weight) in group.pairs() {
            each(value, weight, Floats::nearest(*self, value * inverse));
        }
    }
}

/// A few levels at any spacing.
pub(crate) struct Table<const N: usize> {
    ascending: [f32; N],
    /// Half way from each level to the one before it.
    thresholds: [f32; N],
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(mut levels: [i8; N]) -> Self {
        levels.sort_unstable();
        let ascending = levels.map(f32::from);
        Self { ascending, thresholds: std::array::from_fn(|at| (ascending[at.max(1) - 1] + ascending[at]) / 2.0) }
    }
}

impl<const N: usize> Levels for Table<N> {
    fn outermost(&self) -> f32 {
        self.ascending[N - 1].max(-self.ascending[0])
    }

    fn lopsided(&self) -> bool {
        self.ascending[0] != -self.ascending[N - 1]
    }

    #[inline(always)]
    fn nearest<S: Simd>(&self, group: Group<S>, inverse: Lanes<S>, mut each: impl FnMut(Lanes<S>, Lanes<S>, Lanes<S>)) {
        for (&value, &weight) in group.pairs() {
            let (target, mut level) = (value * inverse, value.splat(self.ascending[0]));
            for at in 1..N {
                level = target.above(self.thresholds[at]).select(self.ascending[at], level);
            }
            each(value, weight, level);
        }
    }
}
