//! Each quantised format, written once as a function from a block's parts to its bytes, which start as zeros.
//!
//! These are the inverses of the unpackers in `unpack/`, whose files have the same names and give the layouts.

pub(crate) mod grid;
pub(crate) mod k_quants;
pub(crate) mod linear;
pub(crate) mod lookup;
pub(crate) mod ternary;

use crate::float16::narrow;

#[inline(always)]
fn f16_bits(value: f32) -> u16 {
    narrow(value).to_bits()
}

#[inline(always)]
fn put_f16(value: f32, out: &mut [u8]) {
    out[..2].copy_from_slice(&f16_bits(value).to_le_bytes());
}

/// Writes the low `BITS` bits of `field(integer)` in planes.
///
/// Each run of `WIDTH` bytes holds `8 / BITS` planes of `WIDTH` values: the first in the lowest bits of every byte, the
/// next in the bits above those, and so on. With a `WIDTH` of 1, that is one run of fields from the lowest bit up.
#[inline(always)]
fn planes<const BITS: usize, const WIDTH: usize>(integers: &[i8], out: &mut [u8], field: impl Fn(i8) -> i8) {
    let runs = integers.as_chunks::<WIDTH>().0.chunks_exact(8 / BITS);
    for (run, planes) in out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(runs) {
        for (plane, integers) in planes.iter().enumerate() {
            for (byte, &integer) in run.iter_mut().zip(integers) {
                *byte |= (field(integer).cast_unsigned() & (u8::MAX >> (8 - BITS))) << (plane * BITS);
            }
        }
    }
}
