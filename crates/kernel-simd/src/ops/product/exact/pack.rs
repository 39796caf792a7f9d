//! Packing a piece of one panel as the microkernels read it: a vector for each strip, at each word. This absorbs
//! strides, transposes and quantised formats, so the microkernel knows none of them.

use super::burst_prefetcher::BurstPrefetcher;
use super::microkernel::TURN;
use crate::decode::shape::{STEP, STEPS_IN_RUN};
use crate::isa::lanes::Lanes;
use crate::isa::rows::{LaneBytes, MAX_LANES, StoredRows};
use crate::weights::decoded::DecodedStrip;
use crate::weights::element::{Element, TransposedRows};
use crate::weights::prepared::PanelShape;
use crate::weights::quantized::QuantizedFormat;

/// Transposing a vector takes some three cycles, and a unit of the microkernels' work four.
const fn square_work(lanes: usize) -> usize {
    lanes * 3 / 4
}

/// The work that [`stored`] reports for `len` bytes of each row.
pub(super) fn stored_work(panel: PanelShape, len: usize) -> usize {
    panel.strips * len.div_ceil(4 * panel.lanes) * square_work(panel.lanes)
}

/// Transposes rows in file order, a vector of each at a time. The last vector of a row is filled up with zeros.
pub(super) fn stored<L: Lanes, E: Element, const STRIPS: usize>(
    rows: StoredRows<'_>,
    out: &mut [u8],
    shared: &mut BurstPrefetcher,
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (out, vector) = (bytemuck::cast_slice_mut::<u8, [L::V; STRIPS]>(out), size_of::<L::V>());
            let (out, mut prefetcher) = (&mut out[..rows.len.div_ceil(vector) * L::LANES], *shared);
            for strip in 0..STRIPS {
                let sources = rows.skip(strip * L::LANES).strip(L::LANES);
                for (index, out) in out.chunks_exact_mut(L::LANES).enumerate() {
                    prefetcher.advance(square_work(L::LANES));
                    let (at, mut square) = (index * vector, [l.zero(); MAX_LANES]);
                    if at + vector <= rows.len {
                        let part = sources.part(at, vector);
                        for lane in 0..L::LANES {
                            square[lane] = l.load(part.row(lane));
                        }
                    } else {
                        let padded = pad(sources.part(at, rows.len - at), L::LANES);
                        for lane in 0..L::LANES {
                            square[lane] = l.load(&padded[lane]);
                        }
                    }
                    l.transpose_square(&mut square);
                    for word in 0..L::LANES {
                        out[word][strip] = E::arrange(l, square[word]);
                    }
                }
            }
            *shared = prefetcher;
        },
    );
}

#[cold]
fn pad(rows: LaneBytes<'_>, lanes: usize) -> [[u8; 4 * MAX_LANES]; MAX_LANES] {
    let mut padded = [[0; _]; _];
    for lane in 0..lanes {
        padded[lane][..rows.row(lane).len()].copy_from_slice(rows.row(lane));
    }
    padded
}

/// Converts this many turns of arranged weights to a wider format, in the scratch that it is given.
pub(super) type Widen = for<'a> fn(&[u8], usize, &'a mut [u8]) -> &'a [u8];

/// A [`Widen`] to f32.
pub(super) fn widen<'a, L: Lanes, E: Element, const STRIPS: usize>(
    weights: &[u8],
    turns: usize,
    out: &'a mut [u8],
) -> &'a [u8] {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        || {
            let depths = &mut bytemuck::cast_slice_mut::<u8, [L::V; STRIPS]>(out)[..turns * TURN];
            for (out, word) in
                depths.chunks_exact_mut(4 / E::BYTES).zip(weights.chunks_exact(size_of::<[L::V; STRIPS]>()))
            {
                for nth in 0..4 / E::BYTES {
                    for strip in 0..STRIPS {
                        out[nth][strip] = E::load_arranged(l, &word[strip * size_of::<L::V>()..], nth);
                    }
                }
            }
        },
    );
    out
}

/// Converts a transposed view's weights to f32.
pub(crate) fn transposed<L: Lanes, E: Element, const STRIPS: usize>(rows: TransposedRows<'_>, out: &mut [u8]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let out = bytemuck::cast_slice_mut::<u8, [L::V; STRIPS]>(out);
            rows.for_each::<L, E, STRIPS>(
                l,
                out.len(),
                #[inline(always)]
                |depth, vectors| out[depth] = vectors,
            );
        },
    );
}

/// Expands decoded strip `from` into packed strip `to`, as the values that the plain decoders give:
/// `(d·s)·code − dmin·min`.
pub(crate) fn decoded<L: Lanes, const STRIPS: usize>(
    format: &QuantizedFormat,
    (decoded, from): (&[u8], usize),
    (out, to): (&mut [u8], usize),
) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let DecodedStrip { scales, runs } = DecodedStrip::<L::V, [L::V; STEPS_IN_RUN]>::of(decoded, from);
            let (shape, minus_zero) = (format.shape, l.splat(u32::from(format.zero.wrapping_neg()) * 0x0101_0101));
            let (out, steps) = (bytemuck::cast_slice_mut::<u8, [[L::V; STRIPS]; STEP]>(out), shape.group / STEP);
            assert!(to < STRIPS);
            for (group, (out, codes)) in out.chunks_mut(steps).zip(runs.as_flattened().chunks(steps)).enumerate() {
                let scale = match shape.is_large() {
                    true => l.mul(scales.d[0], l.to_f32(scales.groups[group])),
                    false => scales.d[group],
                };
                // Subtracting +0 changes nothing, not even the sign of a zero.
                let minimum = match (shape.has_minimums(), shape.is_large()) {
                    (false, _) => l.zero(),
                    (true, false) => scales.dmin[group],
                    (true, true) => l.mul(scales.dmin[0], widen16(l, scales.minimums[group / 2])[group % 2]),
                };
                for (out, &codes) in out.iter_mut().zip(codes) {
                    let [even, odd] = l.split_bytes(l.add8(codes, minus_zero));
                    let ([a, c], [b, d]) = (widen16(l, even), widen16(l, odd));
                    for (out, code) in out.iter_mut().zip(&[a, b, c, d]) {
                        out[to] = l.sub(l.mul(scale, *code), minimum);
                    }
                }
            }
        },
    );
}

/// The two i16 of each lane, as f32.
#[inline(always)]
fn widen16<L: Lanes>(l: L, pair: L::V) -> [L::V; 2] {
    [l.to_f32(l.sar(l.shl(pair, 16), 16)), l.to_f32(l.sar(pair, 16))]
}
