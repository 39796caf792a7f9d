//! Packing one chunk of one panel as f32: a pair of vectors for each step of `k`. This absorbs strides, transposes
//! and formats, so the tile knows none of them.

use super::element::{Columns, Element, along_rows, one_step};
use crate::int8::activations::Layout;
use crate::int8::panel;
use crate::lanes::Lanes;
use crate::rows::Rows;

pub(crate) fn rows<L: Lanes, E: Element>(rows: Rows<'_>, out: &mut [u8]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let out = &mut bytemuck::cast_slice_mut::<u8, [L::V; 2]>(out)[..rows.len / E::BYTES];
            for half in 0..2 {
                let sources = rows.half::<L>(half);
                for (index, out) in out.chunks_exact_mut(16 / E::BYTES).enumerate() {
                    let steps = along_rows::<L, E>(l, &sources, 16 * index);
                    for step in 0..16 / E::BYTES {
                        out[step][half] = steps[step / 4][step % 4];
                    }
                }
                for step in rows.len / 16 * 16 / E::BYTES..out.len() {
                    out[step][half] = one_step::<L, E>(l, &sources, step);
                }
            }
        },
    );
}

pub(crate) fn columns<L: Lanes, E: Element>(columns: Columns<'_>, out: &mut [u8]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let out = bytemuck::cast_slice_mut::<u8, [L::V; 2]>(out);
            columns.for_each::<L, E, 2>(
                l,
                out.len(),
                #[inline(always)]
                |step, vectors| out[step] = vectors,
            );
        },
    );
}

/// Expands a decoded int8 panel to the values that the plain decoders give: `(d·s)·code − dmin·min`.
pub(crate) fn decoded<L: Lanes>(decoded: &[u8], Layout { method, zero }: Layout, out: &mut [u8]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (decoded, minus_zero) =
                (panel::panel::<L::V>(decoded), l.splat(u32::from(zero.wrapping_neg()) * 0x0101_0101));
            let groups = bytemuck::cast_slice_mut::<u8, [[L::V; 2]; 4]>(out).chunks_exact_mut(method.group);
            for (group, out) in groups.enumerate() {
                for half in 0..2 {
                    let mut scale = decoded[panel::D + if method.large { 0 } else { group }][half];
                    if method.large {
                        scale = l.mul(scale, widen16(l, decoded[panel::SCALES + group][half])[0]);
                    }
                    // Subtracting +0 changes nothing, not even the sign of a zero.
                    let minimum = match (method.minimums, method.large) {
                        (false, _) => l.zero(),
                        (true, false) => decoded[panel::DMIN + group][half],
                        (true, true) => {
                            let pair = widen16(l, decoded[panel::MINIMUMS + group / 2][half]);
                            l.mul(decoded[panel::DMIN][half], pair[group % 2])
                        }
                    };
                    for (offset, out) in out.iter_mut().enumerate() {
                        let step = group * method.group + offset;
                        let [even, odd] = l.split_bytes(l.add8(decoded[step][half], minus_zero));
                        let ([a, c], [b, d]) = (widen16(l, even), widen16(l, odd));
                        for (out, code) in out.iter_mut().zip(&[a, b, c, d]) {
                            out[half] = l.sub(l.mul(scale, *code), minimum);
                        }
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
