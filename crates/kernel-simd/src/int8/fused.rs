//! One or two rows of activations by a whole panel, with codes multiplied as they are decoded.
//!
//! Memory sets the pace here, and a core has few misses in flight. So prefetches are spread evenly through the work,
//! and land in L1: a line that had to be fetched again from L2 would take up one of those few twice.

use super::activations::record_words;
use super::panel::{Panel, blocks, panel_mut, run_codes, store_scales};
use super::shape::Method;
use super::tile::Tile;
use crate::book::Indices;
use crate::decode::{Block, Decoder, MAX_WORDS};
use crate::isa::prefetch;
use crate::lanes::{Lanes, Tier, Vector, unroll};
use crate::rows::Rows;
use crate::sums::{ROW_BYTES, Sums};

/// Bytes between a prefetch and its use, over all the rows in flight: enough to cover the latency of memory.
const DISTANCE: usize = 8192;

/// If half a panel in file order has at most this many bytes, L1 holds two, and the next is prefetched from end to
/// end. Otherwise each row is prefetched a little ahead of itself.
const SWEEP: usize = DISTANCE * 3 / 2;

/// What to prefetch during one chunk of half a panel: a chunk's bytes for each lane, `stride` apart.
#[derive(Clone, Copy)]
struct Ahead {
    start: *const u8,
    stride: usize,
}

/// The records of one row of activations. In each chunk, the next row's follow.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) words: &'a [u32],
    /// From one chunk's record to the next.
    pub(crate) stride: usize,
}

impl<'a> Row<'a> {
    #[inline(always)]
    fn records<T: Tier, F: Decoder>(&self, chunk: usize, rows: usize) -> &'a [u32] {
        &self.words[chunk * self.stride..][..rows * const { record_words(Method::of::<T, F::Shape>()) }]
    }
}

const fn chunk_bytes<F: Decoder>() -> usize {
    8 / F::RUNS * F::BLOCK_BYTES
}

/// Multiplies a prepared panel by one row.
pub(crate) fn prepared<T: Tier, F: Decoder>(weights: &[u8], row: Row<'_>, scales: &mut [u8], mut sums: Sums<'_>) {
    let t = T::detected();
    t.enter(
        #[inline(always)]
        move || {
            let (l, scales) = (t.lanes(), panel_mut(scales));

            let (mut halves, mut indices) = (sums.load::<Vector<T>, 1, 2>(0), Indices::new(l));
            for (chunk, bytes) in weights.chunks(2 * T::Lanes::LANES * chunk_bytes::<F>()).enumerate() {
                for half in 0..2 {
                    // Opaque, or the compiler broadcasts every activation once for both halves, onto the stack.
                    let (record, mut sum) = (row.records::<T, F>(std::hint::black_box(chunk), 1), halves[0][half]);
                    let ahead = Ahead {
                        start: bytes.as_ptr().wrapping_add(DISTANCE + half * bytes.len() / 2),
                        stride: chunk_bytes::<F>(),
                    };
                    for (index, bytes) in blocks::<T::Lanes, F>(bytes) {
                        let block = Block::interleaved::<F>(l, bytes, half).indexed::<F>(&mut indices);
                        add_block::<T, F>(t, block, index, record, scales, &mut sum, ahead);
                    }
                    halves[0][half] = sum;
                }
            }
            sums.store(0, halves);
        },
    );
}

/// Multiplies a prepared panel by `M` rows, if each block is one run. Both halves then fit the registers, more or
/// less, and share each broadcast.
pub(crate) fn prepared_small<T: Tier, F: Decoder, const M: usize>(
    weights: &[u8],
    row: Row<'_>,
    scales: &mut [u8],
    mut sums: Sums<'_>,
) {
    let t = T::detected();
    t.enter(
        #[inline(always)]
        move || {
            let (l, scales) = (t.lanes(), panel_mut(scales));
            let sums = &mut sums.vectors(0)[..(M - 1) * ROW_BYTES / size_of::<Vector<T>>() + 2];
            for (chunk, bytes) in weights.chunks(2 * T::Lanes::LANES * chunk_bytes::<F>()).enumerate() {
                let records = row.records::<T, F>(chunk, M);
                for (run, bytes) in blocks::<T::Lanes, F>(bytes) {
                    let (run, mut codes) = (run % 8, [[l.zero(); 2]; 8]);
                    prefetch(bytes.as_ptr().wrapping_add(DISTANCE), bytes.len());
                    unroll!(half < 2, {
                        let block = Block::interleaved::<F>(l, bytes, half);
                        store_scales::<T, F, F::Shape>(t, scales, run, half, block);
                        let decoded = run_codes::<T, F, F::Shape>(l, block, 0);
                        unroll!(step < 8, codes[step][half] = decoded[step]);
                    });
                    Tile::<T, F::Shape, M, 2>::new(t, scales, records, sums).add_run(run, &codes);
                }
            }
        },
    );
}

