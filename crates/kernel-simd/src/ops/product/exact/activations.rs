//! Some depths of a tile's activations, copied in the order in which the microkernels read them.

use std::ops::Range;

use kernel_api::Tile;

use super::bf16;
use super::microkernel::{TURN, Turn};
use crate::blocking::pieces;
use crate::blocking::prefetch::prefetch;
use crate::isa::token::Token;

/// Depths of each row that are copied at a time, so that a microkernel's rows meet in L1.
const PIECE: usize = 256;

/// What a word of the copy holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Exact,
    /// An f32 that is rounded to bf16.
    Rounded,
    /// Two bf16, with the first in the high half.
    Pairs,
}

impl Form {
    /// The depths in a turn.
    pub(super) fn turn(self) -> usize {
        if self == Self::Pairs { 2 * TURN } else { TURN }
    }

    /// Fills every `stride`th turn, and gives the least [`bf16::rank`] of any pairs. `x` is whole turns.
    #[inline(always)]
    fn copy(self, x: &[f32], out: &mut [Turn], stride: usize) -> u16 {
        let (mut words, mut least) = ([0.0; PIECE], u16::MAX);
        let words = match self {
            Self::Exact => x,
            Self::Rounded => {
                words.iter_mut().zip(x).for_each(|(word, &x)| *word = f32::from_bits(bf16::round(x)));
                &words[..x.len()]
            }
            Self::Pairs => {
                for (word, &[a, b]) in words.iter_mut().zip(x.as_chunks().0) {
                    *word = f32::from_bits(bf16::round(a) | bf16::round(b) >> 16);
                }
                let words = &words[..x.len() / 2];
                least = bytemuck::cast_slice(words).iter().fold(least, |least, &x| least.min(bf16::rank(x)));
                words
            }
        };
        out.chunks_mut(stride).zip(words.as_chunks().0).for_each(|(out, turn)| out[0] = *turn);
        least
    }
}

/// [`Form::copy`], compiled for a tier's vectors.
pub(super) type CopyRoutine = fn(Form, &[f32], &mut [Turn], usize) -> u16;

pub(super) fn copy<T: Token>(form: Form, x: &[f32], out: &mut [Turn], stride: usize) -> u16 {
    T::detected().enter(
        #[inline(always)]
        move || form.copy(x, out, stride),
    )
}

/// One section of `k`. A *band* is the rows that one microkernel takes. The bands follow each other, and each has the
/// first turn of all its rows, then the second, and so on.
pub(super) struct PackedActivations<'a> {
    turns: &'a mut [Turn],
    pub(super) rows: usize,
    /// How many bands share the rows, how many rows each has, and how many of them have one more.
    bands: usize,
    height: usize,
    taller: usize,
    form: Form,
    depths: Range<usize>,
    /// The turns that those take in each row.
    row_turns: usize,
    /// The least [`bf16::rank`], if the form is pairs.
    pub(super) least: u16,
}

impl<'a> PackedActivations<'a> {
    /// For `rows` rows, shared evenly among bands of at most `microkernel_rows`.
    pub(super) fn new(scratch: &'a mut [u8], rows: usize, microkernel_rows: usize) -> Self {
        let (turns, bands) = (bytemuck::cast_slice_mut(scratch), rows.div_ceil(microkernel_rows));
        let (height, taller) = (rows / bands, rows % bands);
        Self { turns, rows, bands, height, taller, form: Form::Exact, depths: 0..0, row_turns: 0, least: 0 }
    }

    /// The most depths that it can hold.
    pub(super) fn capacity(&self, form: Form) -> usize {
        self.turns.len() / self.rows * form.turn()
    }

    /// The rows of each band.
    pub(super) fn bands(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Self { height, taller, .. } = *self;
        let edge = move |band: usize| band * height + band.min(taller);
        (0..self.bands).map(move |band| edge(band)..edge(band + 1))
    }

    /// The turns that hold some depths, counted from the section's first.
    pub(super) fn turns_of(&self, depths: &Range<usize>) -> Range<usize> {
        let (start, turn) = (self.depths.start, self.form.turn());
        (depths.start - start) / turn..(depths.end - start).div_ceil(turn)
    }

    fn locate(&self, band: &Range<usize>, turns: &Range<usize>) -> Range<usize> {
        let start = band.start * self.row_turns;
        start + turns.start * band.len()..start + turns.end * band.len()
    }

    /// Some turns of one band.
    pub(super) fn get(&self, band: &Range<usize>, turns: &Range<usize>) -> &[Turn] {
        &self.turns[self.locate(band, turns)]
    }

    /// Copies some depths of a tile's rows, unless it has them. A last turn is filled up with −0, whose product with
    /// the +0 that fills up the weights changes no sum.
    pub(super) fn fill(&mut self, copy: CopyRoutine, tile: &Tile<'_, '_>, form: Form, depths: &Range<usize>) {
        if (form, depths) == (self.form, &self.depths) {
            return;
        }
        (self.form, self.depths, self.least) = (form, depths.clone(), u16::MAX);
        self.row_turns = self.turns_of(depths).end;
        for band in self.bands() {
            for piece in pieces(depths, PIECE) {
                let (place, height) = (self.locate(&band, &self.turns_of(&piece)), band.len());
                for row in band.clone() {
                    let x = &tile.activations(tile.rows().start + row)[piece.start..];
                    let (x, later) = (&x[..piece.len()], tile.rows().start + row + 3);
                    if later < tile.rows().end {
                        prefetch(tile.activations(later)[piece.start..].as_ptr().cast(), size_of_val(x));
                    }
                    let (whole, rest) = x.split_at(x.len() / form.turn() * form.turn());
                    let out = &mut self.turns[place.start + row - band.start..place.end];
                    self.least = self.least.min(copy(form, whole, out, height));
                    if !rest.is_empty() {
                        let last = &mut [-0.0; 2 * TURN][..form.turn()];
                        last[..rest.len()].copy_from_slice(rest);
                        self.least =
                            self.least.min(copy(form, last, &mut out[whole.len() / form.turn() * height..], 1));
                    }
                }
            }
        }
    }
}
