//! The decoded form of one chunk of one strip, which stays in L1 while microkernels read it: its scales, then its runs.

use std::ops::Range;

use bytemuck::Pod;

use super::interleave::interleaved_block;
use crate::blocking::prefetch::Prefetcher;
use crate::decode::decoder::{Block, Decoder};
use crate::decode::repacked::Repacked;
use crate::decode::shape::{Codes, MAX_GROUPS, RUN, RUNS_IN_CHUNK, STEPS_IN_RUN};
use crate::isa::code_book::Indices;
use crate::isa::dot::LOW_HALF_TWICE;
use crate::isa::lanes::Lanes;
use crate::isa::memory::{vector_struct, view, view_mut};
use crate::isa::unroll::unroll;

vector_struct! {
    /// The scales of one chunk of one strip. A format fills in those that its shape has.
    pub(crate) struct StripScales<V> {
        /// A large span's integer scales, with each lane's bytes in the order that was asked for.
        groups: [V; MAX_GROUPS],
        /// A large span's minimums, two groups to a lane.
        minimums: [V; MAX_GROUPS / 2],
        /// f32: one for a large span, else one for each group.
        d: [V; MAX_GROUPS],
        /// f32: one for each span.
        dmin: [V; RUNS_IN_CHUNK],
    }
}

/// The form in which a decoder's codes are kept.
pub(crate) trait CodeForm: 'static {
    type Run<V: Pod>: Pod;

    fn convert<L: Lanes, F: Decoder>(l: L, codes: [L::V; STEPS_IN_RUN], out: &mut Self::Run<L::V>);
}

/// A vector of bytes for each step.
pub(crate) struct Bytes;

impl Bytes {
    /// Whether signed codes get 128 added, for an architecture that takes u8.
    const fn flips<L: Lanes, F: Decoder>() -> bool {
        matches!(F::SHAPE.codes, Codes::Signed) && !L::SIGNED_CODES
    }

    /// What a byte stands for is `byte − zero`.
    pub(crate) const fn zero<L: Lanes, F: Decoder>() -> u8 {
        if Self::flips::<L, F>() { 128 } else { F::ZERO }
    }
}

impl CodeForm for Bytes {
    type Run<V: Pod> = [V; STEPS_IN_RUN];

    #[inline(always)]
    fn convert<L: Lanes, F: Decoder>(l: L, codes: [L::V; STEPS_IN_RUN], out: &mut [L::V; STEPS_IN_RUN]) {
        *out = codes;
        if const { Self::flips::<L, F>() } {
            for code in out {
                *code = l.xor(*code, l.splat(0x8080_8080));
            }
        }
    }
}

/// The most vectors that a run takes, in any form.
const MAX_RUN_VECTORS: usize = 2 * STEPS_IN_RUN + 1;

/// The scratch that one decoded strip takes, in any form.
pub(crate) const fn strip_bytes(lanes: usize) -> usize {
    (size_of::<StripScales<u32>>() + RUNS_IN_CHUNK * MAX_RUN_VECTORS * size_of::<u32>()) * lanes
}

/// One decoded strip, whose runs are of type `R`.
#[derive(Clone, Copy)]
pub(crate) struct DecodedStrip<'a, V, R> {
    pub(crate) scales: &'a StripScales<V>,
    pub(crate) runs: &'a [R; RUNS_IN_CHUNK],
}

impl<'a, V: Pod, R: Pod> DecodedStrip<'a, V, R> {
    /// Finds a strip where [`decode`] left it.
    #[inline(always)]
    pub(crate) fn of(scratch: &'a [u8], strip: usize) -> Self {
        let bytes = &scratch[strip * strip_bytes(size_of::<V>() / 4)..];
        Self { scales: view(bytes), runs: view(&bytes[size_of::<StripScales<V>>()..]) }
    }
}

/// Where the scales and the runs go, of the strip that `scratch` starts with.
#[inline(always)]
fn strip_mut<V: Pod, R: Pod>(scratch: &mut [u8]) -> (&mut StripScales<V>, &mut [R; RUNS_IN_CHUNK]) {
    let (scales, runs) = scratch.split_at_mut(size_of::<StripScales<V>>());
    (view_mut(scales), view_mut(runs))
}

/// The same for each strip.
#[inline(always)]
pub(crate) fn strips_mut<V: Pod, R: Pod, const STRIPS: usize>(
    scratch: &mut [u8],
) -> ([&mut StripScales<V>; STRIPS], [&mut [R; RUNS_IN_CHUNK]; STRIPS]) {
    let bytes = strip_bytes(size_of::<V>() / 4);
    let (mut strips, mut runs) = (scratch[..STRIPS * bytes].chunks_exact_mut(bytes), [const { None }; STRIPS]);
    let scales = std::array::from_fn(|strip| {
        let (scales, own_runs) = strip_mut(strips.next().expect("sliced above"));
        runs[strip] = Some(own_runs);
        scales
    });
    (scales, runs.map(|runs| runs.expect("set above")))
}

