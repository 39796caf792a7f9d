//! A prepared panel whose first microkernel decodes it. This suits a tier with too few registers to hold a run's codes.
//!
//! ```text
//! for each chunk
//!   for each run                  fetch a little ahead
//!     for each step               decode; store the codes; multiply them by the first microkernel's rows
//!   for each other microkernel    multiply the stored codes
//! ```
//!
//! A short decoder that runs by itself waits for its stores. Here those go on beside the multiplications.

use std::marker::PhantomData;

use super::microkernel::accumulators::{Accumulators, ByteMethod, LanesOf, RunOf, VectorOf};
use super::microkernel::steps::Steps;
use super::microkernel::sweep::Sweep;
use super::record::RowRecords;
use crate::blocking::prefetch::{Prefetcher, StreamPrefetcher};
use crate::blocking::sums::Sums;
use crate::cpu::fetch::Fetch;
use crate::decode::decoder::{Block, Decoder};
use crate::decode::shape::{RUNS_IN_CHUNK, STEPS_IN_RUN};
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::decoded::{Bytes, CodeForm, decode_scales, strips_mut};
use crate::weights::interleave::interleaved_block;

/// The height of the tallest first microkernel.
pub(super) const MOST_ROWS: usize = 4;

/// The most runs that are written out. Longer loops are slower, as well as slow to build.
const MOST_PERIOD: usize = 2;

/// Multiplies a prepared panel, with the scratch of a decoded one, and the method's sweep for the other rows.
pub(super) type DecodingRoutine = fn(&[u8], RowRecords<'_>, &mut [u8], Sums<'_>, Sweep);

/// The routine, and the height of its first microkernel. It needs that many rows of records and of sums.
pub(super) const fn routine<M: ByteMethod, F: Decoder, const STRIPS: usize>() -> (DecodingRoutine, usize) {
    match MOST_ROWS * STRIPS <= M::MAX_SUMS {
        true => (multiply::<M, F, MOST_ROWS, STRIPS>, MOST_ROWS),
        false => (multiply::<M, F, 2, STRIPS>, 2),
    }
}

fn multiply<M: ByteMethod, F: Decoder, const ROWS: usize, const STRIPS: usize>(
    weights: &[u8],
    records: RowRecords<'_>,
    scratch: &mut [u8],
    mut sums: Sums<'_>,
    sweep: Sweep,
) {
    let dot = M::Dot::detected();
    dot.enter(
        #[inline(always)]
        move || {
            let (l, block_bytes) = (dot.lanes(), STRIPS * LanesOf::<M>::LANES * F::BLOCK_BYTES);
            let all = bytemuck::cast_slice::<u32, M::Record>(records.words);
            let mut prefetcher = StreamPrefetcher::ahead_of(weights.as_ptr(), Fetch::FOR_DECODING_MICROKERNEL);
            for (chunk, bytes) in weights.chunks(F::BLOCKS_IN_CHUNK * block_bytes).enumerate() {
                let (records, others) = all[chunk * records.stride..].split_at(ROWS);
                let (scales, mut runs) = strips_mut::<VectorOf<M>, RunOf<M>, STRIPS>(scratch);
                let first_sums = &mut sums.vectors(0)[..Accumulators::<M, ROWS, STRIPS>::SUMS];
                for (index, bytes) in (0..F::BLOCKS_IN_CHUNK).zip(bytes.chunks_exact(block_bytes)) {
                    let (index, mut blocks) = (index % F::BLOCKS_IN_CHUNK, [Block::new(l, bytes, l.zero()); STRIPS]);
                    unroll!(strip < STRIPS, {
                        blocks[strip] = interleaved_block::<_, F>(l, bytes, STRIPS, strip);
                        decode_scales::<_, F>(l, blocks[strip], index, M::SCALE_BYTES, scales[strip]);
                    });
                    let mut decoded = [&*scales[0]; STRIPS];
                    unroll!(strip < STRIPS, decoded[strip] = scales[strip]);
                    let mut acc = Accumulators::<M, ROWS, STRIPS>::new(dot, decoded, records, first_sums);
                    for period in 0..F::RUNS / period_of::<F>() {
                        unroll!(offset < period_of::<F>(), {
                            let run = period * period_of::<F>() + offset;
                            let nth = (index * F::RUNS + run) % RUNS_IN_CHUNK;
                            prefetcher.advance(block_bytes.div_ceil(F::RUNS));
                            let steps =
                                Decoding::<_, F, STRIPS> { l, blocks, run, nth, runs: &mut runs, format: PhantomData };
                            M::add_steps(&mut acc, nth, steps);
                        });
                    }
                    acc.finish();
                }
                if sums.rows() > ROWS {
                    let runs = bytes.len() / block_bytes * F::RUNS;
                    sweep(scratch, runs, bytemuck::cast_slice(others), sums.below(ROWS), Prefetcher::idle());
                }
            }
        },
    );
}

const fn period_of<F: Decoder>() -> usize {
    if F::PERIOD <= MOST_PERIOD { F::PERIOD } else { 1 }
}

/// One run of each strip's block. Each step is decoded when it is asked for, so that it takes no register till then,
/// and is stored for the other microkernels.
struct Decoding<'a, 's, L: Lanes, F, const STRIPS: usize> {
    l: L,
    blocks: [Block<'a, L>; STRIPS],
    /// The run's number in its block, and in its chunk.
    run: usize,
    nth: usize,
    /// Each strip's decoded runs.
    runs: &'a mut [&'s mut [[L::V; STEPS_IN_RUN]; RUNS_IN_CHUNK]; STRIPS],
    format: PhantomData<F>,
}

impl<L: Lanes, F: Decoder, const STRIPS: usize> Steps<L::V, STRIPS> for Decoding<'_, '_, L, F, STRIPS> {
    #[inline(always)]
    fn step<const NTH: usize>(&mut self) -> [L::V; STRIPS] {
        let (l, mut step) = (self.l, [self.l.zero(); STRIPS]);
        for strip in 0..STRIPS {
            // The compiler drops the work for the other steps, though so late that this is slow to build.
            let mut codes = [l.zero(); STEPS_IN_RUN];
            Bytes::convert::<_, F>(l, F::codes(l, self.blocks[strip], self.run), &mut codes);
            step[strip] = codes[NTH];
        }
        unroll!(strip < STRIPS, self.runs[strip][self.nth][NTH] = step[strip]);
        step
    }
}
