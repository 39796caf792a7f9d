//! One or two rows of activations by a whole panel, with codes multiplied as they are decoded.
//!
//! ```text
//! for each chunk
//!   for each strip                one at a time, if the weights are in file order; else of each stream in turn
//!     for each block              transposed here, if the weights are in file order
//!       for each run              prefetch a little; decode into registers; multiply
//! ```
//!
//! Memory sets the pace here, and a core has few misses in flight. So prefetches are spread evenly through the work.

use bytemuck::Zeroable;

use super::chunk_prefetcher::{ChunkPrefetcher, StoredStrip};
use super::microkernel::accumulators::{Accumulators, LanesOf, Method, RunOf, VectorOf, each};
use super::record::RowRecords;
use crate::blocking::prefetch::StreamPrefetcher;
use crate::blocking::sums::{BLOCK_COLUMNS, Sums};
use crate::cpu::fetch::{Fetch, STREAM_TURN, may_read_two_streams};
use crate::cpu::profile::{avoids_l1, may_avoid_l1};
use crate::cpu::thresholds::multiplies_along_rows;
use crate::decode::decoder::{Block, Decoder};
use crate::decode::shape::RUNS_IN_CHUNK;
use crate::isa::code_book::Indices;
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::memory::view_mut;
use crate::isa::rows::StoredRows;
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::decoded::{CodeForm, StripScales, decode_scales};
use crate::weights::interleave::{interleaved_block, stored_block};

/// A block of up to this many words stays in registers once it is transposed.
const REGISTER_WORDS: usize = 9;

/// Columns from the sums of one stream's panel to those of the other's.
pub(crate) const STREAM_COLUMNS: usize = BLOCK_COLUMNS / 2;

/// The weights of one call.
#[derive(Clone, Copy)]
pub(crate) enum Portion<'a> {
    /// One strip in file order.
    Strip(StoredRows<'a>),
    /// A prepared panel from each of one or two streams.
    Panels(&'a [&'a [u8]]),
}

