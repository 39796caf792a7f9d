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
use crate::isa::rows::StoredRows;
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::decoded::{CodeForm, StripScales, decode_scales};
use crate::weights::interleave::{interleaved_block, stored_block};
use crate::weights::quantized::PanelBytes;

/// If a strip in file order has at most this many bytes, L1 holds two, and the next is prefetched from end to end.
/// Otherwise each row is prefetched a little ahead of itself.
const SHORT_STRIP: usize = DISTANCE * 3 / 2;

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
        let stored = by_strips::<M, F, STRIPS>;
        if F::RUNS > 1 {
            return Self { stored, prepared: stored, prepared_pair: None };
        }
        Self { stored, prepared: by_panels::<M, F, 1, STRIPS>, prepared_pair: Some(by_panels::<M, F, 2, STRIPS>) }
    }
}

/// Multiplies one row by a strip at a time. One routine serves both orders, as the loop over runs is most of its code.
fn by_strips<M: Method, F: Decoder, const STRIPS: usize>(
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
            let (scales, words) = scratch.split_at_mut(size_of::<StripScales<VectorOf<M>>>());
            let (scales, mut indices) = (view_mut(scales), Indices::new());
            let (records, sums) = (bytemuck::cast_slice::<u32, M::Record>(row.words), sums.vectors(0));
            let (prepared, rows) = match weights {
                PanelBytes::Prepared(bytes) if const { F::RUNS > 1 } => {
                    (true, StoredRows { bytes, stride: 0, count: 1, len: bytes.len() / (STRIPS * lanes) })
                }
                PanelBytes::Stored(rows) => (false, rows),
                PanelBytes::Prepared(_) => unreachable!("small prepared blocks go a panel at a time"),
            };
            let (stored, lookahead) = (rows.strip(lanes), lookahead(&rows, lanes, F::CHUNK_BYTES));
            for chunk in 0..rows.len.div_ceil(F::CHUNK_BYTES) {
                let at = chunk * F::CHUNK_BYTES;
                let len = F::CHUNK_BYTES.min(rows.len - at);
                for strip in 0..if prepared { STRIPS } else { 1 } {
                    // Opaque, or the compiler broadcasts every activation once for all strips, onto the stack.
                    let (record, mut sum) = (&records[std::hint::black_box(chunk) * row.stride..][..1], sums[strip]);
                    let mut plan = if prepared {
                        let later = rows.bytes.as_ptr().wrapping_add((STRIPS * at + strip * len) * lanes + DISTANCE);
                        PrefetchPlan::sweep(later, lanes, F::CHUNK_BYTES)
                    } else {
                        PrefetchPlan { len: F::CHUNK_BYTES, ..lookahead.during(chunk) }
                    };
                    for index in 0..if const { F::BLOCKS_IN_CHUNK == 1 } { 1 } else { len / F::BLOCK_BYTES } {
                        let (index, at) = (index % F::BLOCKS_IN_CHUNK, at + index * F::BLOCK_BYTES);
                        let block = if prepared {
                            let bytes = &rows.bytes[STRIPS * lanes * at..][..STRIPS * lanes * F::BLOCK_BYTES];
                            interleaved_block::<_, F>(l, bytes, STRIPS, strip)
                        } else {
                            stored_block::<_, F>(l, stored.part(at, F::BLOCK_BYTES), words)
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

#[inline(always)]
fn lookahead(rows: &StoredRows<'_>, lanes: usize, chunk_bytes: usize) -> RowLookahead {
    let reach = match lanes * rows.len {
        ..=SHORT_STRIP => Reach::Sweep(rows.stride.wrapping_mul(lanes)),
        _ => Reach::Along(DISTANCE.div_ceil(lanes * chunk_bytes)),
    };
    RowLookahead::new(rows, lanes, chunk_bytes, reach)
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
            for _ in nth * lanes / RUNS_IN_CHUNK..(nth + 1) * lanes / RUNS_IN_CHUNK {
                plan.fetch_next();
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
