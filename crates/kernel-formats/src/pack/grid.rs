//! The IQ1, IQ2 and IQ3 formats. A block's `d` has the power of two that the unpackers fold into it.

use std::array::from_fn;

use crate::tables::{IQ1_GRID, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_XXS_GRID};

use super::{f16_bits, planes, put_f16};
use crate::block::BlockParts;

pub(crate) fn iq1_s(block: &BlockParts, out: &mut [u8]) {
    put_f16(8.0 * block.d[0], out);
    let mut words: [u16; 8] = from_fn(|group| u16::from(stored(block.scales[group])) << 12);
    for (at, cell) in cells(block) {
        let [low, high] = iq1_index(cell).to_le_bytes();
        out[2 + at] = low;
        words[at / 4] |= u16::from(high) << (3 * (at % 4)) | u16::from(nudged_down(cell)) << 15;
    }
    out[34..50].copy_from_slice(words.map(u16::to_le_bytes).as_flattened());
}

pub(crate) fn iq1_m(block: &BlockParts, out: &mut [u8]) {
    for (at, cell) in cells(block) {
        let [low, high] = iq1_index(cell).to_le_bytes();
        out[at] = low;
        out[32 + at / 2] |= (high | u8::from(nudged_down(cell)) << 3) << (4 * (at % 2));
    }
    let d = f16_bits(8.0 * block.d[0]);
    let mut words: [u16; 4] = from_fn(|nibble| d >> (4 * nibble) << 12);
    for (group, scale) in block.scales.into_iter().enumerate() {
        words[group / 4] |= u16::from(stored(scale)) << (3 * (group % 4));
    }
    out[48..56].copy_from_slice(words.map(u16::to_le_bytes).as_flattened());
}

pub(crate) fn iq2_xxs(block: &BlockParts, out: &mut [u8]) {
    put_f16(8.0 * block.d[0], out);
    for (at, cell) in cells(block) {
        out[2 + 8 * (at / 4) + at % 4] = iq2_index(&IQ2_XXS_GRID, cell) as u8;
    }
    for (group, word) in signs_and_scales(block).iter().enumerate() {
        out[6 + 8 * group..][..4].copy_from_slice(word);
    }
}

pub(crate) fn iq2_xs(block: &BlockParts, out: &mut [u8]) {
    put_f16(8.0 * block.d[0], out);
    for (at, cell) in cells(block) {
        let word = iq2_index(&IQ2_XS_GRID, cell) | u16::from(signs(cell) & 127) << 9;
        out[2 + 2 * at..][..2].copy_from_slice(&word.to_le_bytes());
    }
    planes::<4, 1>(&block.scales, &mut out[66..74], |scale| scale >> 1);
}

pub(crate) fn iq2_s(block: &BlockParts, out: &mut [u8]) {
    put_f16(8.0 * block.d[0], out);
    for (at, cell) in cells(block) {
        let [low, high] = iq2_index(&IQ2_S_GRID, cell).to_le_bytes();
        (out[2 + at], out[34 + at]) = (low, signs(cell));
        out[66 + at / 4] |= high << (2 * (at % 4));
    }
    planes::<4, 1>(&block.scales, &mut out[74..82], |scale| scale >> 1);
}

pub(crate) fn iq3_xxs(block: &BlockParts, out: &mut [u8]) {
    put_f16(4.0 * block.d[0], out);
    for (byte, cell) in out[2..66].iter_mut().zip(block.levels.as_chunks::<4>().0) {
        *byte = index(&IQ3_XXS_GRID, cell, 3, |level| level.abs() / 8) as u8;
    }
    out[66..98].copy_from_slice(signs_and_scales(block).as_flattened());
}

pub(crate) fn iq3_s(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    for (at, cell) in block.levels.as_chunks::<4>().0.iter().enumerate() {
        let [low, high] = index(&IQ3_S_GRID, cell, 3, |level| level.abs() / 2).to_le_bytes();
        out[2 + at] = low;
        out[66 + at / 8] |= high << (at % 8);
    }
    for (at, cell) in cells(block) {
        out[74 + at] = signs(cell);
    }
    planes::<4, 1>(&block.scales, &mut out[106..110], |scale| scale >> 1);
}

fn cells(block: &BlockParts) -> impl Iterator<Item = (usize, &[i8; 8])> {
    block.levels.as_chunks().0.iter().enumerate()
}

/// A stored scale `s` stands for `2s + 1`.
fn stored(scale: i8) -> u8 {
    scale.cast_unsigned() >> 1
}

fn signs(cell: &[i8; 8]) -> u8 {
    cell.iter().rev().fold(0, |bits, &level| bits << 1 | u8::from(level < 0))
}

/// For each 32 values, four 7-bit sign sets and then a 4-bit scale.
fn signs_and_scales(block: &BlockParts) -> [[u8; 4]; 8] {
    let mut words: [u32; 8] = from_fn(|group| u32::from(stored(block.scales[group])) << 28);
    for (at, cell) in cells(block) {
        words[at / 4] |= u32::from(signs(cell) & 127) << (7 * (at % 4));
    }
    words.map(u32::to_le_bytes)
}

/// The levels are −8, 0 and 8, all plus 1 or all minus 1.
fn nudged_down(cell: &[i8; 8]) -> bool {
    cell[0] & 7 == 7
}

fn iq1_index(cell: &[i8; 8]) -> u16 {
    index(&IQ1_GRID, cell, 2, |level| (level + 12) / 8)
}

/// The magnitudes are 8, 25 and 43.
fn iq2_index(grid: &[u16], cell: &[i8; 8]) -> u16 {
    index(grid, cell, 2, |level| level.abs() / 16)
}

/// `digit` gives a level's place among the book's levels, which takes `bits` in an entry.
#[inline(always)]
fn index(grid: &[u16], cell: &[i8], bits: u32, digit: impl Fn(i8) -> i8) -> u16 {
    let entry = cell.iter().rev().fold(0, |entry, &level| entry << bits | u16::from(digit(level).cast_unsigned()));
    grid.binary_search(&entry).expect("the books are sorted, and a cell must be one of their entries") as u16
}
