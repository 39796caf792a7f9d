//! Code books, and indices that are known to lie in them, so that a gather needs no bounds check.

use std::mem::MaybeUninit;

use crate::isa::byte_planes::{BytePlanes, ENTRIES};
use crate::isa::lanes::{GATHER_MARGIN, Lanes};
use crate::isa::unroll::unroll;

const _: () = assert!(ENTRIES.is_power_of_two(), "a mask keeps indices in range");

/// The most indices in a block.
const MAX_INDICES: usize = 64;
/// The words of eight level numbers in a block.
const WORDS: usize = 32;

pub(crate) struct CodeBook {
    words: [u32; ENTRIES + 2 * GATHER_MARGIN],
    planes: BytePlanes,
}

impl CodeBook {
    /// Spreads a compact code book. Value `j` of an entry, of `width` bits, goes to byte `j % 4`: to its low nibble
    /// for the first four values, and its high nibble for the next four.
    pub(crate) const fn spread(compact: &[u16], width: usize, values: usize) -> Self {
        let shift = if values > 4 { 2 } else { 4 };
        assert!(compact.len() <= ENTRIES && width <= shift as usize);
        let (mut words, mut planes) = ([0; _], [[0; ENTRIES]; 2]);
        let mut index = 0;
        while index < compact.len() * values {
            let (entry, value) = (index / values, index % values);
            let level = ((compact[entry] as u32 >> (width * value)) & ((1 << width) - 1)) << (value / 4 * 4);
            words[GATHER_MARGIN + entry] |= level << (value % 4 * 8);
            planes[value % 4 / 2][entry] |= (level as u8) << (value % 2 * shift as usize);
            index += 1;
        }
        Self { words, planes: BytePlanes { planes, len: compact.len(), shift } }
    }
}

/// The code book indices of one block, and their entries if the CPU can look them all up at once.
///
/// They are all worked out before the first is used. Loading a lane just after its vector was stored takes so long
/// that a core would stall on it.
pub(crate) struct Indices<L: Lanes> {
    /// Two in each lane, both below [`ENTRIES`].
    pairs: [L::V; MAX_INDICES / 2],
    words: [MaybeUninit<L::V>; WORDS],
    /// How many of `words` are written.
    found: usize,
}

impl<L: Lanes> Indices<L> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { pairs: bytemuck::Zeroable::zeroed(), words: [const { MaybeUninit::uninit() }; _], found: 0 }
    }

    /// Sets indices `2 · pair` and `2 · pair + 1`, from the low and the high half of each lane.
    #[inline(always)]
    pub(crate) fn set(&mut self, l: L, pair: usize, indices: L::V) {
        self.pairs[pair] = l.mask(indices, (ENTRIES as u32 - 1) * 0x0001_0001);
    }

    /// Looks up the first `count` indices now, if that is faster than gathering each when it is used.
    #[inline(always)]
    pub(crate) fn look_up(&mut self, l: L, book: &CodeBook, count: usize) {
        self.found = l.permute_entries(&book.planes, &self.pairs[..count / 2], &mut self.words);
    }

    /// Four words of eight level numbers, from the `entries` of a run: four, or eight that are half as long.
    #[inline(always)]
    pub(crate) fn levels(&self, l: L, book: &CodeBook, entries: usize, run: usize) -> [L::V; 4] {
        let mut words = [l.zero(); 4];
        if const { L::PERMUTES_ENTRIES } && 4 * (run + 1) <= self.found {
            // SAFETY: `permute_entries` wrote that many.
            unroll!(nth < 4, words[nth] = unsafe { self.words[4 * run + nth].assume_init() });
        } else if entries == 4 {
            unroll!(nth < 4, words[nth] = self.gather(l, book, 2 * run + nth / 2, nth % 2));
        } else {
            unroll!(nth < 4, {
                words[nth] =
                    l.or(self.gather(l, book, 4 * run + nth, 0), l.shl(self.gather(l, book, 4 * run + nth, 1), 4));
            });
        }
        words
    }

    #[inline(always)]
    fn gather(&self, l: L, book: &CodeBook, pair: usize, half: usize) -> L::V {
        // SAFETY: every index is zero or was masked, and the book has a margin on each side of that many entries.
        unsafe { l.gather(book.words.as_ptr().add(GATHER_MARGIN), &self.pairs[pair], half) }
    }
}
