//! A *record* is all that a microkernel reads of one chunk of one row of activations: the rounded values, and whatever
//! the microkernel's method works out from them in advance.
//!
//! The sums are plain loops, which the compiler vectorises once they are inlined under a tier's features.

use std::any::TypeId;

use bytemuck::Pod;

use super::rounding::Rounded;
use crate::decode::shape::{RUNS_IN_CHUNK, STEPS_IN_CHUNK, Shape};
use crate::isa::dot::ByteDot;
use crate::isa::memory::view_mut;

/// A `repr(C)` struct of words, which starts with a [`Rounded`].
pub(crate) trait Record: Pod {
    /// Whether [`complete`](Self::complete) leaves the rounded values as they are.
    const KEEPS_VALUES: bool = true;
    /// Whether it has [`sum`](Self::sum)s, for minimums.
    const HAS_SUMS: bool = false;

    fn rounded(&self) -> &Rounded;

    /// Works out the rest of the record from its rounded values.
    fn complete<D: ByteDot>(&mut self, dot: D, key: &RecordKey);

    /// What minimums are multiplied by: an i16 for each group of a large span, or an f32 for each small span.
    #[inline(always)]
    fn sum(&self, _index: usize) -> u32 {
        0
    }

    /// The word that a chain starts from, which takes the zero point out.
    #[inline(always)]
    fn start(&self, _chain: usize) -> u32 {
        0
    }
}

/// The records of one row of activations. In each chunk, the next row's follow.
#[derive(Clone, Copy)]
pub(crate) struct RowRecords<'a> {
    pub(crate) words: &'a [u32],
    /// Records from one chunk's to the next.
    pub(crate) stride: usize,
}

/// All that decides a record's contents. Formats with equal keys share their records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RecordKey {
    record: TypeId,
    pub(super) span: usize,
    pub(super) group: usize,
    /// The zero point of the codes that the microkernel gets.
    pub(super) zero: u8,
}

/// One type of record, for the driver.
#[derive(Clone, Copy)]
pub(crate) struct RecordFormat {
    pub(super) key: RecordKey,
    pub(super) words: usize,
    pub(super) keeps_values: bool,
    pub(super) complete: fn(&mut [u32], &RecordKey),
}

impl RecordFormat {
    pub(super) const fn of<D: ByteDot, R: Record>(shape: Shape, zero: u8) -> Self {
        let key = RecordKey { record: TypeId::of::<R>(), span: shape.span, group: shape.group, zero };
        Self { key, words: size_of::<R>() / 4, keeps_values: R::KEEPS_VALUES, complete: complete::<D, R> }
    }
}

fn complete<D: ByteDot, R: Record>(words: &mut [u32], key: &RecordKey) {
    let dot = D::detected();
    dot.enter(
        #[inline(always)]
        move || view_mut::<R>(bytemuck::cast_slice_mut(words)).complete(dot, key),
    );
}

/// Sums of a chunk's values over `N` equal parts, kept apart for the first two and the last two values of each step.
#[derive(Clone, Copy)]
pub(super) struct PairSums<const N: usize>([u32; N]);

impl<const N: usize> PairSums<N> {
    const STEPS: usize = STEPS_IN_CHUNK / N;

    #[inline(always)]
    pub(super) fn of(values: &[u32; STEPS_IN_CHUNK]) -> Self {
        const { assert!(N == 8 || N == 16 || N == 32) };
        // Adding 128 to every value keeps the two halves of a word from borrowing from each other.
        let mut ones = [0; STEPS_IN_CHUNK];
        for (pairs, word) in ones.iter_mut().zip(values) {
            let raised = word ^ 0x8080_8080;
            *pairs = (raised & 0x00ff_00ff) + (raised >> 8 & 0x00ff_00ff);
        }
        Self(match N {
            32 => add_neighbours(&ones),
            16 => add_neighbours(&add_neighbours::<32>(&ones)),
            _ => add_neighbours(&add_neighbours::<16>(&add_neighbours::<32>(&ones))),
        })
    }

    /// The sum of all the values in one part.
    #[inline(always)]
    pub(super) fn total(&self, part: usize) -> i32 {
        ((self.0[part] & 0xffff) + (self.0[part] >> 16)) as i32 - 4 * 128 * Self::STEPS as i32
    }

    /// For each part, `−zero · Σa` as a start for the sums of `D`.
    #[inline(always)]
    pub(super) fn starts<D: ByteDot>(&self, zero: u8, out: &mut [u32; N]) {
        if const { D::WIDE_SUMS } {
            for part in 0..N {
                out[part] = (-i32::from(zero) * self.total(part)) as u32;
            }
        } else {
            let halves = bytemuck::cast_slice::<u32, i16>(&self.0);
            for (start, half) in bytemuck::cast_slice_mut::<u32, i16>(out).iter_mut().zip(halves) {
                *start = (2 * 128 * Self::STEPS as i16 - half).wrapping_mul(zero.into());
            }
        }
    }
}

/// The sum of each run's words.
#[inline(always)]
pub(super) fn run_sums(words: &[u32; STEPS_IN_CHUNK]) -> [u32; RUNS_IN_CHUNK] {
    add_neighbours(&add_neighbours::<16>(&add_neighbours::<32>(words)))
}

#[inline(always)]
fn add_neighbours<const HALF: usize>(words: &[u32]) -> [u32; HALF] {
    let mut sums = [0; HALF];
    for (sum, pair) in sums.iter_mut().zip(words.as_chunks::<2>().0) {
        *sum = pair[0].wrapping_add(pair[1]);
    }
    sums
}
