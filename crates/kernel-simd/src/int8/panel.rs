//! The decoded form of one chunk of one panel, which stays in L1 while the tiles run.

use super::SHIFTER;
use super::shape::{Method, Shaped};
use crate::ahead::Prefetcher;
use crate::book::Indices;
use crate::decode::{Block, Decoder};
use crate::lanes::{Lanes, Tier, Vector, unroll};

/// Each entry is a pair of vectors: one for each half of the panel's rows.
pub(crate) type Panel<V> = [[V; 2]; LEN];

// A panel starts with the codes: one entry for each step, or an even and an odd one if they are widened.
/// A large span's integer scales, in the tier's form. For digits, 16 times those follow.
pub(crate) const SCALES: usize = 128;
/// A large span's minimums, two groups to a lane.
pub(crate) const MINIMUMS: usize = 144;
/// One for a large span, else one for each group.
pub(crate) const D: usize = 152;
pub(crate) const DMIN: usize = 168;
/// For widened codes: the weights' own term of Winograd's inner product, for each run.
pub(crate) const CROSS: usize = 176;
const LEN: usize = 184;

pub(crate) const fn bytes(lanes: usize) -> usize {
    LEN * 2 * lanes * 4
}

#[inline(always)]
pub(crate) fn panel<V: bytemuck::Pod>(bytes: &[u8]) -> &Panel<V> {
    bytemuck::from_bytes(&bytes[..size_of::<Panel<V>>()])
}

#[inline(always)]
pub(crate) fn panel_mut<V: bytemuck::Pod>(bytes: &mut [u8]) -> &mut Panel<V> {
    bytemuck::from_bytes_mut(&mut bytes[..size_of::<Panel<V>>()])
}

/// The interleaved blocks of one chunk.
#[inline(always)]
pub(crate) fn blocks<L: Lanes, F: Decoder>(chunk: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    (0..8 / F::RUNS).zip(chunk.chunks_exact(2 * L::LANES * F::BLOCK_BYTES))
}

/// One run's codes as the tier takes them, unless they are to be widened.
#[inline(always)]
pub(crate) fn run_codes<T: Tier, F: Decoder, S: Shaped>(
    l: T::Lanes,
    block: Block<'_, T::Lanes>,
    run: usize,
) -> [Vector<T>; 8] {
    let mut codes = F::codes(l, block, run);
    if const { Method::of::<T, S>().flip } {
        for code in &mut codes {
            *code = l.xor(*code, l.splat(0x8080_8080));
        }
    }
    codes
}

/// Decodes one interleaved chunk.
pub(crate) fn decode<T: Tier, F: Decoder, S: Shaped>(chunk: &[u8], out: &mut [u8], ahead: &mut Prefetcher) {
    let t = T::detected();
    t.enter(
        #[inline(always)]
        move || {
            let (l, out) = (t.lanes(), panel_mut::<Vector<T>>(out));
            let mut indices = Indices::new(l);
            for half in 0..2 {
                for (index, bytes) in blocks::<T::Lanes, F>(chunk) {
                    let block = Block::interleaved::<F>(l, bytes, half).indexed::<F>(&mut indices);
                    store_scales::<T, F, S>(t, out, index, half, block);
                    for period in 0..F::RUNS / F::PERIOD {
                        ahead.advance(F::PERIOD);
                        unroll!(offset < F::PERIOD, {
                            let run = period * F::PERIOD + offset;
                            store_run::<T, S>(l, out, index * F::RUNS + run, half, run_codes::<T, F, S>(l, block, run));
                        });
                    }
                }
            }
        },
    );
}

/// Decodes the scales of a chunk's `index`-th block.
#[inline(always)]
pub(crate) fn store_scales<T: Tier, F: Decoder, S: Shaped>(
    t: T,
    out: &mut Panel<Vector<T>>,
    index: usize,
    half: usize,
    block: Block<'_, T::Lanes>,
) {
    let (l, method) = (t.lanes(), const { Method::of::<T, S>() });
    let (scales, groups) = (F::scales(l, block), F::RUNS * 8 / method.group);
    if method.minimums {
        out[DMIN + index][half] = scales.dmin;
    }
    if !method.large {
        for group in 0..groups {
            out[D + index * groups + group][half] = scales.d[group];
        }
        return;
    }
    out[D][half] = scales.d[0];
    for group in 0..groups {
        out[SCALES + group][half] = if method.words() { scales.groups[group] } else { t.scale(scales.groups[group]) };
        if method.digits() {
            out[SCALES + 8 + group][half] = t.scale(l.shl(scales.groups[group], 4));
        }
    }
    for pair in 0..if method.minimums { groups / 2 } else { 0 } {
        out[MINIMUMS + pair][half] = l.or(scales.minimums[2 * pair], l.shl(scales.minimums[2 * pair + 1], 16));
    }
}

#[inline(always)]
fn store_run<T: Tier, S: Shaped>(
    l: T::Lanes,
    out: &mut Panel<Vector<T>>,
    run: usize,
    half: usize,
    codes: [Vector<T>; 8],
) {
    if const { !Method::of::<T, S>().words() } {
        for step in 0..8 {
            out[8 * run + step][half] = codes[step];
        }
        return;
    }
    let mut cross = l.zero();
    for step in 0..8 {
        let [even, odd] = l.split_bytes(codes[step]);
        (out[16 * run + 2 * step][half], out[16 * run + 2 * step + 1][half]) = (even, odd);
        cross = l.add32(cross, l.dot16(even, odd));
    }
    let raise = if const { Method::of::<T, S>().large } { 0 } else { SHIFTER.to_bits() };
    out[CROSS + run][half] = l.add32(l.xor(cross, l.splat(u32::MAX)), l.splat(raise + 1));
}
