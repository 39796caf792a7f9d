//! Rounding activations into *records*: one for each row and chunk, holding all that a tile reads.
//!
//! The sums are plain loops, which the compiler vectorises once they are inlined under a tier's features.

use super::SHIFTER;
use super::shape::{Method, Split};
use crate::CHUNK;
use crate::lanes::Lanes;

/// Where a record's parts start, in words. The first 64 words are the int8 values themselves.
/// Eight f32, one for each run of 32 values.
pub(crate) const SCALES: usize = 64;
/// What minimums are multiplied by: an i16 for each group of a large span, or an f32 for each small span.
pub(crate) const SUMS: usize = 72;
/// The word that each chain starts from.
pub(crate) const STARTS: usize = 80;
/// Split values have their low digits, or the even ones as i16, in the first 64 words, and the rest here.
pub(crate) const SECOND: usize = 88;

pub(crate) const fn record_words(method: Method) -> usize {
    match method {
        Method { split: Split::Digits | Split::Words, .. } => SECOND + 64,
        Method { starts: true, chain, .. } => STARTS + 64 / chain,
        _ => STARTS,
    }
}

/// All that decides a record's contents. Formats with equal layouts share their records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) method: Method,
    pub(crate) zero: u8,
}

/// Where a record's rounded values come from.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// Up to a chunk of activations, in whole spans.
    Values(&'a [f32]),
    /// The record of another layout with the same span, whose values are not split.
    Record(&'a [u32]),
}

pub(crate) fn fill<L: Lanes>(source: Source<'_>, layout: Layout, record: &mut [u32]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        || {
            let (head, _) = record.split_first_chunk_mut::<SUMS>().expect("a record starts with values and scales");
            match source {
                Source::Record(other) => head.copy_from_slice(&other[..SUMS]),
                Source::Values(values) if layout.method.large => round::<L, CHUNK>(l, values, head),
                Source::Values(values) => round::<L, 32>(l, values, head),
            }
            let words = *head.first_chunk().expect("the values come first");
            match layout.method.split {
                Split::None => summarise(&words, layout, record),
                Split::Digits => {
                    // The high digits count 16 times, so their chain takes out the zero point with a sixteenth of it.
                    summarise(&words, Layout { zero: layout.zero / 16, ..layout }, record);
                    write_digits(l, &words, record);
                }
                Split::Words => widen(l, &words, layout.method.large, record),
            }
        },
    );
}

#[inline(always)]
fn round<L: Lanes, const SPAN: usize>(l: L, values: &[f32], head: &mut [u32; SUMS]) {
    /// 2⁻¹¹⁹: below it, `127 / max` could overflow.
    const LEAST: u32 = 8 << 23;
    const INFINITE: u32 = 0xff << 23;

    let (codes, scales) = head.split_at_mut(SCALES);
    let mut maxima = [0u32; 8];
    for (max, span) in maxima.iter_mut().zip(values.as_chunks::<SPAN>().0) {
        let mut lanes = l.zero();
        for vector in span.chunks_exact(L::LANES) {
            lanes = l.max32(lanes, l.mask(l.load(bytemuck::cast_slice(vector)), !(1 << 31)));
        }
        // Pinned, or the compiler vectorises across spans instead, with a load for each value.
        for &lane in bytemuck::cast_slice::<L::V, u32>(&[l.pin(lanes)]) {
            *max = lane.max(*max);
        }
    }
    let (mut factors, mut keep) = ([0f32; 8], [0u32; 8]);
    for index in 0..CHUNK / SPAN {
        let (bits, max) = (maxima[index], f32::from_bits(maxima[index]));
        keep[index] = if bits.wrapping_sub(LEAST) < INFINITE - LEAST { 0xff } else { 0 };
        let (scale, otherwise) = (max / 127.0, if bits < LEAST { 0.0 } else { f32::NAN });
        scales[index] = if keep[index] != 0 { scale } else { otherwise }.to_bits();
        factors[index] = 127.0 / max;
    }
    for (four, codes) in codes.chunks_exact_mut(L::LANES).enumerate() {
        let mut rounded = [l.zero(); 4];
        for (index, rounded) in rounded.iter_mut().enumerate() {
            let at = (4 * four + index) * L::LANES;
            if let Some(vector) = values.get(at..at + L::LANES) {
                let scaled = l.mul(l.load(bytemuck::cast_slice(vector)), l.splat_f32(factors[at / SPAN]));
                *rounded = l.mask(l.add(scaled, l.splat_f32(SHIFTER)), keep[at / SPAN]);
            }
        }
        put(codes, l.narrow(rounded));
    }
}

#[inline(always)]
fn add_neighbours<const HALF: usize>(words: &[u32]) -> [u32; HALF] {
    let mut sums = [0; HALF];
    for (sum, pair) in sums.iter_mut().zip(words.as_chunks::<2>().0) {
        *sum = pair[0].wrapping_add(pair[1]);
    }
    sums
}

