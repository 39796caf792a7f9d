//! An integer scale and minimum for each group, under two f16 steps, `d` and `dmin`.
//!
//! ```text
//! for each group, sweep, and keep a few fits
//! for each guess at d, and then for each at dmin
//!   for each group, the fit that loses least at its nearest scale and minimum
//! under the best pair, try each group's scale and minimum and their neighbours on the values
//! fit d and dmin to the levels
//! ```

use pulp::Simd;

use super::offset_fit::{Fit, OffsetGroup, OffsetSweep};
use super::{MAX_FITS, Search};
use crate::block::{Blocks, MAX_GROUPS};
use crate::floats::Floats;
use crate::group::Group;
use crate::lanes::{Aligned, Best, Lanes};

/// Changes to a scale and its minimum. A larger step wants a lower offset, so the two do not move apart.
const NEIGHBOURS: [[f32; 2]; 7] = [[0., 0.], [0., 1.], [0., -1.], [1., 0.], [-1., 0.], [1., 1.], [-1., -1.]];

pub(crate) struct ScalesAndMinimums {
    pub(crate) group_len: usize,
    /// The largest scale, and the largest minimum.
    pub(crate) most: f32,
    pub(crate) sweep: OffsetSweep,
    /// The scales that the guesses at `d` give to the group with the largest step.
    pub(crate) reaches: Vec<f32>,
    /// The minimums that the guesses at `dmin` give to the group with the lowest offset.
    pub(crate) depths: Vec<f32>,
}

/// `d` or `dmin`.
#[derive(Clone, Copy)]
struct Unit<S: Simd> {
    size: Lanes<S>,
    inverse: Lanes<S>,
}

impl<S: Simd> Unit<S> {
    #[inline(always)]
    fn new(size: Lanes<S>) -> Self {
        Self { size, inverse: size.inverse() }
    }

    #[inline(always)]
    fn count(self, length: Lanes<S>, most: f32) -> Lanes<S> {
        (length * self.inverse).round_within(0.0, most)
    }
}

/// A group's fits, each with the step that suits it best.
struct Swept<'a, S: Simd> {
    group: OffsetGroup<'a, S>,
    fits: Aligned<[Fit<S>; MAX_FITS]>,
    steps: Aligned<[Lanes<S>; MAX_FITS]>,
}

impl ScalesAndMinimums {
    #[inline(always)]
    fn best_integers<S: Simd>(&self, swept: &Swept<S>, d: Unit<S>, dmin: Unit<S>) -> Best<S, 2> {
        let mut best = Best::new(d.size.simd());
        for (&fit, &step) in swept.fits.0[..self.sweep.excesses.len()].iter().zip(&swept.steps.0) {
            let scale = d.count(step, self.most);
            let minimum = dmin.count(-swept.group.offset_for(fit, scale * d.size), self.most);
            best.offer(swept.group.fitted_error(fit, scale * d.size, -(minimum * dmin.size)), [scale, minimum]);
        }
        best
    }

    #[inline(always)]
    fn best_units<S: Simd>(&self, groups: &[Swept<S>], largest: Lanes<S>, lowest: Lanes<S>) -> [Lanes<S>; 2] {
        let mut best = Best::new(largest.simd());
        let first_dmin = Floats::F16.outward(-lowest / self.depths[0]);
        for trial in 0..self.reaches.len() + self.depths.len() - 1 {
            let [d, dmin] = match trial.checked_sub(self.reaches.len()) {
                None => [Floats::F16.outward(largest / self.reaches[trial]), first_dmin],
                Some(at) => [best.choice[0], Floats::F16.outward(-lowest / self.depths[at + 1])],
            };
            let (units, mut error) = ([Unit::new(d), Unit::new(dmin)], largest.splat(0.0));
            for swept in groups {
                error += self.best_integers(swept, units[0], units[1]).error;
            }
            best.offer(error, [d, dmin]);
        }
        best.choice
    }

