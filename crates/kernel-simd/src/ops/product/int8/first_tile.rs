//! A prepared panel whose first tile decodes it. This suits a tier with too few registers to hold a run's codes.
//!
//! ```text
//! for each chunk
//!   for each run                 fetch a little ahead
//!     for each step              decode; store the codes; multiply them by the first tile's rows
//!   for each other tile          multiply the stored codes
//! ```
//!
//! A short decoder that runs by itself waits for its stores. Here those go on beside the multiplications.

use super::record::RowRecords;
use super::tile::registers::{ByteMethod, LanesOf, RegisterTile, RunOf, VectorOf};
use super::tile::steps::{Decoding, Steps};
use super::tile::sweep::Sweep;
use crate::blocking::prefetch::Prefetcher;
use crate::blocking::stream::{Fetch, Stream};
use crate::blocking::sums::Sums;
use crate::decode::decoder::{Block, Decoder};
use crate::decode::shape::{RUNS_IN_CHUNK, STEPS_IN_RUN};
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::decoded::{decode_scales, strips_mut};
use crate::weights::interleave::interleaved_block;

/// The height of the tallest first tile. It is filled up with one row at most.
pub(super) const MOST_ROWS: usize = 4;

/// The most runs that are written out. Longer loops are slower, as well as slow to build.
const MOST_PERIOD: usize = 2;

#[derive(Clone, Copy)]
pub(crate) struct FirstTile {
    /// Multiplies a prepared panel, with the scratch of a decoded one, and the method's sweep for the other rows.
    pub(crate) multiply: fn(&[u8], RowRecords<'_>, &mut [u8], Sums<'_>, Sweep),
    /// The first tile's height. It needs this many rows of records and of sums.
    pub(crate) rows: usize,
    /// It is faster than any other routine from this many rows on, even if the tile is then filled up.
    pub(crate) least_rows: usize,
}

impl FirstTile {
    pub(crate) const fn of<M: ByteMethod, F: Decoder, const STRIPS: usize>() -> Option<Self> {
        if M::Dot::WIDE_SUMS || LanesOf::<M>::REGISTERS > 16 || !F::LIGHT {
            None
        } else if MOST_ROWS * STRIPS <= M::MAX_SUMS {
            Some(Self {
                multiply: multiply::<M, F, MOST_ROWS, STRIPS>,
                rows: MOST_ROWS,
                least_rows: if F::RUNS == 1 { 3 } else { 4 },
            })
        } else {
            Some(Self { multiply: multiply::<M, F, 2, STRIPS>, rows: 2, least_rows: 3 })
        }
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
            let mut ahead = Stream::ahead_of(weights.as_ptr(), Fetch::Near);
            for (chunk, bytes) in weights.chunks(F::BLOCKS_IN_CHUNK * block_bytes).enumerate() {
                let (records, others) = all[chunk * records.stride..].split_at(ROWS);
                let (scales, mut runs) = strips_mut::<VectorOf<M>, RunOf<M>, STRIPS>(scratch);
                let first_sums = &mut sums.vectors(0)[..RegisterTile::<M, ROWS, STRIPS>::SUMS];
                for (index, bytes) in (0..F::BLOCKS_IN_CHUNK).zip(bytes.chunks_exact(block_bytes)) {
                    let (index, mut blocks) = (index % F::BLOCKS_IN_CHUNK, [Block::new(l, bytes, l.zero()); STRIPS]);
                    unroll!(strip < STRIPS, {
                        blocks[strip] = interleaved_block::<_, F>(l, bytes, STRIPS, strip);
                        decode_scales::<_, F>(l, blocks[strip], index, M::SCALE_BYTES, scales[strip]);
                    });
                    let mut decoded = [&*scales[0]; STRIPS];
                    unroll!(strip < STRIPS, decoded[strip] = scales[strip]);
                    let mut tile = RegisterTile::<M, ROWS, STRIPS>::new(dot, decoded, records, first_sums);
                    for period in 0..F::RUNS / period_of::<F>() {
                        unroll!(offset < period_of::<F>(), {
                            let run = period * period_of::<F>() + offset;
                            let nth = (index * F::RUNS + run) % RUNS_IN_CHUNK;
                            ahead.advance(block_bytes.div_ceil(F::RUNS));
                            let steps = Decoding::<_, F, STRIPS>::new(l, blocks, run);
                            M::add_steps(&mut tile, nth, Stored { steps, runs: &mut runs, run: nth });
                        });
                    }
                    tile.finish();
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

/// Stores each step's codes as it passes them on.
struct Stored<'a, 's, S, V, const STRIPS: usize> {
    steps: S,
    /// Each strip's decoded runs.
    runs: &'a mut [&'s mut [[V; STEPS_IN_RUN]; RUNS_IN_CHUNK]; STRIPS],
    run: usize,
}

impl<S: Steps<V, STRIPS>, V: Copy, const STRIPS: usize> Steps<V, STRIPS> for Stored<'_, '_, S, V, STRIPS> {
    #[inline(always)]
    fn step<const NTH: usize>(&mut self) -> [V; STRIPS] {
        let codes = self.steps.step::<NTH>();
        unroll!(strip < STRIPS, self.runs[strip][self.run][NTH] = codes[strip]);
        codes
    }
}
