//! One row of activations by a strip in file order, whose codes are multiplied as they lie.
//!
//! ```text
//! for each block
//!   transpose its scales, and decode them
//!   for each of four sets of rows       each 128 bits of a vector hold four words of one row
//!     for each run                      decode; multiply; scale each group
//!   transpose the sets' sums, and add   a row in each lane, as on every other route
//! ```
//!
//! A large span's integer sum is exact in any order. So four vectors of sums are transposed, in place of dozens of codes.

use std::hint::black_box;
use std::slice;

use bytemuck::Zeroable;

use super::chunk_prefetcher::StoredStrip;
use super::gemv::Portion;
use super::microkernel::accumulators::{Accumulators, LanesOf, Method, VectorOf};
use super::microkernel::chain;
use super::record::{Record, RowRecords};
use crate::blocking::sums::Sums;
use crate::decode::decoder::{Block, Decoder, MOST_WORDS};
use crate::decode::shape::{CHUNK, MAX_GROUPS, RUN, RUNS_IN_CHUNK, STEP};
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::memory::read;
use crate::isa::rows::{LaneBytes, MAX_LANES, StoredRows};
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::decoded::{StripScales, decode_scales};
use crate::weights::interleave::{BlockParts, stored_scales};

/// Four words, which are one row's part of a vector.
type Four = [u8; 16];

/// Set `i` has rows `i`, `i + SETS` and so on, whose scales are lane `i` of each 128 bits.
const SETS: usize = 4;

/// The scales of each four groups as i16, with a row in each lane: the first and the third, and the other two.
type ScalePairs<V> = [[V; 2]; MAX_GROUPS / 4];

/// A [`Gemv`](super::gemv::Gemv) for a format [in fours](Decoder::IN_FOURS).
pub(super) fn multiply<M: Method, F: Decoder>(
    weights: Portion<'_>,
    row: RowRecords<'_>,
    _: &mut [u8],
    mut sums: Sums<'_>,
) {
    let (dot, Portion::Strip(rows)) = (M::Dot::detected(), weights) else { unreachable!("it is in file order") };
    dot.enter(
        #[inline(always)]
        move || {
            let (l, strip) = (dot.lanes(), StoredStrip::new::<LanesOf<M>, F>(&rows, false));
            let records = bytemuck::cast_slice::<u32, M::Record>(row.words);
            let (mut sum, mut by_row) = (sums.vectors(0)[0], [Four::default(); MAX_LANES]);
            for chunk in 0..rows.len / F::BLOCK_BYTES {
                let (block, record) =
                    (strip.rows.part(chunk * F::BLOCK_BYTES, F::BLOCK_BYTES), &records[chunk * row.stride]);
                let (mut words, mut prefetcher) = ([l.zero(); MOST_WORDS], strip.during::<LanesOf<M>, F>(chunk));
                let stored = stored_scales::<_, F>(l, block, bytemuck::bytes_of_mut(&mut words));
                let (mut pairs, group_bytes) = ([[l.zero(); 2]; MAX_GROUPS / 4], F::scales(l, stored).group_bytes);
                unroll!(four < CHUNK / M::GROUP / 4, pairs[four] = l.split_bytes(group_bytes[four]));
                for set in 0..SETS {
                    // If the compiler sees that the sets share a record, it broadcasts all of that onto the stack.
                    let (mut integers, record) = (l.zero(), black_box(record));
                    unroll!(run < RUNS_IN_CHUNK, {
                        if run.is_multiple_of(SETS) {
                            prefetcher.fetch_share::<LanesOf<M>, F>(2 * set + run / SETS);
                        }
                        integers = add_run::<M, F>(l, integers, (block, set), run, record, &pairs);
                    });
                    for (part, sums) in bytemuck::bytes_of(&integers).as_chunks().0.iter().enumerate() {
                        by_row[set + SETS * part] = *sums;
                    }
                }
                let scales = &mut StripScales::zeroed();
                decode_scales::<_, F>(l, stored, 0, M::SCALE_BYTES, scales);
                let integers = l.add32(add_up(l, &by_row), zero_point::<M, F>(dot, record, scales));
                let mut acc =
                    Accumulators::<M, 1, 1>::new(dot, [scales], slice::from_ref(record), slice::from_mut(&mut sum));
                acc.integers = [[integers]];
                acc.finish();
            }
            sums.vectors(0)[0] = sum;
        },
    );
}

