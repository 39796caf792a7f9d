//! Packing one chunk of one panel as f32: a vector for each strip, at each depth. This absorbs strides, transposes and
//! formats, so the tile knows none of them.

use crate::decode::shape::{STEP, STEPS_IN_RUN};
use crate::isa::lanes::Lanes;
use crate::isa::rows::StoredRows;
use crate::weights::decoded::DecodedStrip;
use crate::weights::element::{Element, TransposedRows, along_rows, one_depth};
use crate::weights::quantized::QuantizedFormat;

pub(crate) fn stored<L: Lanes, E: Element, const STRIPS: usize>(rows: StoredRows<'_>, out: &mut [u8]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let out = &mut bytemuck::cast_slice_mut::<u8, [L::V; STRIPS]>(out)[..rows.len / E::BYTES];
            for strip in 0..STRIPS {
                let sources = rows.skip(strip * L::LANES).strip(L::LANES);
                let sources = sources.part(0, rows.len);
                for (index, out) in out.chunks_exact_mut(16 / E::BYTES).enumerate() {
                    let depths = along_rows::<L, E>(l, sources, 16 * index);
                    for depth in 0..16 / E::BYTES {
                        out[depth][strip] = depths[depth / 4][depth % 4];
                    }
                }
                for depth in rows.len / 16 * 16 / E::BYTES..out.len() {
                    out[depth][strip] = one_depth::<L, E>(l, sources, depth);
                }
            }
        },
    );
}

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
