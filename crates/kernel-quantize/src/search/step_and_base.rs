//! An f16 step and an f16 offset for each block.
//!
//! ```text
//! sweep, and fit again from the best
//! round the offset, fit the step to it, and round that
//! keep those, or a plain pair if its true error is less
//! ```

use pulp::Simd;

use super::offset_fit::{Fit, OffsetGroup, OffsetSweep};
use super::{MAX_FITS, Search};
use crate::block::Blocks;
use crate::floats::Floats;
use crate::group::Group;
use crate::lanes::Best;

pub(crate) struct StepAndBase {
    pub(crate) sweep: OffsetSweep,
}

impl Search for StepAndBase {
    #[inline(always)]
    fn run<S: Simd>(&self, block: Group<S>, out: &mut Blocks<S>) {
        let (top, floats) = (self.sweep.top, Floats::F16);
        let group = OffsetGroup::new(block, top);
        let mut fits = [Fit::zero(block.simd()); MAX_FITS];
        let [step, offset] = self.sweep.run(&group, floats.most, &mut fits);
        let fit = group.trial(step.inverse(), offset);
        let offset = floats.nearest(group.solve(fit, floats.most)[1]);

        let (least, most) = block.ends();
        let floor = floats.down(least);
        let mut best = Best::new(block.simd());
        for [step, offset] in [
            [floats.nearest((most - least) / top), floats.nearest(least)],
            // This one spans the values even if they lie closer together than f16 can tell.
            [floats.outward((most - floor) / top), floor],
            [floats.nearest(group.step_for(fit, offset)), offset],
        ] {
            best.offer(group.error(step, offset), [step, offset]);
        }
        let [step, offset] = best.choice;
        group.write_levels(step, offset, &mut out.levels);
        (out.d[0], out.dmin) = (step, -offset);
    }
}
