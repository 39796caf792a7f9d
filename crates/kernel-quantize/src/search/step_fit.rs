//! Trials and fits for a group that has a step and no offset.

use pulp::Simd;

use crate::group::Group;
use crate::lanes::Lanes;
use crate::levels::Levels;

/// The error under fixed levels, as `least + curvature · (s − step)²` for a step `s`.
#[derive(Clone, Copy)]
pub(super) struct Fit<S: Simd> {
    pub(super) step: Lanes<S>,
    pub(super) curvature: Lanes<S>,
    pub(super) least: Lanes<S>,
}

impl<S: Simd> Fit<S> {
    /// From the weighted sums of value times level, of squared levels, and of squared values.
    #[inline(always)]
    pub(super) fn new(along: Lanes<S>, curvature: Lanes<S>, energy: Lanes<S>) -> Self {
        let step = along.over(curvature);
        Self { step, curvature, least: energy - along * step }
    }

    #[inline(always)]
    pub(super) fn trial(levels: &impl Levels, group: Group<S>, inverse: Lanes<S>, energy: Lanes<S>) -> Self {
        let (mut along, mut curvature) = (group.zero(), group.zero());
        levels.nearest(
            group,
            inverse,
            #[inline(always)]
            |value, weight, level| {
                let weighted = weight * level;
                along += weighted * value;
                curvature += weighted * level;
            },
        );
        Self::new(along, curvature, energy)
    }

    #[inline(always)]
    pub(super) fn error(self, step: Lanes<S>) -> Lanes<S> {
        self.least + self.curvature * (step - self.step).square()
    }
}

/// The true error under a step. It is summed from the differences, so that it keeps its precision however small it is.
#[inline(always)]
pub(super) fn error<S: Simd>(levels: &impl Levels, group: Group<S>, step: Lanes<S>) -> Lanes<S> {
    let mut sum = group.zero();
    levels.nearest(
        group,
        step.inverse(),
        #[inline(always)]
        |value, weight, level| sum += weight * (value - step * level).square(),
    );
    sum
}

#[inline(always)]
pub(super) fn write_levels<S: Simd>(levels: &impl Levels, group: Group<S>, step: Lanes<S>, out: &mut [Lanes<S>]) {
    let mut at = 0;
    levels.nearest(
        group,
        step.inverse(),
        #[inline(always)]
        |_, _, level| {
            out[at] = level;
            at += 1;
        },
    );
}
