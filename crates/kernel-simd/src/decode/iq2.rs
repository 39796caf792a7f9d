//! IQ2_XXS, IQ2_XS and IQ2_S: code books of eight magnitudes, with signs.

use kernel_api::Format;
use kernel_formats::tables::{IQ2_LEVELS, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID};

use super::bits::{odd_scale, with_pages};
use super::decoder::{Block, Decoder, Plane, Scales};
use super::shape::{Codes, Shape};
use super::signs::{packed_signs, signed_eights, signed_levels, with_parity};
use super::widen::byte_pair;
use crate::isa::code_book::CodeBook;
use crate::isa::lanes::Lanes;

const ZERO: u8 = 64;
const CODES: [u8; 16] = signed_levels(&IQ2_LEVELS, ZERO);
static XXS_BOOK: CodeBook = CodeBook::spread(&IQ2_XXS_GRID, 2, 8);
static XS_BOOK: CodeBook = CodeBook::spread(&IQ2_XS_GRID, 2, 8);
static S_BOOK: CodeBook = CodeBook::spread(&IQ2_S_GRID, 2, 8);

#[inline(always)]
pub(super) fn eighth_of_plane<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
    Scales::new(l, l.mul(block.plane(), l.splat_f32(0.125)))
}

/// Sixteen scales, as the nibbles of two words.
#[inline(always)]
fn nibble_scales<L: Lanes>(l: L, block: Block<'_, L>, first: usize) -> Scales<L::V> {
    let mut scales = eighth_of_plane(l, block);
    for group in 0..16 {
        scales.groups[group] = odd_scale(l, block.word(first + group / 8), group % 8 * 4, 4);
    }
    scales
}

pub(crate) struct Iq2Xxs;

impl Decoder for Iq2Xxs {
    const FORMAT: Format = Format::IQ2_XXS;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = ZERO;
    const SHAPE: Shape = Shape::large(32, Codes::Centred(64));
    const BOOK: Option<&CodeBook> = Some(&XXS_BOOK);
    const ENTRIES: usize = 4;

    #[inline(always)]
    fn indices<L: Lanes>(l: L, block: Block<'_, L>, run: usize, pair: usize) -> L::V {
        byte_pair(l, block.word(2 * run), pair)
    }

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        signed_eights(l, &CODES, block.levels::<Self>(run), packed_signs(l, block.word(2 * run + 1)))
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let mut scales = eighth_of_plane(l, block);
        for group in 0..8 {
            scales.groups[group] = odd_scale(l, block.word(2 * group + 1), 28, 4);
        }
        scales
    }
}

pub(crate) struct Iq2Xs;

impl Decoder for Iq2Xs {
    const FORMAT: Format = Format::IQ2_XS;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = ZERO;
    const SHAPE: Shape = Shape::large(16, Codes::Centred(64));
    const BOOK: Option<&CodeBook> = Some(&XS_BOOK);
    const ENTRIES: usize = 4;

    /// Each u16 is nine bits of index under seven of signs.
    #[inline(always)]
    fn indices<L: Lanes>(l: L, block: Block<'_, L>, run: usize, pair: usize) -> L::V {
        l.mask(block.word(2 * run + pair), 0x01ff_01ff)
    }

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let sevens =
            l.or(l.field(block.word(2 * run), 9, 0x007f_007f), l.field(block.word(2 * run + 1), 1, 0x7f00_7f00));
        signed_eights(l, &CODES, block.levels::<Self>(run), with_parity(l, l.pick_bytes(sevens, [0, 2, 1, 3])))
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        nibble_scales(l, block, 16)
    }
}

pub(crate) struct Iq2S;

impl Decoder for Iq2S {
    const FORMAT: Format = Format::IQ2_S;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = ZERO;
    const SHAPE: Shape = Shape::large(16, Codes::Centred(64));
    const BOOK: Option<&CodeBook> = Some(&S_BOOK);
    const ENTRIES: usize = 4;

    #[inline(always)]
    fn indices<L: Lanes>(l: L, block: Block<'_, L>, run: usize, pair: usize) -> L::V {
        let start = run % 4 * 8 + 4 * pair;
        with_pages(l, byte_pair(l, block.word(run), pair), block.word(16 + run / 4), [start, start + 2], 2)
    }

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        signed_eights(l, &CODES, block.levels::<Self>(run), block.word(8 + run))
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        nibble_scales(l, block, 18)
    }
}
