//! IQ1_S and IQ1_M: a code book of eight values in {−1, 0, 1}, shifted by ±1/8. Codes count in eighths.

use kernel_api::Format;
use kernel_formats::tables::IQ1_GRID;

use super::bits::{odd_scale, with_pages};
use super::decoder::{Block, Decoder, Plane, Scales};
use super::iq2::eighth_of_plane;
use super::shape::{Codes, Shape};
use super::widen::byte_pair;
use crate::isa::code_book::CodeBook;
use crate::isa::lanes::Lanes;

/// A code is 8 times its level number, plus 2 if the shift is upwards.
const ZERO: u8 = 9;
static BOOK: CodeBook = CodeBook::spread(&IQ1_GRID, 2, 8);

/// Both formats give each run a word of low index bytes, and this u16.
#[inline(always)]
fn high_bits<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> L::V {
    l.shr(block.word(8 + run / 2), run % 2 * 16)
}

/// The entries' three high index bits lie `pitch` apart.
#[inline(always)]
fn indices<L: Lanes>(l: L, block: Block<'_, L>, run: usize, pair: usize, pitch: usize) -> L::V {
    let start = run % 2 * 16 + 2 * pair * pitch;
    with_pages(l, byte_pair(l, block.word(run), pair), block.word(8 + run / 2), [start, start + pitch], 3)
}

/// `down` names each entry's bit for a shift downwards.
#[inline(always)]
fn codes<L: Lanes, F: Decoder>(l: L, block: Block<'_, L>, run: usize, down: [usize; 4]) -> [L::V; 8] {
    let (mut codes, up) = ([l.zero(); 8], l.xor(high_bits(l, block, run), l.splat(u32::MAX)));
    for (place, &entry) in block.levels::<F>(run).iter().enumerate() {
        let shift = l.mask(l.sar(l.shl(up, 31 - down[place]), 31), 0x0202_0202);
        codes[2 * place] = l.or(l.mask(l.shl(entry, 3), 0x1818_1818), shift);
        codes[2 * place + 1] = l.or(l.field(entry, 1, 0x1818_1818), shift);
    }
    codes
}

pub(crate) struct Iq1S;

impl Decoder for Iq1S {
    const FORMAT: Format = Format::IQ1_S;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = ZERO;
    const SHAPE: Shape = Shape::large(32, Codes::Centred(16));
    const BOOK: Option<&CodeBook> = Some(&BOOK);
    const ENTRIES: usize = 4;

    #[inline(always)]
    fn indices<L: Lanes>(l: L, block: Block<'_, L>, run: usize, pair: usize) -> L::V {
        indices(l, block, run, pair, 3)
    }

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        codes::<L, Self>(l, block, run, [15; 4])
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let mut scales = eighth_of_plane(l, block);
        for group in 0..8 {
            scales.groups[group] = odd_scale(l, block.word(8 + group / 2), 12 + group % 2 * 16, 3);
        }
        scales
    }
}

pub(crate) struct Iq1M;

impl Decoder for Iq1M {
    const FORMAT: Format = Format::IQ1_M;
    const PLANE: Plane = Plane::None;
    const ZERO: u8 = ZERO;
    const SHAPE: Shape = Shape::large(16, Codes::Centred(32));
    const BOOK: Option<&CodeBook> = Some(&BOOK);
    const ENTRIES: usize = 4;

    #[inline(always)]
    fn indices<L: Lanes>(l: L, block: Block<'_, L>, run: usize, pair: usize) -> L::V {
        indices(l, block, run, pair, 4)
    }

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        codes::<L, Self>(l, block, run, [3, 7, 11, 15])
    }

    /// Four u16, each with four scales of three bits under one nibble of `d`.
    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let words = [block.word(12), block.word(13)];
        let spread = l.or(l.field(words[0], 12, 0x000f_000f), l.field(words[1], 4, 0x0f00_0f00));
        let d = l.f16_pair(l.or(spread, l.field(spread, 12, 0xf0f0)))[0];
        let mut scales = Scales::new(l, l.mul(d, l.splat_f32(0.125)));
        for group in 0..16 {
            scales.groups[group] = odd_scale(l, words[group / 8], group / 4 % 2 * 16 + group % 4 * 3, 3);
        }
        scales
    }
}
