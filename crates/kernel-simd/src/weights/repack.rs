//! Into the [`Repacked`] form of an interleaved panel, and out of it.

use kernel_formats::BlockParts as Numbers;

use super::interleave::{BlockParts, interleaved_block};
use crate::decode::decoder::{Decoder, MOST_WORDS};
use crate::decode::repacked::Repacked;
use crate::decode::shape::{STEP, STEPS_IN_RUN};
use crate::isa::lanes::Lanes;

/// One tier's routines for one format.
#[derive(Clone, Copy)]
pub(super) struct RepackRoutines {
    /// Repacks a panel that has been interleaved.
    pub(super) repack: fn(&mut [u8]),
    /// Takes one block of a panel, a row, and that row's bytes of the block. It moves their bits to where a file has them.
    pub(super) restore: fn(&[u8], usize, &mut [u8]),
}

impl RepackRoutines {
    /// `None` if the format stays as the file has it.
    pub(super) const fn of<L: Lanes, F: Decoder, const STRIPS: usize>() -> Option<Self> {
        if F::IS_REPACKED {
            Some(Self { repack: repack::<L, F, STRIPS>, restore: restore::<L, F, STRIPS> })
        } else {
            None
        }
    }
}

fn repack<L: Lanes, F: Decoder, const STRIPS: usize>(panel: &mut [u8]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            for block in panel.chunks_exact_mut(STRIPS * L::LANES * F::BLOCK_BYTES) {
                for strip in 0..STRIPS {
                    let [words, _] = const { BlockParts::of::<F>() }.of_strip(L::LANES, STRIPS, strip);
                    Repacked::<F>::repack(l, &mut block[words]);
                }
            }
        },
    );
}

fn restore<L: Lanes, F: Decoder, const STRIPS: usize>(block: &[u8], row: usize, out: &mut [u8]) {
    let (l, mut numbers) = (L::detected(), Numbers::default());
    l.enter(
        #[inline(always)]
        || {
            let block = interleaved_block::<L, F>(l, block, STRIPS, row / L::LANES);
            let runs = numbers.levels.as_chunks_mut::<STEP>().0.as_chunks_mut::<STEPS_IN_RUN>().0;
            for (run, steps) in runs[..F::RUNS].iter_mut().enumerate() {
                for (levels, codes) in steps.iter_mut().zip(Repacked::<F>::codes(l, block, run)) {
                    let less_zero = l.add8(codes, l.splat(u32::from_ne_bytes([F::ZERO.wrapping_neg(); 4])));
                    *levels = bytemuck::cast_slice(&[less_zero])[row % L::LANES];
                }
            }
        },
    );
    let packed = &mut [0; 4 * (MOST_WORDS + 1)][..F::BLOCK_BYTES];
    F::FORMAT.integer_form().and_then(|form| form.pack(&numbers, packed).ok()).expect("the format is quantised");
    // The scales are moved as they are, since not every pattern of bits survives being a number.
    let first = const { BlockParts::of::<F>() }.starts().0;
    let [scales, codes] =
        [Repacked::<F>::SCALES, Repacked::<F>::CODES].map(|words| first + 4 * words.start..first + 4 * words.end);
    out.copy_within(first..first + scales.len(), scales.start);
    out[codes.clone()].copy_from_slice(&packed[codes]);
}
