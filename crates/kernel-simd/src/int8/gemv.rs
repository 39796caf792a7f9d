//! One or two rows of activations by a whole panel, with codes multiplied as they are decoded.
//!
//! ```text
//! for each chunk
//!   for each strip                one at a time, if the weights are in file order
//!     for each block              transposed here, if the weights are in file order
//!       for each run              prefetch a little; decode into registers; multiply
//! ```
//!
//! Memory sets the pace here, and a core has few misses in flight. So prefetches are spread evenly through the work,
//! and land in L1: a line that had to be fetched again from L2 would take up one of those few twice.

use bytemuck::Zeroable;

use super::tile::registers::{Method, RegisterTile, RunOf, VectorOf};
use crate::blocking::prefetch::{DISTANCE, PrefetchPlan, Reach, RowLookahead, prefetch};
use crate::blocking::sums::Sums;
use crate::decode::decoder::{Block, Decoder};
use crate::decode::shape::RUNS_IN_CHUNK;
use crate::isa::code_book::Indices;
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::memory::view_mut;
use crate::isa::rows::{LaneRows, StoredRows};
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::decoded::{CodeForm, StripScales, decode_scales};
use crate::weights::interleave::{interleaved_block, stored_block};
use crate::weights::quantized::PanelBytes;

/// If a strip in file order has at most this many bytes, L1 holds two, and the next is prefetched from end to end.
/// Otherwise each row is prefetched a little ahead of itself.
const SHORT_STRIP: usize = DISTANCE * 3 / 2;

/// A block of up to this many words stays in registers once it is transposed.
const FEW_WORDS: usize = 9;

type LanesOf<M> = <<M as Method>::Dot as ByteDot>::Lanes;

/// The records of one row of activations. In each chunk, the next row's follow.
#[derive(Clone, Copy)]
pub(crate) struct RowRecords<'a> {
    pub(crate) words: &'a [u32],
    /// Records from one chunk's to the next.
    pub(crate) stride: usize,
}

/// Multiplies a prepared panel, or one strip in file order, with the help of some scratch.
pub(crate) type Gemv = fn(PanelBytes<'_>, RowRecords<'_>, &mut [u8], Sums<'_>);

#[derive(Clone, Copy)]
pub(crate) struct GemvRoutines {
    /// One row by weights in file order.
    pub(crate) stored: Gemv,
    /// One row by prepared weights.
    pub(crate) prepared: Gemv,
    /// Two rows by prepared weights. Formats with larger blocks would gain less, for much more code.
    pub(crate) prepared_pair: Option<Gemv>,
}

impl GemvRoutines {
    pub(crate) const fn of<M: Method, F: Decoder, const STRIPS: usize>() -> Self {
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
        Self { stored, prepared, prepared_pair }
    }
}

/// Multiplies one row by a strip at a time, for weights that are `STORED`, `PREPARED` or either.
fn by_strips<M: Method, F: Decoder, const STRIPS: usize, const STORED: bool, const PREPARED: bool>(
    weights: PanelBytes<'_>,
    row: RowRecords<'_>,
    scratch: &mut [u8],
    mut sums: Sums<'_>,
) {
    let dot = M::Dot::detected();
    dot.enter(
        #[inline(always)]
        move || {
            let (l, lanes) = (dot.lanes(), LanesOf::<M>::LANES);
            let (mut interleaved, stored, blocks) = match weights {
                PanelBytes::Prepared(bytes) if const { PREPARED } => {
                    (bytes, None, bytes.len() / (STRIPS * lanes * F::BLOCK_BYTES))
                }
                PanelBytes::Stored(rows) if const { STORED } => {
                    (&[][..], Some(StoredStrip::new(&rows, lanes, F::CHUNK_BYTES)), rows.len / F::BLOCK_BYTES)
                }
                _ => unreachable!("the routine is for the other order"),
            };
            let (records, sums) = (bytemuck::cast_slice::<u32, M::Record>(row.words), sums.vectors(0));
            let ((scales, scratch), mut few_words) =
                (scratch.split_at_mut(size_of::<StripScales<VectorOf<M>>>()), [l.zero(); FEW_WORDS]);
            let words = if const { F::WORDS <= FEW_WORDS } { bytemuck::bytes_of_mut(&mut few_words) } else { scratch };
            let (scales, mut indices, stored) = (view_mut(scales), Indices::new(), stored.as_ref());
            for chunk in 0..blocks.div_ceil(F::BLOCKS_IN_CHUNK) {
                let blocks = (blocks - chunk * F::BLOCKS_IN_CHUNK).clamp(1, F::BLOCKS_IN_CHUNK);
                let (strip_bytes, mut panel) = (blocks * lanes * F::BLOCK_BYTES, &[][..]);
                if stored.is_none() {
                    (panel, interleaved) = interleaved.split_at(STRIPS * strip_bytes);
                }
                for strip in 0..if stored.is_none() { STRIPS } else { 1 } {
                    // Opaque, or the compiler broadcasts every activation once for all strips, onto the stack, and
                    // keeps a pointer for each row.
                    let chunk = std::hint::black_box(chunk);
                    let (record, mut sum) = (&records[chunk * row.stride..][..1], sums[strip]);
                    let mut plan = match stored {
                        Some(stored) => PrefetchPlan { len: F::CHUNK_BYTES, ..stored.lookahead.during(chunk) },
                        None => PrefetchPlan::sweep(
                            panel.as_ptr().wrapping_add(strip * strip_bytes + DISTANCE),
                            lanes,
                            F::CHUNK_BYTES,
                        ),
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
                        add_block::<M, F>(l, &mut tile, block, index, &mut plan);
                    }
                    sums[strip] = sum;
                }
            }
        },
    );
}

/// One strip in file order, and what to prefetch during each of its chunks.
struct StoredStrip<'a> {
    rows: LaneRows<'a>,
    lookahead: RowLookahead,
}