/// Decodes some strips of one interleaved chunk into their places in scratch, with the bytes of integer scales in the
/// order given. It reports one unit of work for each run of each.
pub(crate) type Decode = fn(&[u8], Range<usize>, [u8; 4], &mut [u8], &mut Prefetcher);

/// A format's [`Decode`] for a chunk that has just been interleaved, and for a prepared one.
#[derive(Clone, Copy)]
pub(crate) struct Decoders {
    pub(crate) stored: Decode,
    pub(crate) prepared: Decode,
}

impl Decoders {
    pub(crate) const fn of<L: Lanes, F: Decoder, C: CodeForm, const STRIPS: usize>() -> Self {
        Self::among::<F>(decode::<L, F, C, STRIPS>, decode::<L, Repacked<F>, C, STRIPS>)
    }

    /// From the routines for `F` and for `Repacked<F>`. The second is not compiled unless the format is repacked.
    pub(crate) const fn among<F: Decoder>(stored: Decode, repacked: Decode) -> Self {
        Self { stored, prepared: if F::IS_REPACKED { repacked } else { stored } }
    }
}

pub(crate) fn decode<L: Lanes, F: Decoder, C: CodeForm, const STRIPS: usize>(
    chunk: &[u8],
    strips: Range<usize>,
    scale_bytes: [u8; 4],
    scratch: &mut [u8],
    prefetcher: &mut Prefetcher,
) {
    const { assert!(size_of::<C::Run<u32>>() <= MAX_RUN_VECTORS * size_of::<u32>()) };
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let mut indices = Indices::new();
            for strip in strips.start..strips.end.min(STRIPS) {
                let (scales, runs) = strip_mut::<L::V, C::Run<L::V>>(&mut scratch[strip * strip_bytes(L::LANES)..]);
                for (index, bytes) in
                    (0..F::BLOCKS_IN_CHUNK).zip(chunk.chunks_exact(STRIPS * L::LANES * F::BLOCK_BYTES))
                {
                    let block = interleaved_block::<L, F>(l, bytes, STRIPS, strip).indexed::<F>(&mut indices);
                    decode_scales::<L, F>(l, block, index, scale_bytes, scales);
                    for period in 0..F::RUNS / F::PERIOD {
                        prefetcher.advance_short(F::PERIOD);
                        unroll!(offset < F::PERIOD, {
                            let run = period * F::PERIOD + offset;
                            C::convert::<L, F>(l, F::codes(l, block, run), &mut runs[index * F::RUNS + run]);
                        });
                    }
                }
            }
        },
    );
}

/// Decodes the scales of a chunk's `index`-th block.
#[inline(always)]
pub(crate) fn decode_scales<L: Lanes, F: Decoder>(
    l: L,
    block: Block<'_, L>,
    index: usize,
    scale_bytes: [u8; 4],
    out: &mut StripScales<L::V>,
) {
    let (scales, groups) = (F::scales(l, block), F::RUNS * RUN / F::SHAPE.group);
    if const { F::SHAPE.has_minimums() } {
        out.dmin[index] = scales.dmin;
    }
    if const { !F::SHAPE.is_large() } {
        for group in 0..groups {
            out.d[index * groups + group] = scales.d[group];
        }
        return;
    }
    out.d[0] = scales.d[0];
    if const { F::HAS_GROUP_BYTES && !F::SHAPE.has_minimums() } && scale_bytes == LOW_HALF_TWICE {
        // Signed bytes widen faster to 16 bits than to 32. Unless pinned, each shuffle is compiled as two.
        let bytes = l.table(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
        let halves = [l.pin(l.pick_bytes(bytes, LOW_HALF_TWICE)), l.pin(l.pick_bytes(bytes, [2, 3, 2, 3]))];
        unroll!(four < MAX_GROUPS / 4, {
            let pairs = l.split_bytes(scales.group_bytes[four]);
            unroll!(group < 4, out.groups[4 * four + group] = l.shuffle(pairs[group % 2], halves[group / 2]));
        });
    } else {
        for group in 0..groups {
            out.groups[group] = l.pick_bytes(scales.groups[group], scale_bytes);
        }
    }
    if const { F::SHAPE.has_minimums() } {
        for pair in 0..groups / 2 {
            out.minimums[pair] = scales.minimums[pair];
        }
    }
}
