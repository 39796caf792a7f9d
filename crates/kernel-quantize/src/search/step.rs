//! A float step for each group.
//!
//! ```text
//! for each level of the sweep
//!   fit the step that takes the extreme value to that level, and round it to a stored float
//! fit again from the best
//! keep that, or the plain step if its true error is less
//! ```

use pulp::Simd;

use super::Search;
use super::step_fit::{self, Fit};
use crate::block::Blocks;
use crate::floats::Floats;
use crate::group::Group;
use crate::lanes::{Best, Lanes};
use crate::levels::Levels;

pub(crate) struct Step<L> {
    pub(crate) levels: L,
    pub(crate) group_len: usize,
    pub(crate) floats: Floats,
    /// Where the trials put a group's extreme value. The first is the outermost level, which makes the plain step.
    pub(crate) sweep: Vec<f32>,
}

impl<L: Levels> Step<L> {
    #[inline(always)]
    fn best_step<S: Simd>(&self, group: Group<S>) -> Lanes<S> {
        let (extreme, energy) = (group.extreme(self.levels.lopsided()), group.energy());
        let per_extreme = extreme.inverse();
        // Rounding to so few bits changes the levels, so those trials start from stored steps.
        let coarse = self.floats.epsilon > Floats::F16.epsilon;
        let mut best = Best::new(group.simd());
        for trial in 0..=self.sweep.len() {
            let inverse = match self.sweep.get(trial) {
                Some(&level) if coarse => self.floats.nearest(extreme / level).inverse(),
                Some(&level) => per_extreme * level,
                None => best.choice[0].inverse(),
            };
            let fit = Fit::trial(&self.levels, group, inverse, energy);
            let step = self.floats.nearest(fit.step);
            best.offer(fit.error(step), [step]);
        }
        let plain = extreme / self.sweep[0];
        let mut truly_best = Best::new(group.simd());
        for step in [self.floats.nearest(plain), self.floats.outward(plain), best.choice[0]] {
            truly_best.offer(step_fit::error(&self.levels, group, step), [step]);
        }
        truly_best.choice[0]
    }
}

impl<L: Levels> Search for Step<L> {
    #[inline(always)]
    fn run<S: Simd>(&self, block: Group<S>, out: &mut Blocks<S>) {
        for (at, group) in block.split(self.group_len).enumerate() {
            out.d[at] = self.best_step(group);
            step_fit::write_levels(&self.levels, group, out.d[at], &mut out.levels[at * self.group_len..]);
        }
    }
}
