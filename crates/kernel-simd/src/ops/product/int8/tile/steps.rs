//! Where a tile gets its codes, a step at a time: from memory, or straight from a decoder.

use std::marker::PhantomData;

use crate::decode::decoder::{Block, Decoder};
use crate::decode::shape::STEPS_IN_RUN;
use crate::isa::lanes::Lanes;
use crate::isa::unroll::unroll;
use crate::weights::decoded::{Bytes, CodeForm};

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

/// One run of each strip's block. Each step is decoded when it is asked for, so that it takes no register till then.
pub(crate) struct Decoding<'a, L: Lanes, F, const STRIPS: usize> {
    l: L,
    blocks: [Block<'a, L>; STRIPS],
    run: usize,
    format: PhantomData<F>,
}

impl<'a, L: Lanes, F, const STRIPS: usize> Decoding<'a, L, F, STRIPS> {
    #[inline(always)]
    pub(crate) fn new(l: L, blocks: [Block<'a, L>; STRIPS], run: usize) -> Self {
        Self { l, blocks, run, format: PhantomData }
    }
}

impl<L: Lanes, F: Decoder, const STRIPS: usize> Steps<L::V, STRIPS> for Decoding<'_, L, F, STRIPS> {
    #[inline(always)]
    fn step<const NTH: usize>(&mut self) -> [L::V; STRIPS] {
        let (l, mut step) = (self.l, [self.l.zero(); STRIPS]);
        for strip in 0..STRIPS {
            // The compiler drops the work for the other steps, though so late that this is slow to build.
            let mut codes = [l.zero(); STEPS_IN_RUN];
            Bytes::convert::<_, F>(l, F::codes(l, self.blocks[strip], self.run), &mut codes);
            step[strip] = codes[NTH];
        }
        step
    }
}