    #[inline(always)]
    fn best_neighbour<S: Simd>(&self, swept: &Swept<S>, d: Lanes<S>, dmin: Lanes<S>) -> [Lanes<S>; 2] {
        let [scale, minimum] = self.best_integers(swept, Unit::new(d), Unit::new(dmin)).choice;
        let mut best = Best::new(d.simd());
        for [more_scale, more_minimum] in NEIGHBOURS {
            let scale = (scale + more_scale).clamp(0.0, self.most);
            let minimum = (minimum + more_minimum).clamp(0.0, self.most);
            best.offer(swept.group.error(scale * d, -(minimum * dmin)), [scale, minimum]);
        }
        best.choice
    }

    /// Solves for `d` and `dmin` by least squares under the present levels, and keeps them if, rounded, they are better.
    #[inline(always)]
    fn refit<S: Simd>(groups: &[Swept<S>], out: &mut Blocks<S>) {
        // The normal equations: dd · d − dm · dmin = dx, and dm · d − mm · dmin = mx.
        let [mut dd, mut dm, mut mm, mut dx, mut mx] = [out.dmin.splat(0.0); 5];
        let mut fits = [Fit::zero(out.dmin.simd()); MAX_GROUPS];
        for (at, Swept { group, .. }) in groups.iter().enumerate() {
            let (scale, minimum) = (out.scales[at], out.minimums[at]);
            let fit = group.trial((scale * out.d[0]).inverse(), -(minimum * out.dmin));
            // What no step changes would only blur the comparison.
            fits[at] = Fit { least: scale.splat(0.0), ..fit };
            let centre = scale * fit.centre;
            dd += fit.curvature * scale * scale + group.weight * centre * centre;
            dm += group.weight * centre * minimum;
            mm += group.weight * minimum * minimum;
            dx += fit.curvature * scale * fit.step + group.weight * centre * group.mean;
            mx += group.weight * minimum * group.mean;
        }
        let ratio = dm.over(mm);
        let d = Floats::F16.nearest((dx - ratio * mx).over(dd - ratio * dm).max(0.0));
        let dmin = Floats::F16.nearest((dm * d - mx).over(mm).max(0.0));
        let mut best = Best::new(d.simd());
        for [d, dmin] in [[out.d[0], out.dmin], [d, dmin]] {
            let mut error = d.splat(0.0);
            for (at, swept) in groups.iter().enumerate() {
                error += swept.group.fitted_error(fits[at], out.scales[at] * d, -(out.minimums[at] * dmin));
            }
            best.offer(error, [d, dmin]);
        }
        [out.d[0], out.dmin] = best.choice;
    }
}

impl Search for ScalesAndMinimums {
    #[inline(always)]
    fn run<S: Simd>(&self, block: Group<S>, out: &mut Blocks<S>) {
        let zero = block.zero();
        let (mut groups, mut largest, mut lowest) = (Vec::with_capacity(MAX_GROUPS), zero, zero);
        for group in block.split(self.group_len) {
            let group = OffsetGroup::new(group, self.sweep.top);
            let mut fits = [Fit::zero(block.simd()); MAX_FITS];
            let [step, offset] = self.sweep.run(&group, 0.0, &mut fits);
            (largest, lowest) = (largest.max(step), lowest.min(offset));
            let mut steps = [zero; MAX_FITS];
            for (step, &fit) in steps.iter_mut().zip(&fits[..self.sweep.excesses.len()]) {
                *step = group.solve(fit, 0.0)[0];
            }
            groups.push(Swept { group, fits: Aligned(fits), steps: Aligned(steps) });
        }
        [out.d[0], out.dmin] = self.best_units(&groups, largest, lowest);
        for (at, swept) in groups.iter().enumerate() {
            [out.scales[at], out.minimums[at]] = self.best_neighbour(swept, out.d[0], out.dmin);
        }
        Self::refit(&groups, out);
        for (at, swept) in groups.iter().enumerate() {
            let (step, offset) = (out.scales[at] * out.d[0], -(out.minimums[at] * out.dmin));
            swept.group.write_levels(step, offset, &mut out.levels[at * self.group_len..]);
        }
    }
}
