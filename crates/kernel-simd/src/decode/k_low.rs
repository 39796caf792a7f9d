//! The K formats whose codes start from two bits: Q2_K and Q3_K.

use std::ops::Range;

use kernel_api::Format;

use super::bits::{LOW_NIBBLES, fields, with_high_bits};
use super::decoder::{Block, Decoder, Plane, Scales};
use super::shape::{Codes, Shape};
use crate::isa::lanes::Lanes;

/// 256 two-bit codes in 16 words. Each byte holds four codes that lie 32 values apart.
#[inline(always)]
pub(super) fn two_bit_codes<L: Lanes>(l: L, block: Block<'_, L>, first: usize, run: usize) -> [L::V; 8] {
    fields(l, block, first + run / 4 * 8, run % 4 * 2, 2)
}

pub(crate) struct Q2K;

impl Decoder for Q2K {
    const FORMAT: Format = Format::Q2_K;
    const CODE_WORDS: Range<usize> = 4..20;
    const IN_FOURS: bool = true;
    const PERIOD: usize = 4;
    const PLANE: Plane = Plane::None;
    const SHAPE: Shape = Shape::large(16, Codes::Plain(3));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        two_bit_codes(l, block, 4, run)
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let mut scales = Scales::with_minimum(l, block.word(20));
        for index in 0..4 {
            let word = block.word(index);
            scales.set_unsigned(l, index, [l.mask(word, LOW_NIBBLES), l.field(word, 4, LOW_NIBBLES)]);
        }
        scales
    }
}

pub(crate) struct Q3K;

impl Decoder for Q3K {
    const FORMAT: Format = Format::Q3_K;
    const CODE_WORDS: Range<usize> = 0..24;
    const IS_REPACKED: bool = true;
    const IN_FOURS: bool = true;
    const LIGHT: bool = false;
    const PERIOD: usize = 8;
    const PLANE: Plane = Plane::Back(2);
    const ZERO: u8 = 4;
    const SHAPE: Shape = Shape::large(16, Codes::Centred(32));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        with_high_bits(l, two_bit_codes(l, block, 8, run), fields(l, block, 0, run, 1), 2)
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let mut scales = Scales::new(l, block.plane());
        for index in 0..4 {
            let low = l.field(block.word(24 + index % 2), index / 2 * 4, LOW_NIBBLES);
            let high = l.shl(l.field(block.word(26), 2 * index, 0x0303_0303), 4);
            let less_32 = l.add8(l.or(low, high), l.splat(0xe0e0_e0e0));
            scales.set_signed(l, index, less_32);
        }
        scales
    }
}
