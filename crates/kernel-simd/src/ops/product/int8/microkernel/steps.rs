//! Where a microkernel gets its codes, a step at a time: from memory, or straight from a decoder.

use crate::decode::shape::STEPS_IN_RUN;
use crate::isa::unroll::unroll;

/// One run's codes of each strip.
pub(crate) trait Steps<V, const STRIPS: usize> {
    fn step<const NTH: usize>(&mut self) -> [V; STRIPS];
}

impl<V: Copy, const STRIPS: usize> Steps<V, STRIPS> for [&[V; STEPS_IN_RUN]; STRIPS] {
    #[inline(always)]
    fn step<const NTH: usize>(&mut self) -> [V; STRIPS] {
        let mut codes = [self[0][NTH]; STRIPS];
        unroll!(strip < STRIPS, codes[strip] = self[strip][NTH]);
        codes
    }
}
