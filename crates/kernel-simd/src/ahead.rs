//! Prefetching that is spread evenly through other work.
//!
//! A core has few misses in flight, and stalls when it is asked for more. So a burst of prefetches makes memory and
//! arithmetic take turns, where a trickle lets them overlap.

use crate::isa::prefetch;
use crate::lanes::unroll;
use crate::quantized::MAX_CHUNK_BYTES;

/// Bytes that will be read soon: `runs` stretches of `len` bytes, `stride` apart.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    pub(crate) start: *const u8,
    pub(crate) stride: usize,
    pub(crate) runs: usize,
    pub(crate) len: usize,
}

impl Ahead {
    pub(crate) const NONE: Self = Self { start: std::ptr::null(), stride: 0, runs: 0, len: 0 };

    /// Spreads the prefetches over this many units of work.
    #[inline(always)]
    pub(crate) fn over(self, work: usize) -> Prefetcher {
        Prefetcher { ahead: self, work: work.max(1), credit: work / 2 }
    }
}

/// Asks for the stretches of an [`Ahead`] one at a time, as work is reported.
pub(crate) struct Prefetcher {
    ahead: Ahead,
    work: usize,
    credit: usize,
}

impl Prefetcher {
    /// For stretches of any length.
    #[inline(always)]
    pub(crate) fn advance_long(&mut self, work: usize) {
        self.for_each_due(work, prefetch);
    }

    /// For stretches of up to a chunk of a quantised row. A loop over so few lines would cost more than they do.
    #[inline(always)]
    pub(crate) fn advance(&mut self, work: usize) {
        self.for_each_due(
            work,
            #[inline(always)]
            |start, len| {
                unroll!(line < MAX_CHUNK_BYTES.div_ceil(64), {
                    if line > 0 && len <= 64 * line {
                        return;
                    }
                    prefetch(start.wrapping_add(64 * line), 64);
                });
            },
        );
    }

    #[inline(always)]
    fn for_each_due(&mut self, work: usize, prefetch: impl Fn(*const u8, usize)) {
        self.credit += work * self.ahead.runs;
        while self.credit >= self.work {
            self.credit -= self.work;
            prefetch(self.ahead.start, self.ahead.len);
            self.ahead.start = self.ahead.start.wrapping_add(self.ahead.stride);
        }
    }
}
