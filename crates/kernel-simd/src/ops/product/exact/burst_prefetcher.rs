//! Prefetching the next stage's weights into L2, evenly through this stage.

use kernel_api::prefetch_line_far;

use crate::blocking::prefetch::PrefetchPlan;
use crate::isa::memory::CACHE_LINE;
use crate::isa::unroll::unroll;

/// Lines that are asked for at once. Rows in file order come fastest when this many are read side by side.
const BURST: usize = 8;

/// Asks for bursts of lines as work is reported. The bursts come in runs, with a jump after each.
#[derive(Clone, Copy)]
pub(super) struct BurstPrefetcher {
    at: *const u8,
    /// Of this run.
    end: *const u8,
    /// Bytes between a burst's lines, between a run's bursts, from a run's start to its end, and between runs.
    apart: usize,
    step: usize,
    run: usize,
    jump: usize,
    bursts: isize,
    work: isize,
    credit: isize,
}

impl BurstPrefetcher {
    /// Spreads `plan` over this many units of work. A burst takes a line from each of several stretches, or if there
    /// are few, they take turns at whole bursts.
    pub(super) fn new(PrefetchPlan { start, stride, count, len }: PrefetchPlan, work: usize) -> Self {
        let (apart, step, in_run, jump, runs) = if count < BURST {
            (CACHE_LINE, stride, count, BURST * CACHE_LINE, len.div_ceil(BURST * CACHE_LINE))
        } else {
            (stride, CACHE_LINE, len.div_ceil(CACHE_LINE), stride.wrapping_mul(BURST), count.div_ceil(BURST))
        };
        let (bursts, work, run) = ((in_run * runs) as isize, work.max(1) as isize, step.wrapping_mul(in_run));
        Self { at: start, end: start.wrapping_add(run), apart, step, run, jump, bursts, work, credit: -work }
    }

    #[inline(always)]
    pub(super) fn advance(&mut self, work: usize) {
        self.credit += work as isize * self.bursts;
        while self.credit >= 0 {
            self.credit -= self.work;
            let mut line = self.at.wrapping_sub(self.apart);
            unroll!(_line < BURST, {
                line = line.wrapping_add(self.apart);
                prefetch_line_far(line);
            });
            self.at = self.at.wrapping_add(self.step);
            if self.at == self.end {
                self.end = self.end.wrapping_add(self.jump);
                self.at = self.end.wrapping_sub(self.run);
            }
        }
    }
}
