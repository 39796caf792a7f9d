//! An integer scale for each group, under one float step `d`.
//!
//! ```text
//! for each group, sweep, and keep the best fit of each stretch of the sweep
//! for each guess at d
//!   for each group, the fit that loses least at its nearest scale
//! under the best d, try each group's scale and its neighbours on the values
//! fit d to the levels
//! ```

use std::slice::ChunksExact;

use pulp::Simd;

use super::step_fit::{self, Fit};
use super::{MAX_FITS, Search};
use crate::block::{Blocks, MAX_GROUPS};
use crate::floats::Floats;
use crate::group::Group;
use crate::lanes::{Aligned, Best, Lanes};
use crate::levels::Levels;

/// The scales from `least` to `most`, `gap` apart.
#[derive(Clone, Copy)]
pub(crate) struct ScaleRange {
    pub(crate) least: f32,
    pub(crate) most: f32,
    pub(crate) gap: f32,
}

impl ScaleRange {
    #[inline(always)]
    fn nearest<S: Simd>(self, scale: Lanes<S>) -> Lanes<S> {
        if self.gap == 1.0 {
            return scale.round_within(self.least, self.most);
        }
        let last = (self.most - self.least) / self.gap;
        ((scale - self.least) * (1.0 / self.gap)).round_within(0.0, last) * self.gap + self.least
    }
}

pub(crate) struct Scales<L> {
    pub(crate) levels: L,
    pub(crate) group_len: usize,
    pub(crate) floats: Floats,
    pub(crate) scales: ScaleRange,
    /// Where the trials put a group's extreme value.
    pub(crate) sweep: Vec<f32>,
    /// The scales that the guesses at `d` give to the group with the largest step.
    pub(crate) reaches: Vec<f32>,
    /// Whether to try the neighbours of each scale, for three more trials.
    pub(crate) neighbours: bool,
}

impl<L: Levels> Scales<L> {
    fn stretch(&self) -> usize {
        self.sweep.len().div_ceil(MAX_FITS)
    }

    /// Fills `fits`, and returns the best step.
    #[inline(always)]
    fn sweep<S: Simd>(&self, group: Group<S>, fits: &mut [Fit<S>]) -> Lanes<S> {
        let extreme = group.extreme(self.levels.lopsided());
        let (per_extreme, energy) = (extreme.inverse(), group.energy());
        let mut flat_level = self.levels.only_flat_level();
        let mut best_of_all = Best::new(group.simd());
        for (stretch, kept) in self.sweep.chunks(self.stretch()).zip(fits) {
            let mut best = Best::new(group.simd());
            for &level in stretch {
                // A group of nearly one magnitude spends its first trial on the level that suits that.
                let level = match flat_level.take() {
                    Some(flat) => group.least_magnitude().above(extreme * 0.75).select(flat, level),
                    None => extreme.splat(level),
                };
                let fit = Fit::trial(&self.levels, group, per_extreme * level, energy);
                best.offer(fit.least, [fit.step, fit.curvature]);
            }
            *kept = Fit { step: best.choice[0], curvature: best.choice[1], least: best.error };
            best_of_all.offer(kept.least, [kept.step]);
        }
        best_of_all.choice[0]
    }

    #[inline(always)]
    fn best_scale<S: Simd>(&self, fits: &[Fit<S>], d: Lanes<S>, per_d: Lanes<S>) -> Best<S, 1> {
        let mut best = Best::new(d.simd());
        for fit in fits {
            let scale = self.scales.nearest(fit.step * per_d);
            best.offer(fit.error(scale * d), [scale]);
        }
        best
    }

    /// `largest` is the largest of the groups' best steps.
    #[inline(always)]
    fn best_d<S: Simd>(&self, block: Group<S>, groups: ChunksExact<Fit<S>>, largest: Lanes<S>) -> Lanes<S> {
        // An outlier fits any level, so its group's best step may be far larger than it needs to be.
        let reach = self.levels.outermost() * self.scales.most.max(-self.scales.least);
        let finest = block.extreme(self.levels.lopsided()) / reach;
        let mut best = Best::new(block.simd());
        for guess in 0..=self.reaches.len() {
            let d =
                self.floats.outward(if let Some(&reach) = self.reaches.get(guess) { largest / reach } else { finest });
            let (per_d, mut error) = (d.inverse(), block.zero());
            for fits in groups.clone() {
                error += self.best_scale(fits, d, per_d).error;
            }
            best.offer(error, [d]);
        }
        best.choice[0]
    }

    #[inline(always)]
    fn best_neighbour<S: Simd>(&self, group: Group<S>, d: Lanes<S>, scale: Lanes<S>) -> Lanes<S> {
        let mut best = Best::new(d.simd());
        for change in [0.0, -self.scales.gap, self.scales.gap] {
            let scale = (scale + change).clamp(self.scales.least, self.scales.most);
            best.offer(step_fit::error(&self.levels, group, scale * d), [scale]);
        }
        best.choice[0]
    }

    /// The best `d` for the scales and levels in `out`.
    #[inline(always)]
    fn refit<S: Simd>(&self, block: Group<S>, out: &Blocks<S>) -> Lanes<S> {
        let (mut along, mut curvature) = (block.zero(), block.zero());
        for (at, group) in block.split(self.group_len).enumerate() {
            for ((&value, &weight), &level) in group.pairs().zip(&out.levels[at * self.group_len..]) {
                let product = out.scales[at] * level;
                along += weight * product * value;
                curvature += weight * product * product;
            }
        }
        self.floats.nearest(along.over(curvature))
    }
}

impl<L: Levels> Search for Scales<L> {
    #[inline(always)]
    fn run<S: Simd>(&self, block: Group<S>, out: &mut Blocks<S>) {
        let (zero, kept) = (block.zero(), self.sweep.len().div_ceil(self.stretch()));
        let Aligned(buffer) = &mut Aligned([Fit { step: zero, curvature: zero, least: zero }; MAX_GROUPS * MAX_FITS]);
        let fits = &mut buffer[..block.values.len() / self.group_len * kept];
        let mut largest = zero;
        for (group, fits) in block.split(self.group_len).zip(fits.chunks_exact_mut(kept)) {
            let step = self.sweep(group, fits);
            largest = step.abs().above(largest.abs()).select(step, largest);
        }

        let d = self.best_d(block, fits.chunks_exact(kept), largest);
        let per_d = d.inverse();
        for (at, (group, fits)) in block.split(self.group_len).zip(fits.chunks_exact(kept)).enumerate() {
            let [scale] = self.best_scale(fits, d, per_d).choice;
            out.scales[at] = if self.neighbours { self.best_neighbour(group, d, scale) } else { scale };
            step_fit::write_levels(&self.levels, group, out.scales[at] * d, &mut out.levels[at * self.group_len..]);
        }
        out.d[0] = self.refit(block, out);
    }
}
