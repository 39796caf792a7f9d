//! Trials and fits for a group that decodes as `step · level + offset`, with levels from 0 to a top one.

use pulp::Simd;

use crate::group::Group;
use crate::lanes::{Best, Lanes};

/// How far the middle of the values' range lies from that of the levels, in the trials of a sweep.
const SHIFTS: [Option<f32>; 3] = [None, Some(-SHIFT), Some(SHIFT)];
const SHIFT: f32 = 1.0 / 3.0;

/// The error under fixed levels. For a step `s` and an offset `o`, and the group's total weight and mean, it is
/// `least + curvature · (s − step)² + weight · (s · centre + o − mean)²`.
#[derive(Clone, Copy)]
pub(super) struct Fit<S: Simd> {
    pub(super) step: Lanes<S>,
    pub(super) curvature: Lanes<S>,
    /// The weighted mean of the levels.
    pub(super) centre: Lanes<S>,
    pub(super) least: Lanes<S>,
}

impl<S: Simd> Fit<S> {
    #[inline(always)]
    pub(super) fn zero(simd: S) -> Self {
        let zero = Lanes::zero(simd);
        Self { step: zero, curvature: zero, centre: zero, least: zero }
    }
}

/// A group with the sums that all its fits share.
#[derive(Clone, Copy)]
pub(super) struct OffsetGroup<'a, S: Simd> {
    pub(super) group: Group<'a, S>,
    top: f32,
    pub(super) weight: Lanes<S>,
    per_weight: Lanes<S>,
    pub(super) mean: Lanes<S>,
    /// The error of decoding every value as the mean.
    spread: Lanes<S>,
}

impl<'a, S: Simd> OffsetGroup<'a, S> {
    #[inline(always)]
    pub(super) fn new(group: Group<'a, S>, top: f32) -> Self {
        let (mut total, mut sum, mut spread) = (group.zero(), group.zero(), group.zero());
        for (&value, &weight) in group.pairs() {
            total += weight;
            sum += weight * value;
        }
        let mean = sum / total;
        for (&value, &weight) in group.pairs() {
            spread += weight * (value - mean).square();
        }
        Self { group, top, weight: total, per_weight: total.inverse(), mean, spread }
    }

    #[inline(always)]
    pub(super) fn trial(&self, inverse: Lanes<S>, offset: Lanes<S>) -> Fit<S> {
        let [fit] = self.trials(inverse, offset, [None]);
        fit
    }

    /// A trial for each shift of the offset by less than half a level. They share the scaling and the clamping.
    ///
    /// Values and levels are counted from the mean and its level. Otherwise a large offset or one heavy weight would
    /// leave the sums no precision.
    #[inline(always)]
    fn trials<const N: usize>(&self, inverse: Lanes<S>, offset: Lanes<S>, shifts: [Option<f32>; N]) -> [Fit<S>; N] {
        let middle = (self.mean - offset) * inverse;
        let origin = middle.round_within(0.0, self.top);
        let (phase, least, most) = (middle - origin, -origin, -origin + self.top);
        let mut sums = [[self.group.zero(); 3]; N];
        for (&value, &weight) in self.group.pairs() {
            let value = value - self.mean;
            let target = (value * inverse + phase).clamp(least, most);
            for ([sum, squares, along], shift) in sums.iter_mut().zip(shifts) {
                let level = if let Some(shift) = shift { target + shift } else { target }.round();
                let weighted = weight * level;
                *sum += weighted;
                *squares += weighted * level;
                *along += weighted * value;
            }
        }
        let mut fits = [Fit::zero(self.group.simd()); N];
        for (fit, sums) in fits.iter_mut().zip(sums) {
            *fit = self.fit(sums, origin);
        }
        fits
    }

    /// From the weighted sums of levels, of their squares, and of value times level.
    #[inline(always)]
    fn fit(&self, [sum, squares, along]: [Lanes<S>; 3], origin: Lanes<S>) -> Fit<S> {
        let centre = sum * self.per_weight;
        let curvature = squares - sum * centre;
        // Levels that are all equal say nothing of the step.
        let varied = curvature.above(squares * 1e-5);
        let (curvature, along) = (varied.select(curvature, 0.0), varied.select(along, 0.0));
        let step = along.over(curvature).max(0.0);
        Fit { step, curvature, centre: centre + origin, least: self.spread - along * step }
    }

