//! The ternary formats: TQ1_0 and TQ2_0.

use kernel_api::Format;

use super::decoder::{Block, Decoder, Plane};
use super::k_low::two_bit_codes;
use super::shape::{Codes, Shape};
use crate::isa::lanes::Lanes;

pub(crate) struct Tq2;

impl Decoder for Tq2 {
    const FORMAT: Format = Format::TQ2_0;
    const PERIOD: usize = 4;
    const PLANE: Plane = Plane::Back(2);
    const ZERO: u8 = 1;
    const SHAPE: Shape = Shape::large(32, Codes::Centred(16));

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        two_bit_codes(l, block, 0, run)
    }
}

pub(crate) struct Tq1;

/// For each four values of a block: their word, and the power of 3 that brings their digit to the top, twice over.
const DIGITS: [(u32, u32); 64] = {
    let mut digits = [(0, 0); 64];
    let mut step = 0;
    while step < 64 {
        let (word, digit) = match step {
            0..40 => (step % 8, step / 8),
            40..60 => (8 + step % 4, (step - 40) / 4),
            _ => (12, step - 60),
        };
        digits[step as usize] = (word, 3u32.pow(digit) * 0x0001_0001);
        step += 1;
    }
    digits
};

impl Decoder for Tq1 {
    const FORMAT: Format = Format::TQ1_0;
    const LIGHT: bool = false;
    const PERIOD: usize = 8;
    const PLANE: Plane = Plane::Back(2);
    const ZERO: u8 = 1;
    const SHAPE: Shape = Shape::large(32, Codes::Centred(16));

    /// A byte is a base-3 fraction, whose top digit is 0 below 86 and 2 from 171 on.
    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8] {
        let mut codes = [l.zero(); 8];
        for (index, code) in codes.iter_mut().enumerate() {
            let (word, power) = DIGITS[8 * run + index];
            // Flipping the top bit, for the signed comparison, commutes with multiplying by an odd number.
            let (word, power) = (l.xor(block.word(word as usize), l.splat(0x8080_8080)), l.splat(power));
            let bytes = l.or(l.mask(l.mul16(word, power), 0x00ff_00ff), l.mul16(l.mask(word, 0xff00_ff00), power));
            let below = l.add8(l.greater8(l.splat(0xd6d6_d6d6), bytes), l.greater8(l.splat(0x2b2b_2b2b), bytes));
            *code = l.add8(below, l.splat(0x0202_0202));
        }
        codes
    }
}
