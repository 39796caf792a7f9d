//! From file order to the order that decoders read, with one row of weights in each lane.
//!
//! A *panel* is a few *strips* of `LANES` rows. Its blocks follow each other, and each is laid out as
//!
//! ```text
//! the first strip's planes | the next strip's ... | the first strip's words, a vector each | the next strip's ...
//! ```
//!
//! so it takes exactly the bytes that it took in the file, and its scales come before the codes that they scale.
//! Preparing weights stores this order. Otherwise it is made a chunk at a time, in L1. A last panel that is not full
//! repeats its last row.

use std::ops::Range;

use crate::blocking::prefetch::Prefetcher;
use crate::decode::decoder::{Block, Decoder, Plane};
use crate::decode::shape::RUNS_IN_CHUNK;
use crate::isa::lanes::Lanes;
use crate::isa::memory::write;
use crate::isa::rows::{LaneBytes, StoredRows};

/// How a format's block divides into words and a plane.
#[derive(Clone, Copy)]
pub(crate) struct BlockParts {
    pub(crate) words: usize,
    pub(crate) plane: Plane,
    /// Runs of values.
    runs: usize,
}

impl BlockParts {
    pub(crate) const fn of<F: Decoder>() -> Self {
        assert!(F::WORDS >= 4 && 4 * F::WORDS + F::PLANE.bytes() == F::BLOCK_BYTES && F::PLANE.bytes() <= 2);
        Self { words: F::WORDS, plane: F::PLANE, runs: F::RUNS }
    }

    #[inline(always)]
    pub(crate) const fn bytes(self) -> usize {
        4 * self.words + self.plane.bytes()
    }

    /// Where the words and the plane start in a file's block.
    #[inline(always)]
    pub(crate) const fn starts(self) -> (usize, usize) {
        match self.plane {
            Plane::Front(bytes) => (bytes, 0),
            _ => (0, 4 * self.words),
        }
    }

    /// Where one strip's words and planes lie in an interleaved block.
    #[inline(always)]
    pub(crate) const fn of_strip(self, lanes: usize, strips: usize, strip: usize) -> [Range<usize>; 2] {
        let (words, planes) = (4 * self.words * lanes, self.plane.bytes() * lanes);
        let first_word = strips * planes + strip * words;
        [first_word..first_word + words, strip * planes..(strip + 1) * planes]
    }
}

/// Writes a vector for each word of one block of each row.
#[inline(always)]
fn transpose_words<L: Lanes>(l: L, parts: BlockParts, block: LaneBytes<'_>, out: &mut [u8]) {
    let (start, vector) = (parts.starts().0, size_of::<L::V>());
    // One odd word behind a scale is read together with that scale.
    let odd = usize::from(start == 2 && parts.words % 4 == 1);
    if odd == 1 {
        let [first, second, ..] = l.four_words(block, 0);
        write(out, l.or(l.shr(first, 16), l.shl(second, 16)));
    }
    let (words, out) = (block.part(start + 4 * odd, 4 * (parts.words - odd)), &mut out[..parts.words * vector]);
    for (four, out) in out[odd * vector..].chunks_exact_mut(4 * vector).enumerate() {
        write(out, l.four_words(words, 16 * four));
    }
    // The last words are read together with some before them, to stay inside the block.
    if !(parts.words - odd).is_multiple_of(4) {
        write(&mut out[(parts.words - 4) * vector..], l.four_words(block, start + 4 * (parts.words - 4)));
    }
}

/// One strip of an interleaved block.
#[inline(always)]
pub(crate) fn interleaved_block<L: Lanes, F: Decoder>(l: L, bytes: &[u8], strips: usize, strip: usize) -> Block<'_, L> {
    let [words, planes] = const { BlockParts::of::<F>() }.of_strip(L::LANES, strips, strip);
    let mut plane = l.zero();
    if const { F::PLANE.bytes() == 2 } {
        plane = l.load_f16(&bytes[planes]);
    } else if const { F::PLANE.bytes() == 1 } {
        let lanes = bytemuck::cast_slice_mut::<L::V, u32>(std::slice::from_mut(&mut plane));
        lanes.iter_mut().zip(&bytes[planes]).for_each(|(lane, &byte)| *lane = byte.into());
    }
    Block::new(l, &bytes[words], plane)
}