    #[inline(always)]
    pub(super) fn fitted_error(&self, fit: Fit<S>, step: Lanes<S>, offset: Lanes<S>) -> Lanes<S> {
        let drift = offset - self.offset_for(fit, step);
        fit.least + fit.curvature * (step - fit.step).square() + self.weight * drift.square()
    }

    /// The best offset under a step.
    #[inline(always)]
    pub(super) fn offset_for(&self, fit: Fit<S>, step: Lanes<S>) -> Lanes<S> {
        self.mean - step * fit.centre
    }

    /// The best step under an offset.
    #[inline(always)]
    pub(super) fn step_for(&self, fit: Fit<S>, offset: Lanes<S>) -> Lanes<S> {
        let pull = self.weight * fit.centre;
        (fit.curvature * fit.step + pull * (self.mean - offset)).over(fit.curvature + pull * fit.centre).max(0.0)
    }

    /// The best step and offset, where the offset may not pass `ceiling`.
    #[inline(always)]
    pub(super) fn solve(&self, fit: Fit<S>, ceiling: f32) -> [Lanes<S>; 2] {
        let free = self.offset_for(fit, fit.step);
        let offset = free.min(ceiling);
        [free.above(ceiling).select(self.step_for(fit, offset), fit.step), offset]
    }

    #[inline(always)]
    fn level(&self, value: Lanes<S>, inverse: Lanes<S>, offset: Lanes<S>) -> Lanes<S> {
        ((value - offset) * inverse).round_within(0.0, self.top)
    }

    /// The true error.
    #[inline(always)]
    pub(super) fn error(&self, step: Lanes<S>, offset: Lanes<S>) -> Lanes<S> {
        let (inverse, mut sum) = (step.inverse(), self.group.zero());
        for (&value, &weight) in self.group.pairs() {
            sum += weight * (value - offset - step * self.level(value, inverse, offset)).square();
        }
        sum
    }

    #[inline(always)]
    pub(super) fn write_levels(&self, step: Lanes<S>, offset: Lanes<S>, out: &mut [Lanes<S>]) {
        let inverse = step.inverse();
        for (level, &value) in out.iter_mut().zip(self.group.values) {
            *level = self.level(value, inverse, offset);
        }
    }
}

/// Guesses at a step and an offset, in levels.
pub(crate) struct OffsetSweep {
    /// The highest level.
    pub(crate) top: f32,
    /// By how much the values' range exceeds the levels'.
    pub(crate) excesses: Vec<f32>,
}

impl OffsetSweep {
    /// Fills `fits` with the best for each excess, and returns the best step and offset of all.
    #[inline(always)]
    pub(super) fn run<S: Simd>(&self, group: &OffsetGroup<S>, ceiling: f32, fits: &mut [Fit<S>]) -> [Lanes<S>; 2] {
        let (least, most) = group.group.ends();
        let least = least.min(ceiling);
        let per_range = (most - least).inverse();
        let mut best_of_all = Best::new(least.simd());
        for (at, (&excess, kept)) in self.excesses.iter().zip(fits).enumerate() {
            // Neighbouring excesses give much the same levels, unless their shifts interleave.
            let stagger = [-SHIFT / 4.0, SHIFT / 4.0][at % 2];
            let (inverse, step) = (per_range * (self.top + excess), (most - least) / (self.top + excess));
            let mut best = Best::new(least.simd());
            for fit in group.trials(inverse, least + step * (excess / 2.0 + stagger), SHIFTS) {
                best.offer(fit.least, [fit.step, fit.curvature, fit.centre]);
            }
            let [step, curvature, centre] = best.choice;
            let [step, offset] = group.solve(Fit { step, curvature, centre, least: best.error }, ceiling);
            *kept = group.trial(step.inverse(), offset);
            let [step, offset] = group.solve(*kept, ceiling);
            best_of_all.offer(group.fitted_error(*kept, step, offset), [step, offset]);
        }
        best_of_all.choice
    }
}
