//! The K formats whose codes start from nibbles: Q4_K, Q5_K and Q6_K.

use std::ops::Range;

use kernel_api::Format;

use super::bits::{LOW_NIBBLES, fields, with_high_bits};
use super::decoder::{Block, Decoder, Plane, Scales};
use super::shape::{Codes, Shape};
use crate::isa::lanes::Lanes;

/// `d`, `dmin`, and eight scales and eight minimums of 6 bits in three words.
#[inline(always)]
fn six_bit_scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
    let mut scales = Scales::with_minimum(l, block.word(0));
    let (mut first_four, mut last_four) = ([l.zero(); 2], [l.zero(); 2]);
    for index in 0..2 {
        let word = block.word(1 + index);
        first_four[index] = l.mask(word, 0x3f3f_3f3f);
        last_four[index] = l.or(l.field(block.word(3), 4 * index, LOW_NIBBLES), l.field(word, 2, 0x3030_3030));
    }
    scales.set_unsigned(l, 0, first_four);
    scales.set_unsigned(l, 1, last_four);
    scales
}

pub(crate) struct Q4K;

impl Decoder for Q4K {
    const FORMAT: Format = Format::Q4_K;
    const CODE_WORDS: Range<usize> = 4..36;
    const IN_FOURS: bool = true;
    const PERIOD: usize = 2;
    const IN_ORDER: bool = true;
    const PLANE: Plane = Plane::None;
    const SHAPE: Shape = Shape::large(32, Codes::Plain(15));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        fields(l, block, 4 + run / 2 * 8, run % 2 * 4, 4)
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        six_bit_scales(l, block)
    }
}

pub(crate) struct Q5K;

impl Decoder for Q5K {
    const FORMAT: Format = Format::Q5_K;
    const CODE_WORDS: Range<usize> = 4..44;
    const IS_REPACKED: bool = true;
    const IN_FOURS: bool = true;
    const LIGHT: bool = false;
    const PERIOD: usize = 8;
    const PLANE: Plane = Plane::None;
    const SHAPE: Shape = Shape::large(32, Codes::Plain(31));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        with_high_bits(l, fields(l, block, 12 + run / 2 * 8, run % 2 * 4, 4), fields(l, block, 4, run, 1), 4)
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        six_bit_scales(l, block)
    }
}

pub(crate) struct Q6K;

impl Decoder for Q6K {
    const FORMAT: Format = Format::Q6_K;
    const CODE_WORDS: Range<usize> = 0..48;
    const IS_REPACKED: bool = true;
    const IN_FOURS: bool = true;
    const LIGHT: bool = false;
    const PERIOD: usize = 4;
    const PLANE: Plane = Plane::Back(2);
    const ZERO: u8 = 32;
    const SHAPE: Shape = Shape::large(16, Codes::Centred(32));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let (half, quarter) = (run / 4, run % 4);
        let low = fields(l, block, 16 * half + quarter % 2 * 8, quarter / 2 * 4, 4);
        with_high_bits(l, low, fields(l, block, 32 + 8 * half, 2 * quarter, 2), 4)
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let mut scales = Scales::new(l, block.plane());
        for index in 0..4 {
            scales.set_signed(l, index, block.word(48 + index));
        }
        scales
    }
}
