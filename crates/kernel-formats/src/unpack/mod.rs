//! Each quantised format, written once as a function from a block's bytes to its integer form.
//!
//! A layout lists a block's fields in order, with their sizes in bytes. Integers are little-endian, and `d`, `dmin` and
//! `m` are f16 unless the layout says otherwise.

pub(crate) mod grid;
pub(crate) mod k_quants;
pub(crate) mod linear;
pub(crate) mod lookup;
pub(crate) mod ternary;

use half::f16;

fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn f16_at(bytes: &[u8], at: usize) -> f32 {
    crate::float16::widen(f16::from_bits(u16_at(bytes, at)))
}

/// Field `index` of `bytes`, read as one run of `BITS`-bit fields from the lowest bit up.
#[inline(always)]
fn field<const BITS: usize>(bytes: &[u8], index: usize) -> u8 {
    bytes[index * BITS / 8] >> (index * BITS % 8) & ((1 << BITS) - 1)
}

/// Reads `bytes` in planes, and merges each `BITS`-bit field into its code with `merge(code, field)`.
///
/// Each run of `WIDTH` bytes holds `8 / BITS` planes of `WIDTH` values: the first in the lowest bits of every byte, the
/// next in the bits above those, and so on.
#[inline(always)]
fn planes<const BITS: usize, const WIDTH: usize>(bytes: &[u8], codes: &mut [i8], merge: impl Fn(i8, i8) -> i8) {
    let runs = codes.as_chunks_mut::<WIDTH>().0.chunks_exact_mut(8 / BITS);
    for (run, planes) in bytes.as_chunks::<WIDTH>().0.iter().zip(runs) {
        for (plane, codes) in planes.iter_mut().enumerate() {
            for (code, byte) in codes.iter_mut().zip(run) {
                *code = merge(*code, (byte >> (plane * BITS) & ((1 << BITS) - 1)).cast_signed());
            }
        }
    }
}
