//! Code books, and indices that are known to lie in them, so that a gather needs no bounds check.

use crate::isa::lanes::{GATHER_MARGIN, Lanes};

/// Every book has room for the longest. A shorter one's unused part is never touched.
const ENTRIES: usize = 2048;
const _: () = assert!(ENTRIES.is_power_of_two(), "a mask keeps indices in range");

/// The most indices in a block.
pub(crate) const MAX_INDICES: usize = 64;

pub(crate) struct CodeBook([u32; ENTRIES + 2 * GATHER_MARGIN]);

impl CodeBook {
    /// Spreads a compact code book. Value `j` of an entry, of `width` bits, goes to byte `j % 4`: to its low nibble
    /// for the first four values, and its high nibble for the next four.
    pub(crate) const fn spread(compact: &[u16], width: usize, values: usize) -> Self {
        assert!(compact.len() <= ENTRIES);
        let mut words = [0; _];
        let mut index = 0;
        while index < compact.len() * values {
            let (entry, value) = (index / values, index % values);
            let level = (compact[entry] as u32 >> (width * value)) & ((1 << width) - 1);
            words[GATHER_MARGIN + entry] |= level << (value % 4 * 8 + value / 4 * 4);
            index += 1;
        }
        Self(words)
    }
}

/// The code book indices of one block. Every lane is below [`ENTRIES`].
///
/// They are all worked out before the first is used. Loading a lane just after its vector was stored takes so long
/// that a core would stall on it.
pub(crate) struct Indices<L: Lanes>([L::V; MAX_INDICES]);

impl<L: Lanes> Indices<L> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(bytemuck::Zeroable::zeroed())
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, l: L, nth: usize, indices: L::V) {
        self.0[nth] = l.mask(indices, ENTRIES as u32 - 1);
    }

    /// In each lane, the entry that the `nth` indices name.
    #[inline(always)]
    pub(crate) fn gather(&self, l: L, book: &CodeBook, nth: usize) -> L::V {
        // SAFETY: every index is zero or was masked, and the book has a margin on each side of that many entries.
        unsafe { l.gather(book.0.as_ptr().add(GATHER_MARGIN), &self.0[nth]) }
    }
}
