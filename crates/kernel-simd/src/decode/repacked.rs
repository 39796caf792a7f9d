//! A shorter decoder for prepared weights whose file splits each code, or packs neighbours into one byte.
//!
//! Preparing moves the bits within each block, which keeps its size. The scales come first, and then each run in as many
//! words as a code has bits. Most steps are the low bits of a word's bytes, and the rest fill the bits above those:
//!
//! ```text
//! step 0 = word 0 & 63      step 1 = word 1 & 63      step 2 = word 2 & 63
//! step 3 = (word 0 >> 6  ^  word 1 >> 4  ^  word 2 >> 2) & 63
//! ```
//!
//! The shifts also bring bits of the other steps. No mask takes those out: the stored bits are chosen to cancel them.

use std::marker::PhantomData;
use std::ops::Range;

use kernel_api::Format;

use super::decoder::{Block, Decoder, MOST_WORDS, Plane, Scales};
use super::shape::{STEPS_IN_RUN, Shape};
use crate::isa::lanes::Lanes;
use crate::isa::memory::write;
use crate::isa::unroll::unroll;

/// A shifted word that is part of a step, and the `bits` of each of the step's codes that it is there to set.
#[derive(Clone, Copy)]
struct Term {
    step: usize,
    word: usize,
    shift: usize,
    bits: u8,
}

macro_rules! terms {
    ($($step:literal: $word:literal >> $shift:literal & $bits:literal),+ $(,)?) => {
        &[$(Term { step: $step, word: $word, shift: $shift, bits: $bits }),+]
    };
}

/// The terms for codes of some width. In this order, setting one term's bits changes none that are already set.
#[rustfmt::skip]
const fn terms(width: usize) -> &'static [Term] {
    match width {
        2 => terms![
            0: 0 >> 0 & 3, 1: 0 >> 2 & 3, 2: 0 >> 4 & 3, 3: 0 >> 6 & 3,
            4: 1 >> 0 & 3, 5: 1 >> 2 & 3, 6: 1 >> 4 & 3, 7: 1 >> 6 & 3,
        ],
        3 => terms![
            0: 0 >> 0 & 7, 1: 0 >> 3 & 7, 2: 1 >> 0 & 7, 3: 1 >> 3 & 7, 4: 2 >> 0 & 7, 5: 2 >> 3 & 7,
            6: 1 >> 4 & 0b100, 6: 0 >> 6 & 0b011,
            7: 1 >> 5 & 0b100, 7: 2 >> 6 & 0b011,
        ],
        5 => terms![
            0: 0 >> 0 & 31, 1: 1 >> 0 & 31, 2: 2 >> 0 & 31, 3: 3 >> 0 & 31, 4: 4 >> 0 & 31,
            5: 1 >> 3 & 0b11000, 6: 3 >> 3 & 0b11000,
            7: 1 >> 2 & 0b01000, 7: 3 >> 1 & 0b10000, 7: 4 >> 5 & 0b00111,
            5: 0 >> 5 & 0b00111, 6: 2 >> 5 & 0b00111,
        ],
        6 => terms![
            0: 0 >> 0 & 63, 1: 1 >> 0 & 63, 2: 2 >> 0 & 63,
            3: 0 >> 6 & 0b000011, 3: 1 >> 4 & 0b001100, 3: 2 >> 2 & 0b110000,
            4: 3 >> 0 & 63, 5: 4 >> 0 & 63, 6: 5 >> 0 & 63,
            7: 3 >> 6 & 0b000011, 7: 4 >> 4 & 0b001100, 7: 5 >> 2 & 0b110000,
        ],
        _ => panic!("add the terms for this width"),
    }
}

/// Writes out `$body` for each of `Self`'s terms.
macro_rules! each_term {
    ($term:ident, $body:expr) => {
        const { assert!(Self::TERMS.len() <= 12) };
        unroll!(nth < Self::TERMS.len(), { let $term = Self::TERMS[nth]; $body }, 0 1 2 3 4 5 6 7 8 9 10 11)
    };
}

/// `F`'s prepared blocks, if it [is repacked](Decoder::IS_REPACKED).
pub(crate) struct Repacked<F>(PhantomData<F>);

impl<F: Decoder> Repacked<F> {
    /// Where the file's block has its codes, and where its scales. The other formats only need to compile.
    pub(crate) const CODES: Range<usize> = if F::IS_REPACKED { F::CODE_WORDS } else { 0..2 * F::RUNS };
    pub(crate) const SCALES: Range<usize> = match Self::CODES.start {
        0 => Self::CODES.end..F::WORDS,
        start => 0..start,
    };
    const WIDTH: usize = (Self::CODES.end - Self::CODES.start) / F::RUNS;
    const TERMS: &[Term] = terms(Self::WIDTH);

    /// Adds a run's `nth` word to each step that it is part of.
    #[inline(always)]
    fn add_word<L: Lanes>(l: L, steps: &mut [L::V; STEPS_IN_RUN], nth: usize, word: L::V) {
        each_term!(term, {
            if term.word == nth {
                steps[term.step] = l.xor(steps[term.step], l.shr(word, term.shift));
            }
        });
    }

    /// Repacks one strip's block, which has a vector for each word.
    #[inline(always)]
    pub(crate) fn repack<L: Lanes>(l: L, words: &mut [u8]) {
        let (mut copy, vector) = ([l.zero(); MOST_WORDS], size_of::<L::V>());
        let copy = &mut bytemuck::bytes_of_mut(&mut copy)[..F::WORDS * vector];
        copy.copy_from_slice(words);
        let (scales, runs) = words.split_at_mut(Self::SCALES.len() * vector);
        scales.copy_from_slice(&copy[Self::SCALES.start * vector..Self::SCALES.end * vector]);
        for (run, out) in runs.chunks_exact_mut(Self::WIDTH * vector).enumerate() {
            let (mut wrong, mut packed) = (F::codes(l, Block::new(l, copy, l.zero()), run), [l.zero(); STEPS_IN_RUN]);
            each_term!(term, {
                let set = l.shl(l.mask(wrong[term.step], u32::from_ne_bytes([term.bits; 4])), term.shift);
                packed[term.word] = l.or(packed[term.word], set);
                Self::add_word(l, &mut wrong, term.word, set);
            });
            for word in 0..Self::WIDTH {
                write(&mut out[word * vector..], packed[word]);
            }
        }
    }
}

impl<F: Decoder> Decoder for Repacked<F> {
    const FORMAT: Format = F::FORMAT;
    const PLANE: Plane = F::PLANE;
    const ZERO: u8 = F::ZERO;
    const SHAPE: Shape = F::SHAPE;
    const READS_BOTH_ORDERS: bool = false;
    const HAS_GROUP_BYTES: bool = F::HAS_GROUP_BYTES;
    const IN_ORDER: bool = true;
    const LIGHT: bool = F::LIGHT;

    #[inline(always)]
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; STEPS_IN_RUN] {
        let (first, mut codes) = (Self::SCALES.len() + run * Self::WIDTH, [l.zero(); STEPS_IN_RUN]);
        unroll!(word < Self::WIDTH, Self::add_word(l, &mut codes, word, block.word(first + word)));
        for code in &mut codes {
            *code = l.mask(*code, ((1 << Self::WIDTH) - 1) * 0x0101_0101);
        }
        codes
    }

    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        F::scales(l, block.starting_at(Self::SCALES.start))
    }
}
