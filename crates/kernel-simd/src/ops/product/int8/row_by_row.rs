//! A few rows of activations by a prepared panel. Here the codes stay in registers, and the sums in L1.
//!
//! ```text
//! for each chunk
//!   for each set of strips        as many as leave their codes of one run in registers
//!     for each run                fetch a little ahead; decode
//!       for each row              multiply; add to the row's sums
//! ```
//!
//! No codes are stored, and no row is left over from a microkernel, so a call's time grows evenly with its rows.

use std::slice;

use bytemuck::Zeroable;

use super::microkernel::accumulators::{Accumulators, LanesOf, Method, RunOf, VectorOf, each};
use super::record::RowRecords;
use crate::blocking::prefetch::StreamPrefetcher;
use crate::blocking::sums::Sums;
use crate::cpu::fetch::Fetch;
use crate::decode::decoder::{Block, Decoder};
use crate::decode::shape::STEPS_IN_RUN;
use crate::isa::code_book::Indices;
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::memory::view_mut;
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::decoded::{CodeForm, StripScales, decode_scales};
use crate::weights::interleave::interleaved_block;

/// Multiplies a prepared panel, with the scratch of a decoded one.
pub(super) type RowByRowRoutine = fn(&[u8], RowRecords<'_>, &mut [u8], Sums<'_>);

pub(super) const fn routine<M: Method, F: Decoder, const STRIPS: usize>() -> RowByRowRoutine {
    let whole_panel = (STRIPS + 1) * STEPS_IN_RUN <= LanesOf::<M>::REGISTERS;
    if whole_panel { multiply::<M, F, STRIPS, STRIPS> } else { multiply::<M, F, STRIPS, 1> }
}

fn multiply<M: Method, F: Decoder, const STRIPS: usize, const SET: usize>(
    weights: &[u8],
    records: RowRecords<'_>,
    scratch: &mut [u8],
    mut sums: Sums<'_>,
) {
    let dot = M::Dot::detected();
    dot.enter(
        #[inline(always)]
        move || {
            let (l, count, block_bytes) = (dot.lanes(), sums.rows(), STRIPS * LanesOf::<M>::LANES * F::BLOCK_BYTES);
            assert!(count > 0);
            let (scales, integers) = scratch.split_at_mut(size_of::<[StripScales<VectorOf<M>>; SET]>());
            let scales = view_mut::<[StripScales<VectorOf<M>>; SET]>(scales);
            let integers = &mut integers[..count * size_of::<[VectorOf<M>; SET]>()];
            if const { M::LARGE } {
                integers.fill(0);
            }
            let (integers, all) =
                (&mut bytemuck::cast_slice_mut(integers)[..count], bytemuck::cast_slice(records.words));
            let mut prefetcher = StreamPrefetcher::ahead_of(weights.as_ptr(), Fetch::for_row_by_row::<M::Dot>());
            let mut indices = [(); SET].map(|()| Indices::new());
            for (chunk, bytes) in weights.chunks(F::BLOCKS_IN_CHUNK * block_bytes).enumerate() {
                let records = &all[chunk * records.stride..][..count];
                for first in (0..STRIPS / SET).map(|set| set * SET) {
                    for (index, bytes) in (0..F::BLOCKS_IN_CHUNK).zip(bytes.chunks_exact(block_bytes)) {
                        let (index, mut indices) = (index % F::BLOCKS_IN_CHUNK, indices.iter_mut());
                        let mut blocks = [Block::new(l, bytes, l.zero()); SET];
                        unroll!(strip < SET, {
                            let block = interleaved_block::<_, F>(l, bytes, STRIPS, first + strip);
                            blocks[strip] = block.indexed::<F>(indices.next().expect("one for each strip"));
                            decode_scales::<_, F>(l, blocks[strip], index, M::SCALE_BYTES, &mut scales[strip]);
                        });
                        let mut rows = Rows::<M, SET> { dot, scales, records, integers, sums: &mut sums, first };
                        rows.add_block::<F>(blocks, index, &mut prefetcher);
                    }
                }
            }
        },
    );
}

/// One chunk of every row of activations, and their sums for one set of strips.
struct Rows<'a, 's, M: Method, const SET: usize> {
    dot: M::Dot,
    scales: &'a [StripScales<VectorOf<M>>; SET],
    records: &'a [M::Record],
    /// A large span's integer sums. They are zero between spans.
    integers: &'a mut [[VectorOf<M>; SET]],
    sums: &'a mut Sums<'s>,
    /// The set's first strip.
    first: usize,
}

impl<M: Method, const SET: usize> Rows<'_, '_, M, SET> {
    /// Adds a chunk's `index`-th block.
    #[inline(always)]
    fn add_block<F: Decoder>(
        &mut self,
        blocks: [Block<'_, LanesOf<M>>; SET],
        index: usize,
        prefetcher: &mut StreamPrefetcher,
    ) {
        let l = self.dot.lanes();
        for period in 0..F::RUNS / F::PERIOD {
            unroll!(offset < F::PERIOD, {
                let (run, mut codes) = (period * F::PERIOD + offset, <[RunOf<M>; SET]>::zeroed());
                prefetcher.advance(const { (SET * LanesOf::<M>::LANES * F::BLOCK_BYTES).div_ceil(F::RUNS) });
                unroll!(strip < SET, M::Codes::convert::<_, F>(l, F::codes(l, blocks[strip], run), &mut codes[strip]));
                self.add_run(index * F::RUNS + run, &codes);
            });
        }
        if const { M::LARGE } {
            let rows = self.records.iter().zip(self.sums.each_row::<_, SET>(self.first));
            for ((record, sums), integers) in rows.zip(&mut *self.integers) {
                let mut acc =
                    Accumulators::<M, 1, SET>::new(self.dot, each(self.scales), slice::from_ref(record), sums);
                acc.integers[0] = std::mem::replace(integers, Zeroable::zeroed());
                acc.finish();
            }
        }
    }

    #[inline(always)]
    fn add_run(&mut self, run: usize, codes: &[RunOf<M>; SET]) {
        let rows = self.records.iter().zip(self.sums.each_row::<_, SET>(self.first));
        for ((record, sums), integers) in rows.zip(&mut *self.integers) {
            let mut acc = Accumulators::<M, 1, SET>::new(self.dot, each(self.scales), slice::from_ref(record), sums);
            if const { M::LARGE } {
                acc.integers[0] = *integers;
            }
            M::add_run(&mut acc, run, each(codes));
            if const { M::LARGE } {
                *integers = acc.integers[0];
            }
        }
    }
}
