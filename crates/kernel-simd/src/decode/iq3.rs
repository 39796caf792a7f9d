//! IQ3_XXS and IQ3_S: code books of four magnitudes, with signs.

use kernel_api::Format;
use kernel_formats::tables::{IQ3_S_GRID, IQ3_S_LEVELS, IQ3_XXS_GRID, IQ3_XXS_LEVELS};

use super::bits::odd_scale;
use super::codebook::{packed_signs, signed_fours, signed_levels, spread};
use super::{Block, Decoder, Plane, Scales};
use crate::int8::shape;
use crate::lanes::{Book, Lanes};

static XXS_BOOK: Book<256> = spread(&IQ3_XXS_GRID, 3, 4);
static S_BOOK: Book<512> = spread(&IQ3_S_GRID, 3, 4);

pub(crate) struct Iq3Xxs;

impl Decoder for Iq3Xxs {
    const FORMAT: Format = Format::IQ3_XXS;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = 64;
    type Shape = shape::LargeCentred<32, 64>;

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let mut indices = [l.zero(); 8];
        for (place, index) in indices.iter_mut().enumerate() {
            *index = l.shr(block.word(2 * run + place / 4), place % 4 * 8);
        }
        let levels = l.gather(&XXS_BOOK, indices);
        let signs = packed_signs(l, block.word(16 + run));
        signed_fours(l, &const { signed_levels(&IQ3_XXS_LEVELS, Self::ZERO) }, levels, signs)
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
    type Shape = shape::LargeCentred<32, 16>;

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let high = l.shr(block.word(16 + run / 4), run % 4 * 8);
        let mut indices = [l.zero(); 8];
        for (place, index) in indices.iter_mut().enumerate() {
            let low = l.field(block.word(2 * run + place / 4), place % 4 * 8, 0xff);
            *index = l.or(low, l.mask(l.shl(high, 8 - place), 0x100));
        }
        let levels = l.gather(&S_BOOK, indices);
        signed_fours(l, &const { signed_levels(&IQ3_S_LEVELS, Self::ZERO) }, levels, block.word(18 + run))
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
