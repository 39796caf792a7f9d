//! Formats whose nibbles index 16 values: IQ4_NL, IQ4_XS, MXFP4 and NVFP4.

use kernel_api::Format;
use kernel_formats::tables::{FP4_VALUES, IQ4_VALUES};

use super::bits::{LOW_NIBBLES, nibbles, translate};
use super::decoder::{Block, Decoder, Plane, Scales};
use super::shape::{Codes, Shape};
use crate::isa::lanes::Lanes;

const FP4_ZERO: u8 = 12;
const FP4_CODES: [u8; 16] = biased(FP4_VALUES, FP4_ZERO);
const IQ4_CODES: [u8; 16] = biased(IQ4_VALUES, 0);

const fn biased(values: [i8; 16], zero: u8) -> [u8; 16] {
    let mut codes = [0; 16];
    let mut index = 0;
    while index < 16 {
        codes[index] = zero.wrapping_add_signed(values[index]);
        index += 1;
    }
    codes
}

pub(crate) struct Iq4Nl;

impl Decoder for Iq4Nl {
    const FORMAT: Format = Format::IQ4_NL;
    const PLANE: Plane = Plane::Front(2);
    const SHAPE: Shape = Shape::small(32, Codes::Signed);

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, _: usize) -> [L::V; 8] {
        translate(l, &IQ4_CODES, nibbles(l, block, 0))
    }
}

pub(crate) struct Iq4Xs;

impl Decoder for Iq4Xs {
    const FORMAT: Format = Format::IQ4_XS;
    const LIGHT: bool = false;
    const IN_ORDER: bool = true;
    const PLANE: Plane = Plane::None;
    const SHAPE: Shape = Shape::large(32, Codes::Signed);

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        translate(l, &IQ4_CODES, nibbles(l, block, 2 + 4 * run))
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let mut scales = Scales::new(l, l.f16_pair(block.word(0))[0]);
        for group in 0..8 {
            let (low, high) = (l.field(block.word(1), 4 * group, 0x0f), l.field(block.word(0), 12 + 2 * group, 0x30));
            scales.groups[group] = l.add32(l.or(low, high), l.splat(-32i32 as u32));
        }
        scales
    }
}

pub(crate) struct Mxfp4;

impl Decoder for Mxfp4 {
    const FORMAT: Format = Format::MXFP4;
    const PLANE: Plane = Plane::Front(1);
    const ZERO: u8 = FP4_ZERO;
    const SHAPE: Shape = Shape::small(32, Codes::Centred(16));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, _: usize) -> [L::V; 8] {
        translate(l, &FP4_CODES, nibbles(l, block, 0))
    }

    /// `2^(e − 128)`, as a product of two normal numbers, since the least two are denormal.
    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let exponent = l.add32(block.plane(), l.splat(126));
        let (down, up) = (l.shr(exponent, 1), l.shr(l.add32(exponent, l.splat(1)), 1));
        Scales::new(l, l.mul(l.shl(down, 23), l.shl(up, 23)))
    }
}

pub(crate) struct Nvfp4;

impl Decoder for Nvfp4 {
    const FORMAT: Format = Format::NVFP4;
    const PLANE: Plane = Plane::None;
    const ZERO: u8 = FP4_ZERO;
    const SHAPE: Shape = Shape::small(16, Codes::Centred(16));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let mut codes = [l.zero(); 8];
        for (index, code) in codes.iter_mut().enumerate() {
            *code = l.field(block.word(1 + 4 * run + index / 4 * 2 + index % 2), index / 2 % 2 * 4, LOW_NIBBLES);
        }
        translate(l, &FP4_CODES, codes)
    }

    /// An E4M3 byte shifted into an f16 is 256 times too small, and `d` is half its value. 0x7f counts as 0.
    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        let word = block.word(0);
        let word = l.mask(l.xor(word, l.greater8(word, l.splat(0x7e7e_7e7e))), 0x7f7f_7f7f);
        let mut scales = Scales::new(l, l.zero());
        for odd in 0..2 {
            let [low, high] = l.f16_pair(l.shl(l.field(word, 8 * odd, 0x00ff_00ff), 7));
            (scales.d[odd], scales.d[odd + 2]) = (l.mul(low, l.splat_f32(128.0)), l.mul(high, l.splat_f32(128.0)));
        }
        scales
    }
}
