//! Linear formats with one scale for a small block: Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q1_0 and Q2_0.

use std::ops::Range;

use kernel_api::Format;

use super::bits::{nibbles, translate, with_flags};
use super::decoder::{Block, Decoder, Plane, Scales};
use super::shape::{Codes, Shape};
use crate::isa::lanes::Lanes;

/// These formats add their minimum, where the shared formula subtracts it.
#[inline(always)]
fn with_offset<L: Lanes>(l: L, word: L::V) -> Scales<L::V> {
    Scales::with_minimum(l, l.xor(word, l.splat(1 << 31)))
}

pub(crate) struct Q4_0;

impl Decoder for Q4_0 {
    const FORMAT: Format = Format::Q4_0;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = 8;
    const SHAPE: Shape = Shape::small(32, Codes::Centred(16));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, _: usize) -> [L::V; 8] {
        nibbles(l, block, 0)
    }
}

pub(crate) struct Q4_1;

impl Decoder for Q4_1 {
    const FORMAT: Format = Format::Q4_1;
    const PLANE: Plane = Plane::None;
    const SHAPE: Shape = Shape::small(32, Codes::Plain(15));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, _: usize) -> [L::V; 8] {
        nibbles(l, block, 1)
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        with_offset(l, block.word(0))
    }
}

pub(crate) struct Q5_0;

impl Decoder for Q5_0 {
    const FORMAT: Format = Format::Q5_0;
    const CODE_WORDS: Range<usize> = 0..5;
    const IS_REPACKED: bool = true;
    const IN_ORDER: bool = false;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = 16;
    const SHAPE: Shape = Shape::small(32, Codes::Centred(16));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, _: usize) -> [L::V; 8] {
        with_flags(l, nibbles(l, block, 1), block.word(0), 16)
    }
}

pub(crate) struct Q5_1;

impl Decoder for Q5_1 {
    const FORMAT: Format = Format::Q5_1;
    const CODE_WORDS: Range<usize> = 1..6;
    const IS_REPACKED: bool = true;
    const IN_ORDER: bool = false;
    const PLANE: Plane = Plane::None;
    const SHAPE: Shape = Shape::small(32, Codes::Plain(31));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, _: usize) -> [L::V; 8] {
        with_flags(l, nibbles(l, block, 2), block.word(1), 16)
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        with_offset(l, block.word(0))
    }
}

pub(crate) struct Q8_0;

impl Decoder for Q8_0 {
    const FORMAT: Format = Format::Q8_0;
    const PLANE: Plane = Plane::Front(2);
    const SHAPE: Shape = Shape::small(32, Codes::Signed);

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, _: usize) -> [L::V; 8] {
        super::bits::fields(l, block, 0, 0, 8)
    }
}

pub(crate) struct Q1_0;

impl Decoder for Q1_0 {
    const FORMAT: Format = Format::Q1_0;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = 1;
    const SHAPE: Shape = Shape::small(32, Codes::Centred(16));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        with_flags(l, [l.zero(); 8], block.word(run), 2)
    }
}

pub(crate) struct Q2_0;

impl Decoder for Q2_0 {
    const FORMAT: Format = Format::Q2_0;
    const CODE_WORDS: Range<usize> = 0..4;
    const IS_REPACKED: bool = true;
    const LIGHT: bool = false;
    const PLANE: Plane = Plane::Front(2);
    const ZERO: u8 = 1;
    const SHAPE: Shape = Shape::small(32, Codes::Centred(16));

    /// A byte holds four neighbours. Each goes to a byte of its own, in bits 0-1 or 2-3, and a table evens that out.
    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let mut codes = [l.zero(); 8];
        for half in 0..2 {
            let word = block.word(2 * run + half);
            for odd in 0..2 {
                let two_bytes = l.field(word, 8 * odd, 0x00ff_00ff);
                let nibbles = l.or(l.mask(two_bytes, 0x000f_000f), l.mask(l.shl(two_bytes, 4), 0x0f00_0f00));
                codes[4 * half + odd] = l.mask(l.pick_bytes(nibbles, [0, 0, 1, 1]), 0x0c03_0c03);
                codes[4 * half + odd + 2] = l.mask(l.pick_bytes(nibbles, [2, 2, 3, 3]), 0x0c03_0c03);
            }
        }
        translate(l, &[0, 1, 2, 3, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0], codes)
    }
}
