//! Code books, and indices that are known to lie in them, so that a gather needs no bounds check.

use crate::lanes::Lanes;

/// Every book has room for the longest. A shorter one's unused part is never touched.
pub(crate) const LEN: usize = 2048;

/// Words on each side of the entries, which let a 16-byte load put any entry in any of its lanes.
pub(crate) const MARGIN: usize = 3;

pub(crate) struct Book([u32; LEN + 2 * MARGIN]);

impl Book {
    /// Spreads a compact code book. Value `j` of an entry, of `width` bits, goes to byte `j % 4`: to its low nibble
    /// for the first four values, and its high nibble for the next four.
    pub(crate) const fn spread(compact: &[u16], width: usize, values: usize) -> Self {
        let mut words = [0; LEN + 2 * MARGIN];
        let mut index = 0;
        while index < compact.len() * values {
            let (entry, value) = (index / values, index % values);
            let level = (compact[entry] as u32 >> (width * value)) & ((1 << width) - 1);
            words[MARGIN + entry] |= level << (value % 4 * 8 + value / 4 * 4);
            index += 1;
        }
        Self(words)
    }

    /// The entries between their margins.
    #[inline(always)]
    pub(crate) fn words(&self) -> &[u32; LEN + 2 * MARGIN] {
        &self.0
    }
}

/// The indices of one block. Every lane is below [`LEN`].
///
/// They are all worked out before the first is used. Loading a lane just after its vector was stored takes so long
/// that a core would stall on it.
pub(crate) struct Indices<L: Lanes>([L::V; 64]);

impl<L: Lanes> Indices<L> {
    #[inline(always)]
    pub(crate) fn new(l: L) -> Self {
        Self([l.zero(); 64])
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, l: L, nth: usize, indices: L::V) {
        self.0[nth] = l.mask(indices, LEN as u32 - 1);
    }

    #[inline(always)]
    pub(crate) fn get(&self, nth: usize) -> &L::V {
        &self.0[nth]
    }
}
