//! Bit layouts that several formats share.

use super::decoder::Block;
use crate::isa::lanes::Lanes;

pub(super) const LOW_NIBBLES: u32 = 0x0f0f_0f0f;

/// 32 codes in four words: the low nibbles, then the high ones.
#[inline(always)]
pub(super) fn nibbles<L: Lanes>(l: L, block: Block<'_, L>, first: usize) -> [L::V; 8] {
    let mut codes = [l.zero(); 8];
    for index in 0..4 {
        let word = block.word(first + index);
        (codes[index], codes[index + 4]) = (l.mask(word, LOW_NIBBLES), l.field(word, 4, LOW_NIBBLES));
    }
    codes
}

/// 32 codes in eight words: `width` bits of each byte, from bit `shift` up.
#[inline(always)]
pub(super) fn fields<L: Lanes>(l: L, block: Block<'_, L>, first: usize, shift: usize, width: usize) -> [L::V; 8] {
    let mut codes = [l.zero(); 8];
    for (index, code) in codes.iter_mut().enumerate() {
        *code = l.field(block.word(first + index), shift, ((1 << width) - 1) * 0x0101_0101);
    }
    codes
}

/// Puts `high` above the lowest `width` bits of each code.
#[inline(always)]
pub(super) fn with_high_bits<L: Lanes>(l: L, mut codes: [L::V; 8], high: [L::V; 8], width: usize) -> [L::V; 8] {
    for index in 0..8 {
        codes[index] = l.or(codes[index], l.shl(high[index], width));
    }
    codes
}

/// Sets `value` in each of 32 codes whose bit is set in `flags`.
#[inline(always)]
pub(super) fn with_flags<L: Lanes>(l: L, mut codes: [L::V; 8], flags: L::V, value: u8) -> [L::V; 8] {
    let mut if_set = [value; 16];
    if_set[0] = 0;
    let nibbles = [flags, l.shr(flags, 4)];
    for index in 0..8 {
        let nibble = l.pick_bytes(nibbles[index % 2], [index as u8 / 2; 4]);
        codes[index] = l.or(codes[index], l.lookup(&if_set, l.mask(nibble, 0x0804_0201)));
    }
    codes
}

/// Replaces each code by its entry in `table`.
#[inline(always)]
pub(super) fn translate<L: Lanes>(l: L, table: &[u8; 16], mut codes: [L::V; 8]) -> [L::V; 8] {
    for code in &mut codes {
        *code = l.lookup(table, *code);
    }
    codes
}

/// The scale `2 · field + 1`, for a field of `width` bits from bit `shift` up.
#[inline(always)]
pub(super) fn odd_scale<L: Lanes>(l: L, word: L::V, shift: usize, width: usize) -> L::V {
    l.or(l.shl(l.field(word, shift, (1 << width) - 1), 1), l.splat(1))
}

/// Puts `width` bits of `high` above each byte of a [`byte_pair`](super::widen::byte_pair), from each of two `starts` up.
#[inline(always)]
pub(super) fn with_pages<L: Lanes>(l: L, pair: L::V, high: L::V, starts: [usize; 2], width: usize) -> L::V {
    let (first, second) = (starts[0] as u8 / 8, starts[1] as u8 / 8);
    let around = l.pick_bytes(high, [first, (first + 1) % 4, second, (second + 1) % 4]);
    let raised = l.mul16(around, l.splat((0x100 >> (starts[0] % 8)) | (0x0100_0000 >> (starts[1] % 8))));
    l.or(pair, l.mask(raised, ((1 << width) - 1) * 0x0100_0100))
}
