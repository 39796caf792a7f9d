//! A decoded strip as [`matrices`](super::matrices) read it: as two *sides*, each a pair of rows of weights.
//!
//! ```text
//! codes     eight of the first row, then the same eight of the second    i8, less their zero point
//! scales    first, second, first, second                                 as a product's four sums lie
//! ```

use std::ops::Range;

use bytemuck::Pod;

use crate::blocking::prefetch::Prefetcher;
use crate::decode::decoder::Decoder;
use crate::decode::shape::{CHUNK, RUN, RUNS_IN_CHUNK, STEPS_IN_RUN};
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::matrix::{ByteMatrix, Matrix};
use crate::isa::memory::{vector_struct, view_mut};
use crate::isa::unroll::unroll;
use crate::ops::product::int8::record::Record;
use crate::weights::decoded::{CodeForm, StripScales, decode, strip_bytes};

/// Strips in a panel.
pub(crate) const STRIPS: usize = 2;
/// Values of `k` in one product.
pub(super) const DEPTH: usize = 8;

vector_struct! {
    /// One run of one strip. Each array alternates between the two sides.
    pub(crate) struct PairedRun<V> {
        codes: [V; STEPS_IN_RUN],
        /// For each group: in a small span `d`, and in a large one its scale less the next group's.
        scales: [V; 4],
        /// In a small span, `dmin`. In a large one, the first runs each hold eight groups' minimums, as codes.
        minimums: [V; 2],
    }
}

struct Paired;

impl CodeForm for Paired {
    type Run<V: Pod> = PairedRun<V>;

    #[inline(always)]
    fn convert<L: Lanes, F: Decoder>(l: L, mut codes: [L::V; STEPS_IN_RUN], out: &mut PairedRun<L::V>) {
        let minus_zero = l.splat(u32::from_le_bytes([F::ZERO.wrapping_neg(); 4]));
        unroll!(step < STEPS_IN_RUN, codes[step] = l.add8(codes[step], minus_zero));
        unroll!(product < RUN / DEPTH, {
            [out.codes[2 * product], out.codes[2 * product + 1]] = l.zip(codes[2 * product], codes[2 * product + 1]);
        });
    }
}

/// A [`Decode`](crate::weights::decoded::Decode) that leaves [`PairedRun`]s.
pub(crate) fn decode_pairs<X: ByteMatrix, F: Decoder, R: Record, const SPAN: usize, const GROUP: usize>(
    chunk: &[u8],
    strips: Range<usize>,
    scale_bytes: [u8; 4],
    scratch: &mut [u8],
    prefetcher: &mut Prefetcher,
) {
    decode::<<X::Dot as ByteDot>::Lanes, F, Paired, STRIPS>(chunk, strips.clone(), scale_bytes, scratch, prefetcher);
    pair_scales::<X, R, SPAN, GROUP>(strips, scratch);
}

/// Fills in each run's scales from its strip's. A large span's `d` and `dmin` stay where they are, as two sides.
/// Formats of one shape share this.
#[inline(never)]
fn pair_scales<X: ByteMatrix, R: Record, const SPAN: usize, const GROUP: usize>(
    strips: Range<usize>,
    scratch: &mut [u8],
) {
    let x = X::detected();
    x.enter(
        #[inline(always)]
        move || {
            for strip in strips {
                let (scales, runs) =
                    scratch[strip * strip_bytes(4)..].split_at_mut(size_of::<StripScales<Matrix<X>>>());
                let (scales, runs) = (view_mut(scales), view_mut::<[PairedRun<Matrix<X>>; RUNS_IN_CHUNK]>(runs));
                unroll!(run < RUNS_IN_CHUNK, pair_run::<X, R, SPAN, GROUP>(x, scales, run, &mut runs[run]));
                if const { SPAN == CHUNK } {
                    [scales.d[0], scales.d[1]] = x.zip_halves(scales.d[0], scales.d[0]);
                    [scales.dmin[0], scales.dmin[1]] = x.zip_halves(scales.dmin[0], scales.dmin[0]);
                }
            }
        },
    );
}

#[inline(always)]
fn pair_run<X: ByteMatrix, R: Record, const SPAN: usize, const GROUP: usize>(
    x: X,
    scales: &StripScales<Matrix<X>>,
    run: usize,
    out: &mut PairedRun<Matrix<X>>,
) {
    let l = x.dot().lanes();
    for nth in 0..RUN / GROUP {
        let group = run * (RUN / GROUP) + nth;
        let scale = match SPAN {
            RUN => scales.d[group],
            _ if group + 1 == CHUNK / GROUP => scales.groups[group],
            _ => l.add32(scales.groups[group], l.mul32(scales.groups[group + 1], l.splat(u32::MAX))),
        };
        [out.scales[2 * nth], out.scales[2 * nth + 1]] = x.zip_halves(scale, scale);
    }
    if R::HAS_SUMS && SPAN == RUN {
        out.minimums = x.zip_halves(scales.dmin[run], scales.dmin[run]);
    } else if R::HAS_SUMS && run < CHUNK / GROUP / DEPTH {
        // Every format's minimums have six bits at most, so they fit i8.
        let (pairs, mut fours) = (&scales.minimums[4 * run..], [l.zero(); 2]);
        for nth in 0..2 {
            fours[nth] = l.pick_bytes(l.or(pairs[2 * nth], l.shl(pairs[2 * nth + 1], 8)), [0, 2, 1, 3]);
        }
        out.minimums = l.zip(fours[0], fours[1]);
    }
}