/// Adds one run of one set of rows. The decoder's first and fifth steps then each hold four.
#[inline(always)]
fn add_run<M: Method, F: Decoder>(
    l: LanesOf<M>,
    mut integers: VectorOf<M>,
    (block, set): (LaneBytes<'_>, usize),
    run: usize,
    record: &M::Record,
    scales: &ScalePairs<VectorOf<M>>,
) -> VectorOf<M> {
    // The compiler drops the words that this run does not need.
    let (mut words, start) = ([l.zero(); MOST_WORDS], const { BlockParts::of::<F>() }.starts().0);
    unroll!(four < (F::CODE_WORDS.end - F::CODE_WORDS.start) / 4, {
        let word = F::CODE_WORDS.start + 4 * four;
        words[word] = load_fours(l, block.part(start + 4 * word, size_of::<Four>()), set);
    }, 0 1 2 3 4 5 6 7 8 9 10 11);
    let [first, _, _, _, second, ..] = F::codes(l, Block::new(l, bytemuck::bytes_of(&words), l.zero()), run);
    let values = &bytemuck::bytes_of(&record.rounded().values).as_chunks().0[2 * run..];
    let halves = [l.dot8(first, l.table(&values[0])), l.dot8(second, l.table(&values[1]))];
    for group in 0..RUN / M::GROUP {
        let sums = if const { M::GROUP == RUN } { l.add16(halves[0], halves[1]) } else { halves[group] };
        let nth = run * RUN / M::GROUP + group;
        let half_of_lane = l.splat(0x0100_0100 + 0x0202_0202 * (2 * set + nth / 2 % 2) as u32);
        let scale = l.shuffle(scales[nth / 4][nth % 2], half_of_lane);
        integers = l.pin(l.add32(integers, l.dot16(sums, scale)));
    }
    integers
}

#[inline(always)]
fn load_fours<L: Lanes>(l: L, rows: LaneBytes<'_>, set: usize) -> L::V {
    let mut vector = l.zero();
    for (part, four) in bytemuck::bytes_of_mut(&mut vector).as_chunks_mut().0.iter_mut().enumerate() {
        *four = read::<Four>(rows.row(set + SETS * part));
    }
    vector
}

/// In each lane, the sum of its row's four i32.
#[inline(always)]
fn add_up<L: Lanes>(l: L, by_row: &[Four; MAX_LANES]) -> L::V {
    let len = size_of::<Four>();
    let rows = StoredRows { bytes: by_row.as_flattened(), stride: len, count: L::LANES, len }.strip(L::LANES);
    let [a, b, c, d] = l.transpose(rows.part(0, len));
    l.add32(l.add32(a, b), l.add32(c, d))
}

/// What takes the zero point out of the sums: each group's start, times its scale.
#[inline(always)]
fn zero_point<M: Method, F: Decoder>(
    dot: M::Dot,
    record: &M::Record,
    scales: &StripScales<VectorOf<M>>,
) -> VectorOf<M> {
    const {
        let is_one_chain = matches!(chain::steps::<M::Dot>(F::SHAPE), Some(steps) if steps * STEP == M::GROUP);
        assert!(!F::IN_FOURS || (M::LARGE && (F::ZERO == 0 || is_one_chain)));
    };
    let (l, mut sum) = (dot.lanes(), dot.lanes().zero());
    for group in 0..if F::ZERO == 0 { 0 } else { CHUNK / M::GROUP } {
        sum = l.add32(sum, dot.scaled_total(dot.start(record.start(group)), scales.groups[group]));
    }
    sum
}
