//! What the IQ2 and IQ3 formats share: giving a code book's level numbers their signs.

use super::bits::{LOW_NIBBLES, translate};
use crate::isa::lanes::Lanes;

/// The code for each level number, and 8 places later for its negative.
pub(super) const fn signed_levels(levels: &[u8], zero: u8) -> [u8; 16] {
    let mut codes = [zero; 16];
    let mut index = 0;
    while index < levels.len() {
        (codes[index], codes[index + 8]) = (zero + levels[index], zero - levels[index]);
        index += 1;
    }
    codes
}

/// The codes of four words of eight level numbers, with their 32 sign bits.
#[inline(always)]
pub(super) fn signed_eights<L: Lanes>(l: L, codes: &[u8; 16], entries: [L::V; 4], signs: L::V) -> [L::V; 8] {
    let mut levels = [l.zero(); 8];
    for index in 0..4 {
        // Each half takes the four signs of its two bytes, and one multiplication moves them to their nibbles' tops.
        let split = l.mask(l.pick_bytes(signs, [index as u8; 4]), 0x00cc_0033);
        let entry = l.or(entries[index], l.mask(l.mul16(split, l.splat(0x0102_0408)), 0x8888_8888));
        (levels[2 * index], levels[2 * index + 1]) = (l.mask(entry, LOW_NIBBLES), l.field(entry, 4, LOW_NIBBLES));
    }
    translate(l, codes, levels)
}

/// Completes bytes that hold seven sign bits: the eighth makes the number of negatives even.
#[inline(always)]
pub(super) fn with_parity<L: Lanes>(l: L, sevens: L::V) -> L::V {
    const ODD: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
    l.or(sevens, l.lookup(&ODD, l.mask(l.xor(sevens, l.shr(sevens, 4)), LOW_NIBBLES)))
}

/// The 32 sign bits for a word that starts with four fields of seven.
#[inline(always)]
pub(super) fn packed_signs<L: Lanes>(l: L, word: L::V) -> L::V {
    let halves = l.or(l.mask(word, 0x3fff), l.mask(l.shl(word, 2), 0x3fff_0000));
    with_parity(l, l.add32(halves, l.mask(halves, 0x3f80_3f80)))
}
