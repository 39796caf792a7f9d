//! IQ2_XXS, IQ2_XS and IQ2_S: code books of eight magnitudes, with signs.

use kernel_api::Format;
use kernel_formats::tables::{IQ2_LEVELS, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID};

use super::bits::{bytes, odd_scale};
use super::codebook::{packed_signs, signed_eights, signed_levels, spread, with_parity};
use super::{Block, Decoder, Plane, Scales};
use crate::int8::shape;
use crate::lanes::{Book, Lanes};

const ZERO: u8 = 64;
const CODES: [u8; 16] = signed_levels(&IQ2_LEVELS, ZERO);
static XXS_BOOK: Book<256> = spread(&IQ2_XXS_GRID, 2, 8);
static XS_BOOK: Book<512> = spread(&IQ2_XS_GRID, 2, 8);
static S_BOOK: Book<1024> = spread(&IQ2_S_GRID, 2, 8);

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
    type Shape = shape::LargeCentred<32, 64>;

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let levels = l.gather(&XXS_BOOK, bytes(l, block.word(2 * run)));
        signed_eights(l, &CODES, levels, packed_signs(l, block.word(2 * run + 1)))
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
    type Shape = shape::LargeCentred<16, 64>;

    /// Each u16 is nine bits of index under seven of signs.
    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let (first, second) = (block.word(2 * run), block.word(2 * run + 1));
        let levels = l.gather(&XS_BOOK, [first, l.shr(first, 16), second, l.shr(second, 16)]);
        let sevens = l.or(l.field(first, 9, 0x007f_007f), l.field(second, 1, 0x7f00_7f00));
        signed_eights(l, &CODES, levels, with_parity(l, l.pick_bytes(sevens, [0, 2, 1, 3])))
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
    type Shape = shape::LargeCentred<16, 64>;

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let high = l.shr(block.word(16 + run / 4), run % 4 * 8);
        let mut indices = bytes(l, block.word(run));
        for (place, index) in indices.iter_mut().enumerate() {
            *index = l.or(*index, l.mask(l.shl(high, 8 - 2 * place), 0x300));
        }
        signed_eights(l, &CODES, l.gather(&S_BOOK, indices), block.word(8 + run))
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        nibble_scales(l, block, 18)
    }
}
