//! Bringing rows into lines of f32: queries one at a time, and keys or values a *sheet* of 32 positions at a time.
//!
//! A sheet is a row of *columns*, each with 16 elements of every position. So a microkernel finds any element at a
//! constant offset, whether it runs along the positions or along the elements.

use std::marker::PhantomData;

use kernel_api::{Format, KvCache};
use kernel_formats::tables::IQ4_VALUES;

use crate::decode::shape::RUN;
use crate::isa::lanes::Lanes;
use crate::isa::memory::read;
use crate::isa::places::PlacedRows;
use crate::isa::rows::MAX_LANES;
use crate::weights::element::{Bf16, Element, F16, F32};

/// Positions in a sheet.
pub(super) const SHEET: usize = 32;
/// Elements in a line.
pub(super) const LINE: usize = MAX_LANES;

/// One cache line of one row.
pub(super) type Line = [f32; LINE];
/// A line for each position, and one more, which keeps the columns out of each other's cache sets.
pub(super) type SheetColumn = [Line; SHEET + 1];

/// The columns that rows of this length decode to. The last run is filled up with zeros.
pub(super) const fn columns(length: usize) -> usize {
    length.div_ceil(RUN) * (RUN / LINE)
}

/// Decodes rows into a sheet, from one of its positions on.
pub(super) type DecodeRows = fn(PlacedRows<'_>, &mut [SheetColumn], usize);

/// Each format's routine.
pub(super) const fn decoders<L: Lanes>() -> [(Format, DecodeRows); KvCache::FORMATS.len()] {
    [
        (Format::F16, decode::<L, Dense<F16>>),
        (Format::Q8_0, decode::<L, Q8_0>),
        (Format::F32, decode::<L, Dense<F32>>),
        (Format::BF16, decode::<L, Dense<Bf16>>),
        (Format::Q4_0, decode::<L, Nibbles<4, false, false>>),
        (Format::Q4_1, decode::<L, Nibbles<4, true, false>>),
        (Format::Q5_0, decode::<L, Nibbles<5, false, false>>),
        (Format::Q5_1, decode::<L, Nibbles<5, true, false>>),
        (Format::IQ4_NL, decode::<L, Nibbles<4, false, true>>),
    ]
}

/// A format, read with neighbouring elements of one row in the lanes. The decoders of weights put a row in each lane,
/// which the mixing of values cannot use.
trait RunDecoder {
    /// The bytes of 32 elements.
    const BYTES: usize;

    /// Elements `at` onwards of the run's first 16, and of its last 16.
    fn vectors<L: Lanes>(l: L, run: &[u8], at: usize) -> [L::V; 2];
}

struct Dense<E>(PhantomData<E>);

impl<E: Element> RunDecoder for Dense<E> {
    const BYTES: usize = RUN * E::BYTES;

    #[inline(always)]
    fn vectors<L: Lanes>(l: L, run: &[u8], at: usize) -> [L::V; 2] {
        [E::load(l, &run[at * E::BYTES..]), E::load(l, &run[(LINE + at) * E::BYTES..])]
    }
}

struct Q8_0;

impl RunDecoder for Q8_0 {
    const BYTES: usize = Format::Q8_0.block_bytes();

    #[inline(always)]
    fn vectors<L: Lanes>(l: L, run: &[u8], at: usize) -> [L::V; 2] {
        let d = l.splat_f16(run);
        [l.mul(d, l.to_f32(l.load_i8(&run[2 + at..]))), l.mul(d, l.to_f32(l.load_i8(&run[2 + LINE + at..])))]
    }
}

/// `d`, an offset if `OFFSET`, a word of fifth bits if there are 5 `BITS`, and 16 bytes of two nibbles. Those index
/// IQ4's values if `TABLE`.
struct Nibbles<const BITS: usize, const OFFSET: bool, const TABLE: bool>;

/// For each lane, the factor that brings the bit of its number to the top.
const TO_TOP: [u32; MAX_LANES] = {
    let (mut factors, mut lane) = ([0; _], 0);
    while lane < MAX_LANES {
        (factors[lane], lane) = (1 << (31 - lane), lane + 1);
    }
    factors
};

impl<const BITS: usize, const OFFSET: bool, const TABLE: bool> RunDecoder for Nibbles<BITS, OFFSET, TABLE> {
    const BYTES: usize = 2 + 2 * OFFSET as usize + RUN * BITS / 8;

    #[inline(always)]
    fn vectors<L: Lanes>(l: L, run: &[u8], at: usize) -> [L::V; 2] {
        let (d, bytes) = (l.splat_f16(run), l.load_i8(&run[Self::BYTES - LINE + at..]));
        let mut halves = [l.mask(bytes, 15), l.field(bytes, 4, 15)];
        for (half, codes) in halves.iter_mut().enumerate() {
            if const { BITS == 5 } {
                let fifth_bits = l.splat(read::<u32>(&run[Self::BYTES - LINE - 4..]) >> (half * LINE + at));
                *codes = l.or(*codes, l.field(l.mul32(fifth_bits, l.load(bytemuck::bytes_of(&TO_TOP))), 27, 16));
            }
            *codes = if const { TABLE } {
                l.mul(d, l.to_f32(l.sar(l.lookup(bytemuck::cast_ref(&IQ4_VALUES), l.shl(*codes, 24)), 24)))
            } else if const { OFFSET } {
                l.add(l.mul(d, l.to_f32(*codes)), l.splat_f16(&run[2..]))
            } else {
                l.mul(d, l.to_f32(l.add32(*codes, l.splat(!0 << (BITS - 1)))))
            };
        }
        halves
    }
}

fn decode<L: Lanes, D: RunDecoder>(rows: PlacedRows<'_>, sheet: &mut [SheetColumn], first: usize) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            for (run, [low, high]) in sheet.as_chunks_mut().0.iter_mut().enumerate() {
                let (at, lines) = (run * D::BYTES, low[first..].iter_mut().zip(&mut high[first..]));
                if const { !D::BYTES.is_multiple_of(RUN) } || at + D::BYTES <= rows.len {
                    for (run, lines) in rows.column(at, D::BYTES).zip(lines) {
                        decode_run::<L, D>(l, run, lines);
                    }
                    continue;
                }
                let mut padded = [0; RUN * size_of::<f32>()];
                for (rest, lines) in rows.column(at, rows.len - at).zip(lines) {
                    padded[..rest.len()].copy_from_slice(rest);
                    decode_run::<L, D>(l, &padded, lines);
                }
            }
        },
    );
}