impl<'a> StoredStrip<'a> {
    #[inline(always)]
    fn new(rows: &StoredRows<'a>, lanes: usize, chunk_bytes: usize) -> Self {
        let reach = match lanes * rows.len {
            ..=SHORT_STRIP => Reach::Sweep(rows.stride.wrapping_mul(lanes)),
            _ => Reach::Along(DISTANCE.div_ceil(lanes * chunk_bytes)),
        };
        Self { rows: rows.strip(lanes), lookahead: RowLookahead::new(rows, lanes, chunk_bytes, reach) }
    }
}

/// Adds a chunk's `index`-th block to the tile, and fetches that block's share of the plan.
#[inline(always)]
fn add_block<M: Method, F: Decoder>(
    l: LanesOf<M>,
    tile: &mut RegisterTile<'_, M, 1, 1>,
    block: Block<'_, LanesOf<M>>,
    index: usize,
    plan: &mut PrefetchPlan,
) {
    for period in 0..F::RUNS / F::PERIOD {
        unroll!(offset < F::PERIOD, {
            let run = period * F::PERIOD + offset;
            let (nth, lanes) = (index * F::RUNS + run, LanesOf::<M>::LANES);
            if nth.is_multiple_of(RUNS_IN_CHUNK.div_ceil(lanes)) {
                unroll!(_row < LanesOf::<M>::LANES.div_ceil(RUNS_IN_CHUNK), plan.fetch_next());
            }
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
    weights: PanelBytes<'_>,
    row: RowRecords<'_>,
    scratch: &mut [u8],
    mut sums: Sums<'_>,
) {
    let (dot, PanelBytes::Prepared(weights)) = (M::Dot::detected(), weights) else { unreachable!("it is prepared") };
    dot.enter(
        #[inline(always)]
        move || {
            let (l, block_bytes) = (dot.lanes(), STRIPS * LanesOf::<M>::LANES * F::BLOCK_BYTES);
            let scales = view_mut::<[StripScales<VectorOf<M>>; STRIPS]>(scratch);
            let records = bytemuck::cast_slice::<u32, M::Record>(row.words);
            let sums = &mut sums.vectors(0)[..RegisterTile::<M, ROWS, STRIPS>::SUMS];
            for (chunk, bytes) in weights.chunks(RUNS_IN_CHUNK * block_bytes).enumerate() {
                let records = &records[chunk * row.stride..][..ROWS];
                for (run, bytes) in (0..RUNS_IN_CHUNK).zip(bytes.chunks_exact(block_bytes)) {
                    let (run, mut codes) = (run % RUNS_IN_CHUNK, <[RunOf<M>; STRIPS]>::zeroed());
                    prefetch(bytes.as_ptr().wrapping_add(DISTANCE), block_bytes);
                    unroll!(strip < STRIPS, {
                        let block = interleaved_block::<_, F>(l, bytes, STRIPS, strip);
                        decode_scales::<_, F>(l, block, run, M::SCALE_BYTES, &mut scales[strip]);
                        M::Codes::convert::<_, F>(l, F::codes(l, block, 0), &mut codes[strip]);
                    });
                    let (mut each_scales, mut each_codes) = ([&scales[0]; STRIPS], [&codes[0]; STRIPS]);
                    unroll!(strip < STRIPS, (each_scales[strip], each_codes[strip]) = (&scales[strip], &codes[strip]));
                    M::add_run(
                        &mut RegisterTile::<M, ROWS, STRIPS>::new(dot, each_scales, records, sums),
                        run,
                        each_codes,
                    );
                }
            }
        },
    );
}
