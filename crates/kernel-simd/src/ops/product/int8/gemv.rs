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

use super::few::Few;
use super::first_tile::FirstTile;
use super::lookahead::{Ahead, StoredStrip};
use super::record::RowRecords;
use super::tile::registers::{ByteMethod, LanesOf, Method, RegisterTile, RunOf, VectorOf, each};
use crate::blocking::stream::{CLOSE_DISTANCE, Fetch, Stream, is_zen_3_or_4, suits_zen_4};
use crate::blocking::sums::{BLOCK_COLUMNS, Sums};
use crate::decode::decoder::{Block, Decoder};
use crate::decode::shape::{CHUNK, RUN, RUNS_IN_CHUNK};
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
const FEW_WORDS: usize = 9;

/// Columns from the sums of one stream's panel to those of the other's.
pub(crate) const STREAM_COLUMNS: usize = BLOCK_COLUMNS / 2;

/// About this many bytes of one stream are read before the other has its turn.
const TURN_BYTES: usize = 1024;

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

#[derive(Clone, Copy)]
pub(crate) struct GemvRoutines {
    /// One row by weights in file order.
    pub(crate) stored: Gemv,
    /// One row by prepared weights.
    pub(crate) prepared: Gemv,
    /// Whether that takes panels from two streams, on this CPU.
    pub(crate) takes_two_streams: fn() -> bool,
    /// Two rows by prepared weights. Formats with larger blocks gain nothing over `few`.
    pub(crate) prepared_pair: Option<Gemv>,
    /// Any few rows by prepared weights.
    pub(crate) few: Option<Few>,
    /// More rows by prepared weights.
    pub(crate) first_tile: Option<FirstTile>,
}

impl GemvRoutines {
    pub(crate) const fn of<M: ByteMethod, F: Decoder, const STRIPS: usize>() -> Self {
        let (stored, prepared, prepared_pair): (Gemv, Gemv, Option<Gemv>) = match F::RUNS {
            1 => (
                by_strips::<M, F, STRIPS, true, false>,
                by_panels::<M, F, 1, STRIPS>,
                Some(by_panels::<M, F, 2, STRIPS>),
            ),
            // The loop over a large block's runs is most of the code, and long enough to hide a choice of order.
            RUNS_IN_CHUNK => (by_strips::<M, F, STRIPS, true, true>, by_strips::<M, F, STRIPS, true, true>, None),
            _ => (by_strips::<M, F, STRIPS, true, false>, by_strips::<M, F, STRIPS, false, true>, None),
        };
        let first_tile = FirstTile::of::<M, F, STRIPS>();
        Self {
            stored,
            prepared,
            takes_two_streams: || waits_for_memory::<F>() && !(suits_zen_4::<M::Dot>() && is_zen_3_or_4()),
            prepared_pair,
            few: if prepared_pair.is_some() && first_tile.is_some() { None } else { Few::of::<M, F, STRIPS>() },
            first_tile,
        }
    }
}

/// Formats of under four bits a weight wait for their decoders instead.
const fn waits_for_memory<F: Decoder>() -> bool {
    8 * F::CHUNK_BYTES >= 4 * CHUNK
}