#[inline(always)]
fn decode_run<L: Lanes, D: RunDecoder>(l: L, run: &[u8], (low, high): (&mut Line, &mut Line)) {
    for vector in 0..LINE / L::LANES {
        let [first, last] = D::vectors(l, run, vector * L::LANES);
        put::<L>(low, vector, first);
        put::<L>(high, vector, last);
    }
}

/// Writes a query times `scale`, and zeros after it.
pub(super) fn scale<L: Lanes>(query: &[f32], scale: f32, out: &mut [Line]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let ((out, padding), whole) = (out.as_flattened_mut().split_at_mut(query.len()), query.len() / L::LANES);
            for vector in 0..whole {
                put::<L>(out, vector, l.mul(get::<L>(query, vector), l.splat_f32(scale)));
            }
            for element in whole * L::LANES..query.len() {
                out[element] = query[element] * scale;
            }
            padding.fill(0.0);
        },
    );
}

/// One vector of some floats.
#[inline(always)]
pub(super) fn get<L: Lanes>(floats: &[f32], vector: usize) -> L::V {
    read(bytemuck::must_cast_slice(&floats[vector * L::LANES..]))
}

#[inline(always)]
pub(super) fn put<L: Lanes>(floats: &mut [f32], vector: usize, value: L::V) {
    crate::isa::memory::write(bytemuck::must_cast_slice_mut(&mut floats[vector * L::LANES..]), value);
}