/// Multiplies with the help of some scratch.
pub(crate) type Gemv = fn(Portion<'_>, RowRecords<'_>, &mut [u8], Sums<'_>);

/// The loop over a large block's runs is most of the code, and long enough to hide a choice of order. So one routine
/// serves both orders, if one decoder does.
const fn serves_both_orders<M: Method, F: Decoder>() -> bool {
    F::RUNS == RUNS_IN_CHUNK && F::READS_BOTH_ORDERS && !multiplies_along_rows::<M::Dot, F>()
}

/// The routine for one row by weights in file order.
pub(super) const fn for_file_order<M: Method, F: Decoder, const STRIPS: usize>() -> Gemv {
    if serves_both_orders::<M, F>() {
        by_strips::<M, F, STRIPS, true, true>
    } else {
        by_strips::<M, F, STRIPS, true, false>
    }
}

/// The routine for one row by prepared weights that `F` decodes.
pub(super) const fn for_prepared<M: Method, F: Decoder, const STRIPS: usize>() -> Gemv {
    match F::RUNS {
        1 => by_panels::<M, F, 1, STRIPS>,
        _ if serves_both_orders::<M, F>() => by_strips::<M, F, STRIPS, true, true>,
        _ => by_strips::<M, F, STRIPS, false, true>,
    }
}

/// Multiplies one row by a strip at a time, for weights that are `STORED`, `PREPARED` or either.
fn by_strips<M: Method, F: Decoder, const STRIPS: usize, const STORED: bool, const PREPARED: bool>(
    weights: Portion<'_>,
    row: RowRecords<'_>,
    scratch: &mut [u8],
    sums: Sums<'_>,
) {
    // A copy for each way to prefetch: choosing within the loops takes registers that they cannot spare.
    if const { may_avoid_l1::<M::Dot>() } && avoids_l1::<M::Dot>() {
        strips_on::<M, F, STRIPS, STORED, PREPARED, true>(weights, row, scratch, sums);
    } else {
        strips_on::<M, F, STRIPS, STORED, PREPARED, false>(weights, row, scratch, sums);
    }
}

fn strips_on<
    M: Method,
    F: Decoder,
    const STRIPS: usize,
    const STORED: bool,
    const PREPARED: bool,
    const AVOIDS_L1: bool,
>(
    weights: Portion<'_>,
    row: RowRecords<'_>,
    scratch: &mut [u8],
    mut sums: Sums<'_>,
) {
    let dot = M::Dot::detected();
    // The arguments are borrowed: a wide copy of what was just stored waits until the panel before is finished.
    dot.enter(
        #[inline(always)]
        || {
            let (row, fetch) = (row, Fetch::for_prepared_strips::<F>(AVOIDS_L1));
            let (l, lanes) = (dot.lanes(), LanesOf::<M>::LANES);
            let (panels, stored, blocks) = match weights {
                Portion::Panels(panels) if const { PREPARED } => {
                    (panels, None, panels[0].len() / (STRIPS * lanes * F::BLOCK_BYTES))
                }
                Portion::Strip(rows) if const { STORED } => {
                    (&[][..], Some(StoredStrip::new::<LanesOf<M>, F>(&rows, AVOIDS_L1)), rows.len / F::BLOCK_BYTES)
                }
                _ => unreachable!("the routine is for the other order"),
            };
            let (records, sums) = (bytemuck::cast_slice::<u32, M::Record>(row.words), sums.vectors(0));
            let ((scales, scratch), mut register_words) =
                (scratch.split_at_mut(size_of::<StripScales<VectorOf<M>>>()), [l.zero(); REGISTER_WORDS]);
            let words = if const { F::WORDS <= REGISTER_WORDS } {
                bytemuck::bytes_of_mut(&mut register_words)
            } else {
                scratch
            };
            let (scales, mut indices, stored) = (view_mut(scales), Indices::new(), stored.as_ref());
            // The number of the last stream: 1 if there are two, else 0.
            let second = usize::from(const { may_read_two_streams::<F>(AVOIDS_L1) } && panels.len() > 1);
            for chunk in 0..blocks.div_ceil(F::BLOCKS_IN_CHUNK) {
                let blocks = (blocks - chunk * F::BLOCKS_IN_CHUNK).clamp(1, F::BLOCKS_IN_CHUNK);
                let strip_bytes = blocks * lanes * F::BLOCK_BYTES;
                for turn in 0..if stored.is_none() { STRIPS << second } else { 1 } {
                    let (strip, stream, mut panel) = ((turn >> second) % STRIPS, turn & second, &[][..]);
                    if stored.is_none() {
                        panel = &panels[stream][chunk * STRIPS * lanes * F::CHUNK_BYTES..][..STRIPS * strip_bytes];
                    }
                    // If the compiler sees that all strips share a chunk, it broadcasts every activation once, onto the
                    // stack, and keeps a pointer for each row. This hides that from it.
                    let chunk = std::hint::black_box(chunk);
                    let place = stream * STREAM_COLUMNS / lanes + strip;
                    let (record, mut sum) = (&records[chunk * row.stride..][..1], sums[place]);
                    let mut prefetcher = match stored {
                        Some(stored) => stored.during::<LanesOf<M>, F>(chunk),
                        None => ChunkPrefetcher::of_prepared::<LanesOf<M>, F>(&panel[strip * strip_bytes..], fetch),
                    };
                    for index in 0..blocks {
                        let (index, block_bytes) = (index % F::BLOCKS_IN_CHUNK, STRIPS * lanes * F::BLOCK_BYTES);
                        let block = match stored {
                            Some(stored) if const { STORED } => {
                                let at = chunk * F::CHUNK_BYTES + index * F::BLOCK_BYTES;
                                stored_block::<_, F>(l, stored.rows.part(at, F::BLOCK_BYTES), words)
                            }
                            _ => interleaved_block::<_, F>(
                                l,
                                &panel[index * block_bytes..][..block_bytes],
                                STRIPS,
                                strip,
                            ),
                        };
                        let block = block.indexed::<F>(&mut indices);
                        decode_scales::<_, F>(l, block, index, M::SCALE_BYTES, scales);
                        let mut acc = Accumulators::new(dot, [scales], record, std::slice::from_mut(&mut sum));
                        add_block::<M, F>(l, &mut acc, block, index, &mut prefetcher);
                    }
                    sums[place] = sum;
                }
            }
        },
    );
}

/// Adds a chunk's `index`-th block to the sums, and fetches that block's share of the plan.
#[inline(always)]
fn add_block<M: Method, F: Decoder>(
    l: LanesOf<M>,
    acc: &mut Accumulators<'_, M, 1, 1>,
    block: Block<'_, LanesOf<M>>,
    index: usize,
    prefetcher: &mut ChunkPrefetcher,
) {
    for period in 0..F::RUNS / F::PERIOD {
        unroll!(offset < F::PERIOD, {
            let run = period * F::PERIOD + offset;
            let nth = index * F::RUNS + run;
            prefetcher.fetch_share::<LanesOf<M>, F>(nth);
            let mut codes: RunOf<M> = Zeroable::zeroed();
            M::Codes::convert::<_, F>(l, F::codes(l, block, run), &mut codes);
            M::add_run(acc, nth, [&codes]);
        });
    }
    acc.finish();
}

/// Multiplies `ROWS` rows by a prepared panel whose blocks are one run. All its strips then fit the registers, more or
/// less, and share each broadcast.
pub(super) fn by_panels<M: Method, F: Decoder, const ROWS: usize, const STRIPS: usize>(
    weights: Portion<'_>,
    row: RowRecords<'_>,
    scratch: &mut [u8],
    mut sums: Sums<'_>,
) {
    let dot = M::Dot::detected();
    // The arguments are borrowed, as in `strips_on`.
    dot.enter(
        #[inline(always)]
        || {
            let Portion::Panels(panels) = weights else { unreachable!("it is prepared") };
            let (row, mut sums) = (row, sums.from(0));
            let (l, block_bytes) = (dot.lanes(), STRIPS * LanesOf::<M>::LANES * F::BLOCK_BYTES);
            let scales = view_mut::<[StripScales<VectorOf<M>>; STRIPS]>(scratch);
            let records = bytemuck::cast_slice::<u32, M::Record>(row.words);
            let sums = sums.vectors(0);
            let fetch = Fetch::for_prepared_panels::<M::Dot, F>(ROWS);
            // `at` counts runs. The streams take turns at the same ones, and no turn crosses into another chunk.
            let (second, mut at, mut stream) = (usize::from(ROWS == 1 && panels.len() > 1), 0, 0);
            let short_turn = STREAM_TURN.div_ceil(block_bytes).next_power_of_two().min(RUNS_IN_CHUNK);
            let turn = if second == 0 { RUNS_IN_CHUNK } else { short_turn };
            while at * block_bytes < panels[0].len() {
                let (records, bytes) =
                    (&records[at / RUNS_IN_CHUNK * row.stride..][..ROWS], &panels[stream][at * block_bytes..]);
                let sums =
                    &mut sums[stream * STREAM_COLUMNS / LanesOf::<M>::LANES..][..Accumulators::<M, ROWS, STRIPS>::SUMS];
                let (mut prefetcher, runs) = (StreamPrefetcher::ahead_of(bytes.as_ptr(), fetch), at..at + turn);
                (at, stream) = if stream == second { (at + turn, 0) } else { (at, 1) };
                for (run, bytes) in runs.zip(bytes.chunks_exact(block_bytes)) {
                    let (run, mut codes) = (run % RUNS_IN_CHUNK, <[RunOf<M>; STRIPS]>::zeroed());
                    prefetcher.advance(block_bytes);
                    unroll!(strip < STRIPS, {
                        let block = interleaved_block::<_, F>(l, bytes, STRIPS, strip);
                        decode_scales::<_, F>(l, block, run, M::SCALE_BYTES, &mut scales[strip]);
                        M::Codes::convert::<_, F>(l, F::codes(l, block, 0), &mut codes[strip]);
                    });
                    let mut acc = Accumulators::<M, ROWS, STRIPS>::new(dot, each(scales), records, sums);
                    M::add_run(&mut acc, run, each(&codes));
                }
            }
        },
    );
}