/// Writes the sums that zero points and minimums need.
#[inline(always)]
fn summarise(words: &[u32; 64], Layout { method, zero }: Layout, record: &mut [u32]) {
    // The sums of each word's first two and last two values, side by side. Adding 128 to every value keeps the two
    // halves from borrowing from each other.
    let mut ones = [0; 64];
    for (pairs, word) in ones.iter_mut().zip(words) {
        let raised = word ^ 0x8080_8080;
        *pairs = (raised & 0x00ff_00ff) + (raised >> 8 & 0x00ff_00ff);
    }
    let twos = add_neighbours::<32>(&ones);
    let fours = add_neighbours::<16>(&twos);
    let eights = add_neighbours::<8>(&fours);
    let (sums, starts) = record[SUMS..].split_at_mut(STARTS - SUMS);
    match method {
        Method { minimums: true, large: false, .. } => {
            for (sum, &pairs) in sums.iter_mut().zip(&eights) {
                *sum = (total(pairs, 8) as f32).to_bits();
            }
        }
        Method { minimums: true, group: 4, .. } => write_sums(&fours, sums),
        Method { minimums: true, .. } => write_sums(&eights, sums),
        Method { starts: false, .. } => {}
        Method { chain: 2, .. } => write_starts(&twos, method, zero, starts),
        Method { chain: 4, .. } => write_starts(&fours, method, zero, starts),
        _ => write_starts(&eights, method, zero, starts),
    }
}

/// The sum of the values in `steps` words.
#[inline(always)]
fn total(pairs: u32, steps: usize) -> i32 {
    ((pairs & 0xffff) + (pairs >> 16)) as i32 - 512 * steps as i32
}

#[inline(always)]
fn write_sums<const GROUPS: usize>(pairs: &[u32; GROUPS], sums: &mut [u32]) {
    let sums = &mut bytemuck::cast_slice_mut::<u32, i16>(sums)[..GROUPS];
    for (sum, &pairs) in sums.iter_mut().zip(pairs) {
        *sum = total(pairs, 64 / GROUPS) as i16;
    }
}

#[inline(always)]
fn write_starts<const CHAINS: usize>(pairs: &[u32; CHAINS], method: Method, zero: u8, starts: &mut [u32]) {
    let (steps, starts) = (64 / CHAINS, &mut starts[..CHAINS]);
    if method.wide_sums {
        for (start, &pairs) in starts.iter_mut().zip(pairs) {
            *start = (-i32::from(zero) * total(pairs, steps)) as u32;
        }
    } else {
        let halves = bytemuck::cast_slice::<u32, i16>(pairs);
        for (start, half) in bytemuck::cast_slice_mut::<u32, i16>(starts).iter_mut().zip(halves) {
            *start = (256 * steps as i16 - half).wrapping_mul(zero.into());
        }
    }
}

/// Writes each value as two digits from −8 to 8, in base 16.
#[inline(always)]
fn write_digits<L: Lanes>(l: L, words: &[u32; 64], record: &mut [u32]) {
    const ONES: u32 = 0x0101_0101;
    let minus_eight = l.splat(0xf8 * ONES);
    for at in (0..64).step_by(L::LANES) {
        let raised = l.xor(l.load(bytemuck::cast_slice(&words[at..])), l.splat(0x80 * ONES));
        let low = l.xor(l.mask(raised, 15 * ONES), l.splat(8 * ONES));
        let high = l.add8(l.field(raised, 4, 15 * ONES), l.field(raised, 3, ONES));
        put(&mut record[at..], l.add8(low, minus_eight));
        put(&mut record[SECOND + at..], l.add8(high, minus_eight));
    }
}

/// Widens the values, and writes the activations' own term of Winograd's inner product.
#[inline(always)]
fn widen<L: Lanes>(l: L, words: &[u32; 64], large: bool, record: &mut [u32]) {
    let mut products = [0; 64];
    for at in (0..64).step_by(L::LANES) {
        let [even, odd] = l.split_bytes(l.load(bytemuck::cast_slice(&words[at..])));
        put(&mut record[at..], even);
        put(&mut record[SECOND + at..], odd);
        put(&mut products[at..], l.dot16(even, odd));
    }
    let sums = add_neighbours::<8>(&add_neighbours::<16>(&add_neighbours::<32>(&products)));
    for (start, sum) in record[STARTS..SECOND].iter_mut().zip(sums) {
        *start = if large { sum.wrapping_neg() } else { sum.wrapping_add(SHIFTER.to_bits()) };
    }
}

#[inline(always)]
fn put<V: bytemuck::Pod>(words: &mut [u32], vector: V) {
    crate::lanes::write(bytemuck::cast_slice_mut(words), vector);
}
