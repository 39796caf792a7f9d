//! IQ3_XXS and IQ3_S: code books of four magnitudes, with signs.

use kernel_api::Format;
use kernel_formats::tables::{IQ3_S_GRID, IQ3_S_LEVELS, IQ3_XXS_GRID, IQ3_XXS_LEVELS};

use super::bits::{odd_scale, with_pages};
use super::decoder::{Block, Decoder, Plane, Scales};
use super::shape::{Codes, Shape};
use super::signs::{packed_signs, signed_eights, signed_levels};
use super::widen::byte_pair;
use crate::isa::code_book::CodeBook;
use crate::isa::lanes::Lanes;

static XXS_BOOK: CodeBook = CodeBook::spread(&IQ3_XXS_GRID, 3, 4);
static S_BOOK: CodeBook = CodeBook::spread(&IQ3_S_GRID, 3, 4);

#[inline(always)]
fn low_indices<L: Lanes>(l: L, block: Block<'_, L>, run: usize, pair: usize) -> L::V {
    byte_pair(l, block.word(2 * run + pair / 2), pair % 2)
}

pub(crate) struct Iq3Xxs;

impl Decoder for Iq3Xxs {
    const FORMAT: Format = Format::IQ3_XXS;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = 64;
    const SHAPE: Shape = Shape::large(32, Codes::Centred(64));
    const BOOK: Option<&CodeBook> = Some(&XXS_BOOK);
    const ENTRIES: usize = 8;

    #[inline(always)]
    fn indices<L: Lanes>(l: L, block: Block<'_, L>, run: usize, pair: usize) -> L::V {
        low_indices(l, block, run, pair)
    }

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let signs = packed_signs(l, block.word(16 + run));
        signed_eights(l, &const { signed_levels(&IQ3_XXS_LEVELS, Self::ZERO) }, block.levels::<Self>(run), signs)
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let mut scales = Scales::new(l, l.mul(block.plane(), l.splat_f32(0.25)));
        for group in 0..8 {
            scales.groups[group] = odd_scale(l, block.word(16 + group), 28, 4);
        }
        scales
    }
}

pub(crate) struct Iq3S;

impl Decoder for Iq3S {
    const FORMAT: Format = Format::IQ3_S;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = 16;
    const SHAPE: Shape = Shape::large(32, Codes::Centred(16));
    const BOOK: Option<&CodeBook> = Some(&S_BOOK);
    const ENTRIES: usize = 8;

    #[inline(always)]
    fn indices<L: Lanes>(l: L, block: Block<'_, L>, run: usize, pair: usize) -> L::V {
        let start = run % 4 * 8 + 2 * pair;
        with_pages(l, low_indices(l, block, run, pair), block.word(16 + run / 4), [start, start + 1], 1)
    }

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let signs = block.word(18 + run);
        signed_eights(l, &const { signed_levels(&IQ3_S_LEVELS, Self::ZERO) }, block.levels::<Self>(run), signs)
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let mut scales = Scales::new(l, block.plane());
        for group in 0..8 {
            scales.groups[group] = odd_scale(l, block.word(26), 4 * group, 4);
        }
        scales
    }
}
