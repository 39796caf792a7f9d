//! The IQ1, IQ2 and IQ3 formats: 256 values, in cells of 8 or 4 that are each one entry of a code book.
//!
//! A stored scale `s` stands for `2s + 1`. What ggml leaves as a fraction is folded into the step as a power of two.

use std::array::from_fn;

use half::f16;

use super::{f16_at, field, u16_at, u32_at};
use crate::block::IntegerBlock;
use crate::tables::{
    IQ1_GRID, IQ2_LEVELS, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_S_LEVELS, IQ3_XXS_GRID, IQ3_XXS_LEVELS,
};

/// `d(2) low(32) words(16)`. Each 32 values have a 16-bit word: the high three index bits of their four cells, then a
/// 3-bit scale, then the sign of the nudge.
pub(crate) fn iq1_s(block: &[u8], out: &mut IntegerBlock) {
    let word = |index: usize| u16_at(block, 34 + 2 * index);
    out.d[0] = 0.125 * f16_at(block, 0);
    out.scales = from_fn(|group| odd(word(group / 2) >> 12 & 7));
    fill_cells(out, |cell| {
        let word = word(cell / 4);
        iq1_cell(block[2 + cell], word >> (3 * (cell % 4)) & 7, word >> 15 == 1)
    });
}

/// `low(32) high(16) words(8)`. Each cell has a nibble of `high`: three index bits, then the sign of the nudge. Each
/// 16-bit word has four 3-bit scales, for 16 values each, then one nibble of `d`, lowest first.
pub(crate) fn iq1_m(block: &[u8], out: &mut IntegerBlock) {
    let words: [u16; 4] = from_fn(|index| u16_at(block, 48 + 2 * index));
    out.d[0] =
        0.125 * crate::float16::widen(f16::from_bits(words.iter().rev().fold(0, |bits, word| bits << 4 | word >> 12)));
    out.scales = from_fn(|group| odd(words[group / 4] >> (3 * (group % 4)) & 7));
    fill_cells(out, |cell| {
        let nibble = field::<4>(&block[32..48], cell);
        iq1_cell(block[cell], u16::from(nibble & 7), nibble >> 3 == 1)
    });
}

/// `d(2)`, then for each 32 values `indices(4) word(4)`. The word has four 7-bit sign sets, then a 4-bit scale.
pub(crate) fn iq2_xxs(block: &[u8], out: &mut IntegerBlock) {
    let words = from_fn(|index| u32_at(block, 6 + 8 * index));
    out.d[0] = 0.125 * f16_at(block, 0);
    out.scales = scales_in(words);
    fill_cells(out, |cell| {
        let index = block[2 + 8 * (cell / 4) + cell % 4];
        iq2_cell(IQ2_XXS_GRID[usize::from(index)], signs_in(words, cell))
    });
}

/// `d(2) cells(64) scales(8)`. A cell is 16 bits: a 9-bit index, then a 7-bit sign set. Each 16 values have a nibble for
/// a scale.
pub(crate) fn iq2_xs(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = 0.125 * f16_at(block, 0);
    out.scales = from_fn(|group| odd(field::<4>(&block[66..74], group).into()));
    fill_cells(out, |cell| {
        let word = u16_at(block, 2 + 2 * cell);
        iq2_cell(IQ2_XS_GRID[usize::from(word & 511)], with_parity((word >> 9) as u8))
    });
}

/// `d(2) low(32) signs(32) high(8) scales(8)`. A cell has a byte of `low`, a byte of `signs` and two bits of `high`. Each
/// 16 values have a nibble for a scale.
pub(crate) fn iq2_s(block: &[u8], out: &mut IntegerBlock) {
    out.d[0] = 0.125 * f16_at(block, 0);
    out.scales = from_fn(|group| odd(field::<4>(&block[74..82], group).into()));
    fill_cells(out, |cell| {
        let index = u16::from_le_bytes([block[2 + cell], field::<2>(&block[66..74], cell)]);
        iq2_cell(IQ2_S_GRID[usize::from(index)], block[34 + cell])
    });
}

/// `d(2) indices(64) words(32)`. Each 4 values have an index, and each 32 a word as in IQ2_XXS.
pub(crate) fn iq3_xxs(block: &[u8], out: &mut IntegerBlock) {
    let words = from_fn(|index| u32_at(block, 66 + 4 * index));
    out.d[0] = 0.25 * f16_at(block, 0);
    out.scales = scales_in(words);
    fill_cells(out, |cell| {
        let entries = from_fn(|half| IQ3_XXS_GRID[usize::from(block[2 + 2 * cell + half])]);
        iq3_cell(entries, &IQ3_XXS_LEVELS, signs_in(words, cell))
    });
}

/// `d(2) low(64) high(8) signs(32) scales(4)`. Each 4 values have a byte of `low` and a bit of `high` for an index, each
/// value a sign bit, and each 32 a nibble for a scale.
pub(crate) fn iq3_s(block: &[u8], out: &mut IntegerBlock) {
    let index = |at: usize| u16::from_le_bytes([block[2 + at], field::<1>(&block[66..74], at)]);
    out.d[0] = f16_at(block, 0);
    out.scales = from_fn(|group| odd(field::<4>(&block[106..110], group / 2).into()));
    fill_cells(out, |cell| {
        let entries = from_fn(|half| IQ3_S_GRID[usize::from(index(2 * cell + half))]);
        iq3_cell(entries, &IQ3_S_LEVELS, block[74 + cell])
    });
}

#[inline(always)]
fn fill_cells(out: &mut IntegerBlock, codes_of: impl Fn(usize) -> [i8; 8]) {
    for (cell, codes) in out.codes.as_chunks_mut().0.iter_mut().enumerate() {
        *codes = codes_of(cell);
    }
}

fn odd(scale: u16) -> i16 {
    2 * scale.cast_signed() + 1
}

fn scales_in(words: [u32; 8]) -> [i16; 16] {
    from_fn(|group| odd((words[group / 2] >> 28) as u16))
}

fn signs_in(words: [u32; 8], cell: usize) -> u8 {
    with_parity((words[cell / 4] >> (7 * (cell % 4)) & 127) as u8)
}

/// A 7-bit sign set implies the eighth sign: the number of negative values is even.
fn with_parity(signs: u8) -> u8 {
    signs | (signs.count_ones() as u8 & 1) << 7
}

/// Each of −1, 0 and 1 is nudged by an eighth, so the codes count eighths.
#[inline(always)]
fn iq1_cell(low: u8, high: u16, nudge_down: bool) -> [i8; 8] {
    let entry = IQ1_GRID[usize::from(high << 8 | u16::from(low))];
    let nudge = if nudge_down { -1 } else { 1 };
    from_fn(|at| 8 * ((entry >> (2 * at) & 3) as i8 - 1) + nudge)
}

#[inline(always)]
fn iq2_cell(entry: u16, signs: u8) -> [i8; 8] {
    signed(signs, |at| IQ2_LEVELS[usize::from(entry >> (2 * at) & 3)])
}

#[inline(always)]
fn iq3_cell(entries: [u16; 2], levels: &[u8; 8], signs: u8) -> [i8; 8] {
    signed(signs, |at| levels[usize::from(entries[at / 4] >> (3 * (at % 4)) & 7)])
}

#[inline(always)]
fn signed(signs: u8, magnitude: impl Fn(usize) -> u8) -> [i8; 8] {
    from_fn(|at| magnitude(at).cast_signed() * (1 - 2 * (signs >> at & 1).cast_signed()))
}