/// Multiplies one row by a strip at a time, for weights that are `STORED`, `PREPARED` or either.
fn by_strips<M: Method, F: Decoder, const STRIPS: usize, const STORED: bool, const PREPARED: bool>(
    weights: Portion<'_>,
    row: RowRecords<'_>,
    scratch: &mut [u8],
    sums: Sums<'_>,
) {
    // A copy for each way to prefetch: choosing within the loops takes registers that they cannot spare.
    if const { suits_zen_4::<M::Dot>() } && is_zen_3_or_4() {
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
    const ZEN_4: bool,
>(
    weights: Portion<'_>,
    row: RowRecords<'_>,
    scratch: &mut [u8],
    mut sums: Sums<'_>,
) {
    let dot = M::Dot::detected();
    dot.enter(
        #[inline(always)]
        move || {
            let (l, lanes) = (dot.lanes(), LanesOf::<M>::LANES);
            let (panels, stored, blocks) = match weights {
                Portion::Panels(panels) if const { PREPARED } => {
                    (panels, None, panels[0].len() / (STRIPS * lanes * F::BLOCK_BYTES))
                }
                Portion::Strip(rows) if const { STORED } => {
                    (&[][..], Some(StoredStrip::new::<LanesOf<M>, F>(&rows, ZEN_4)), rows.len / F::BLOCK_BYTES)
                }
                _ => unreachable!("the routine is for the other order"),
            };
            let (records, sums) = (bytemuck::cast_slice::<u32, M::Record>(row.words), sums.vectors(0));
            let ((scales, scratch), mut few_words) =
                (scratch.split_at_mut(size_of::<StripScales<VectorOf<M>>>()), [l.zero(); FEW_WORDS]);
            let words = if const { F::WORDS <= FEW_WORDS } { bytemuck::bytes_of_mut(&mut few_words) } else { scratch };
            let (scales, mut indices, stored) = (view_mut(scales), Indices::new(), stored.as_ref());
            let second = usize::from(const { waits_for_memory::<F>() && !ZEN_4 } && panels.len() > 1);
            for chunk in 0..blocks.div_ceil(F::BLOCKS_IN_CHUNK) {
                let blocks = (blocks - chunk * F::BLOCKS_IN_CHUNK).clamp(1, F::BLOCKS_IN_CHUNK);
                let strip_bytes = blocks * lanes * F::BLOCK_BYTES;
                for turn in 0..if stored.is_none() { STRIPS << second } else { 1 } {
                    let (strip, stream, mut panel) = ((turn >> second) % STRIPS, turn & second, &[][..]);
                    if stored.is_none() {
                        panel = &panels[stream][chunk * STRIPS * lanes * F::CHUNK_BYTES..][..STRIPS * strip_bytes];
                    }
                    // Opaque, or the compiler broadcasts every activation once for all strips, onto the stack, and
                    // keeps a pointer for each row.
                    let chunk = std::hint::black_box(chunk);
                    let place = stream * STREAM_COLUMNS / lanes + strip;
                    let (record, mut sum) = (&records[chunk * row.stride..][..1], sums[place]);
                    let mut ahead = match stored {
                        Some(stored) => stored.during::<LanesOf<M>, F>(chunk),
                        None => Ahead::of_prepared::<LanesOf<M>, F>(&panel[strip * strip_bytes..], ZEN_4),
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
                        let mut tile = RegisterTile::new(dot, [scales], record, std::slice::from_mut(&mut sum));
                        add_block::<M, F>(l, &mut tile, block, index, &mut ahead);
                    }
                    sums[place] = sum;
                }
            }
        },
    );
}

/// Adds a chunk's `index`-th block to the tile, and fetches that block's share of the plan.
#[inline(always)]
fn add_block<M: Method, F: Decoder>(
    l: LanesOf<M>,
    tile: &mut RegisterTile<'_, M, 1, 1>,
    block: Block<'_, LanesOf<M>>,
    index: usize,
    ahead: &mut Ahead,
) {
    for period in 0..F::RUNS / F::PERIOD {
        unroll!(offset < F::PERIOD, {
            let run = period * F::PERIOD + offset;
            let nth = index * F::RUNS + run;
            ahead.fetch_share::<LanesOf<M>, F>(nth);
            let mut codes: RunOf<M> = Zeroable::zeroed();
            M::Codes::convert::<_, F>(l, F::codes(l, block, run), &mut codes);
            M::add_run(tile, nth, [&codes]);
        });
    }
    tile.finish();
}

/// Multiplies `ROWS` rows by a prepared panel whose blocks are one run. All its strips then fit the registers, more or
/// less, and share each broadcast.
fn by_panels<M: Method, F: Decoder, const ROWS: usize, const STRIPS: usize>(
    weights: Portion<'_>,
    row: RowRecords<'_>,
    scratch: &mut [u8],
    mut sums: Sums<'_>,
) {
    let (dot, Portion::Panels(panels)) = (M::Dot::detected(), weights) else { unreachable!("it is prepared") };
    dot.enter(
        #[inline(always)]
        move || {
            let (l, block_bytes) = (dot.lanes(), STRIPS * LanesOf::<M>::LANES * F::BLOCK_BYTES);
            let scales = view_mut::<[StripScales<VectorOf<M>>; STRIPS]>(scratch);
            let records = bytemuck::cast_slice::<u32, M::Record>(row.words);
            let sums = sums.vectors(0);
            // For such short bursts, prefetches into L2 gain nothing on Zen 4.
            let fetch = Fetch::for_stream(F::IN_ORDER && suits_zen_4::<M::Dot>() && is_zen_3_or_4(), true);
            let close = const { ROWS == 1 && F::BLOCK_BYTES > RUN && !M::Dot::WIDE_SUMS } && is_zen_3_or_4();
            let distance = if close { CLOSE_DISTANCE } else { fetch.distance() };
            // `at` counts runs. The streams take turns at the same ones, and no turn crosses into another chunk.
            let (second, mut at, mut stream) = (usize::from(ROWS == 1 && panels.len() > 1), 0, 0);
            let short_turn = TURN_BYTES.div_ceil(block_bytes).next_power_of_two().min(RUNS_IN_CHUNK);
            let turn = if second == 0 { RUNS_IN_CHUNK } else { short_turn };
            while at * block_bytes < panels[0].len() {
                let (records, bytes) =
                    (&records[at / RUNS_IN_CHUNK * row.stride..][..ROWS], &panels[stream][at * block_bytes..]);
                let sums =
                    &mut sums[stream * STREAM_COLUMNS / LanesOf::<M>::LANES..][..RegisterTile::<M, ROWS, STRIPS>::SUMS];
                let (mut ahead, runs) = (Stream::at(bytes.as_ptr().wrapping_add(distance), fetch), at..at + turn);
                (at, stream) = if stream == second { (at + turn, 0) } else { (at, 1) };
                for (run, bytes) in runs.zip(bytes.chunks_exact(block_bytes)) {
                    let (run, mut codes) = (run % RUNS_IN_CHUNK, <[RunOf<M>; STRIPS]>::zeroed());
                    ahead.advance(block_bytes);
                    unroll!(strip < STRIPS, {
                        let block = interleaved_block::<_, F>(l, bytes, STRIPS, strip);
                        decode_scales::<_, F>(l, block, run, M::SCALE_BYTES, &mut scales[strip]);
                        M::Codes::convert::<_, F>(l, F::codes(l, block, 0), &mut codes[strip]);
                    });
                    let mut tile = RegisterTile::<M, ROWS, STRIPS>::new(dot, each(scales), records, sums);
                    M::add_run(&mut tile, run, each(&codes));
                }
            }
        },
    );
}