/// One block of each row in file order, with its words in `words`. A small block never leaves the registers.
#[inline(always)]
pub(crate) fn stored_block<'a, L: Lanes, F: Decoder>(l: L, rows: LaneBytes<'_>, words: &'a mut [u8]) -> Block<'a, L> {
    let words = &mut words[..F::WORDS * size_of::<L::V>()];
    transpose_words(l, const { BlockParts::of::<F>() }, rows, words);
    Block::new(l, words, stored_plane::<L, F>(l, rows))
}

/// The same for the scales alone. The other `words` stay as they are.
#[inline(always)]
pub(crate) fn stored_scales<'a, L: Lanes, F: Decoder>(l: L, rows: LaneBytes<'_>, words: &'a mut [u8]) -> Block<'a, L> {
    let (start, vector) = (const { BlockParts::of::<F>() }.starts().0, size_of::<L::V>());
    // Scales take at most four words at each end.
    for (first, has_scales) in [(0, F::CODE_WORDS.start > 0), (F::WORDS - 4, F::CODE_WORDS.end < F::WORDS)] {
        if has_scales {
            write(&mut words[first * vector..], l.four_words(rows, start + 4 * first));
        }
    }
    Block::new(l, words, stored_plane::<L, F>(l, rows))
}

#[inline(always)]
fn stored_plane<L: Lanes, F: Decoder>(l: L, rows: LaneBytes<'_>) -> L::V {
    if const { matches!(F::PLANE, Plane::None) } {
        l.zero()
    } else if const { matches!(F::PLANE, Plane::Front(1)) } {
        l.mask(l.four_words(rows, 0)[0], 0xff)
    } else if const { matches!(F::PLANE, Plane::Front(_)) } {
        l.f16_pair(l.four_words(rows, 0)[0])[0]
    } else {
        l.f16_pair(l.four_words(rows, F::BLOCK_BYTES - 16)[3])[1]
    }
}

/// Interleaves some strips of a panel into their places in `out`. It reports one unit of work for each run of each.
pub(crate) type Interleave = fn(BlockParts, StoredRows<'_>, Range<usize>, &mut [u8], &mut Prefetcher);

/// The routine for one format. Large blocks share one, since its loops are long enough without being unrolled.
pub(crate) const fn routine<L: Lanes, F: Decoder, const STRIPS: usize>() -> Interleave {
    if F::RUNS == RUNS_IN_CHUNK { large_blocks::<L, STRIPS> } else { small_blocks::<L, F, STRIPS> }
}

fn large_blocks<L: Lanes, const STRIPS: usize>(
    parts: BlockParts,
    rows: StoredRows<'_>,
    strips: Range<usize>,
    out: &mut [u8],
    prefetcher: &mut Prefetcher,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || interleave::<L, STRIPS>(l, parts, rows, strips, out, prefetcher),
    );
}

fn small_blocks<L: Lanes, F: Decoder, const STRIPS: usize>(
    _: BlockParts,
    rows: StoredRows<'_>,
    strips: Range<usize>,
    out: &mut [u8],
    prefetcher: &mut Prefetcher,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || interleave::<L, STRIPS>(l, const { BlockParts::of::<F>() }, rows, strips, out, prefetcher),
    );
}

#[inline(always)]
fn interleave<L: Lanes, const STRIPS: usize>(
    l: L,
    parts: BlockParts,
    rows: StoredRows<'_>,
    strips: Range<usize>,
    out: &mut [u8],
    prefetcher: &mut Prefetcher,
) {
    let (len, plane_at) = (parts.bytes(), parts.starts().1);
    for strip in strips.start..strips.end.min(STRIPS) {
        let (sources, mut at, mut out) = (rows.skip(strip * L::LANES).strip(L::LANES), 0, &mut *out);
        while at < rows.len {
            prefetcher.advance_short(parts.runs);
            let (block, [words, planes]) = (sources.part(at, len), parts.of_strip(L::LANES, STRIPS, strip));
            let interleaved = out.split_off_mut(..STRIPS * L::LANES * len).expect("room for every block");
            transpose_words(l, parts, block, &mut interleaved[words]);
            match parts.plane.bytes() {
                0 => {}
                1 => copy_planes::<1>(block.part(plane_at, 1), &mut interleaved[planes][..L::LANES]),
                _ => copy_planes::<2>(block.part(plane_at, 2), &mut interleaved[planes][..2 * L::LANES]),
            }
            at += len;
        }
    }
}

#[inline(always)]
fn copy_planes<const BYTES: usize>(planes: LaneBytes<'_>, out: &mut [u8]) {
    for (lane, out) in out.as_chunks_mut::<BYTES>().0.iter_mut().enumerate() {
        out.copy_from_slice(planes.row(lane));
    }
}