/// Multiplies a panel in file order by one row.
pub(crate) fn stored<T: Tier, F: Decoder>(weights: Rows<'_>, row: Row<'_>, scales: &mut [u8], mut sums: Sums<'_>) {
    let t = T::detected();
    t.enter(
        #[inline(always)]
        move || {
            let (l, lanes, scales) = (t.lanes(), T::Lanes::LANES, panel_mut(scales));
            let (mut words, mut indices) = ([l.zero(); MAX_WORDS], Indices::new(l));
            let count = weights.len / F::BLOCK_BYTES;
            let chunks = count.div_ceil(8 / F::RUNS);
            let (distance, short) = (DISTANCE.div_ceil(lanes * chunk_bytes::<F>()), lanes * weights.len <= SWEEP);
            for half in 0..weights.count.div_ceil(lanes).min(2) {
                let (rows, mut sums) = (weights.half::<T::Lanes>(half), sums.from(half * lanes));
                let [[mut sum]] = sums.load(0);
                let (start, next_half) = (rows.row(0).as_ptr(), weights.stride.wrapping_mul(lanes));
                for chunk in 0..chunks {
                    let record = row.records::<T, F>(chunk, 1);
                    let (offset, stride) = match chunk + distance {
                        _ if short => (next_half.wrapping_add(chunk * lanes * chunk_bytes::<F>()), chunk_bytes::<F>()),
                        next if next < chunks => (next * chunk_bytes::<F>(), weights.stride),
                        next => (next_half.wrapping_add((next - chunks) * chunk_bytes::<F>()), weights.stride),
                    };
                    let ahead = Ahead { start: start.wrapping_add(offset), stride };
                    for index in 0..(count - chunk * (8 / F::RUNS)).min(8 / F::RUNS) {
                        let rows = rows.part(chunk * chunk_bytes::<F>() + index * F::BLOCK_BYTES, F::BLOCK_BYTES);
                        let block = Block::stored::<F>(l, &rows, &mut words).indexed::<F>(&mut indices);
                        add_block::<T, F>(t, block, index, record, scales, &mut sum, ahead);
                    }
                }
                sums.store(0, [[sum]]);
            }
        },
    );
}

/// Adds a chunk's `index`-th block to `sum`.
#[inline(always)]
fn add_block<T: Tier, F: Decoder>(
    t: T,
    block: Block<'_, T::Lanes>,
    index: usize,
    record: &[u32],
    scales: &mut Panel<Vector<T>>,
    sum: &mut Vector<T>,
    ahead: Ahead,
) {
    let index = index % (8 / F::RUNS);
    store_scales::<T, F, F::Shape>(t, scales, index, 0, block);
    let mut tile = Tile::<T, F::Shape, 1, 1>::new(t, scales, record, std::slice::from_mut(sum));
    for period in 0..F::RUNS / F::PERIOD {
        unroll!(offset < F::PERIOD, {
            let run = period * F::PERIOD + offset;
            let (nth, lanes) = (index * F::RUNS + run, T::Lanes::LANES);
            for lane in 0..lanes.div_ceil(8) {
                prefetch(
                    ahead.start.wrapping_add(ahead.stride.wrapping_mul(nth * lanes / 8 + lane)),
                    chunk_bytes::<F>(),
                );
            }
            tile.add_run(
                index * F::RUNS + run,
                bytemuck::cast_ref(&run_codes::<T, F, F::Shape>(t.lanes(), block, run)),
            );
        });
    }
    tile.finish();
}
