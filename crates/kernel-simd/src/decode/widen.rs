//! The bytes of a word as wider integers.

use crate::isa::lanes::Lanes;

/// The four bytes of a word, each in a lane of its own.
#[inline(always)]
pub(super) fn bytes<L: Lanes>(l: L, word: L::V) -> [L::V; 4] {
    [l.mask(word, 0xff), l.field(word, 8, 0xff), l.field(word, 16, 0xff), l.shr(word, 24)]
}

/// The same, read as i8.
#[inline(always)]
pub(super) fn signed_bytes<L: Lanes>(l: L, word: L::V) -> [L::V; 4] {
    [l.sar(l.shl(word, 24), 24), l.sar(l.shl(word, 16), 24), l.sar(l.shl(word, 8), 24), l.sar(word, 24)]
}

/// Bytes `2 · pair` and `2 · pair + 1` of a word, in the two halves of a lane.
#[inline(always)]
pub(super) fn byte_pair<L: Lanes>(l: L, word: L::V, pair: usize) -> L::V {
    let first = 2 * pair as u8;
    l.mask(l.pick_bytes(word, [first, first, first + 1, first + 1]), 0x00ff_00ff)
}
