//! The dense formats, and the ways to read their weights as f32 vectors with one row in each lane.
//! A *depth* is an index along `k`.

use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use kernel_api::Format;

use crate::isa::lanes::Lanes;
use crate::isa::rows::MAX_LANES;

pub(crate) trait Element: 'static {
    const FORMAT: Format;
    const BYTES: usize = Self::FORMAT.block_bytes();

    /// The first `LANES` values of `bytes`.
    fn load<L: Lanes>(l: L, bytes: &[u8]) -> L::V;

    /// Turns a word of each row, which holds one, two or four depths, into the vector that is cheapest to multiply by.
    fn arrange<L: Lanes>(l: L, words: L::V) -> L::V;

    /// The `nth` depth of the arranged vector that `bytes` starts with.
    fn load_arranged<L: Lanes>(l: L, bytes: &[u8], nth: usize) -> L::V;

    /// Where a lane's `nth` depth lies in an arranged vector, in bytes.
    fn arranged_at(lanes: usize, lane: usize, nth: usize) -> usize;
}

pub(crate) struct F32;
pub(crate) struct F16;
pub(crate) struct Bf16;
pub(crate) struct F8;

impl Element for F32 {
    const FORMAT: Format = Format::F32;

    #[inline(always)]
    fn load<L: Lanes>(l: L, bytes: &[u8]) -> L::V {
        l.load(bytes)
    }

    #[inline(always)]
    fn arrange<L: Lanes>(_: L, words: L::V) -> L::V {
        words
    }

    #[inline(always)]
    fn load_arranged<L: Lanes>(l: L, bytes: &[u8], _: usize) -> L::V {
        l.load(bytes)
    }

    #[inline(always)]
    fn arranged_at(_: usize, lane: usize, _: usize) -> usize {
        4 * lane
    }
}

impl Element for F16 {
    const FORMAT: Format = Format::F16;

    #[inline(always)]
    fn load<L: Lanes>(l: L, bytes: &[u8]) -> L::V {
        l.load_f16(bytes)
    }

    /// Every first depth, and then every second.
    #[inline(always)]
    fn arrange<L: Lanes>(l: L, words: L::V) -> L::V {
        // The compiler merges these shuffles with the caller's, which turns out well on the widest lanes only.
        let apart = if const { L::LANES == MAX_LANES } { words } else { l.pin(words) };
        let sorted = [l.shuffle(apart, l.table(&[0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]))];
        let (fours, mut out) = (cast_slice::<_, u64>(&sorted), sorted);
        for (index, out) in cast_slice_mut::<_, u64>(&mut out).iter_mut().enumerate() {
            *out = fours[index % (L::LANES / 4) * 2 + index / (L::LANES / 4)];
        }
        out[0]
    }

    #[inline(always)]
    fn load_arranged<L: Lanes>(l: L, bytes: &[u8], nth: usize) -> L::V {
        l.load_f16(&bytes[nth * L::LANES * Self::BYTES..])
    }

    #[inline(always)]
    fn arranged_at(lanes: usize, lane: usize, nth: usize) -> usize {
        2 * (nth * lanes + lane)
    }
}

impl Element for Bf16 {
    const FORMAT: Format = Format::BF16;

    #[inline(always)]
    fn load<L: Lanes>(l: L, bytes: &[u8]) -> L::V {
        l.shl(l.load_u16(bytes), 16)
    }

    /// The first depth goes to the high half, which a [`PairDot`](crate::isa::pair_dot::PairDot) takes first.
    #[inline(always)]
    fn arrange<L: Lanes>(l: L, words: L::V) -> L::V {
        l.or(l.shl(words, 16), l.shr(words, 16))
    }

    #[inline(always)]
    fn load_arranged<L: Lanes>(l: L, bytes: &[u8], nth: usize) -> L::V {
        if nth == 0 { l.mask(l.load(bytes), 0xffff_0000) } else { l.shl(l.load(bytes), 16) }
    }

    #[inline(always)]
    fn arranged_at(_: usize, lane: usize, nth: usize) -> usize {
        4 * lane + 2 - 2 * nth
    }
}

impl F8 {
    /// What turns a code's magnitude, plus one and modulo 128, into an f16's exponent and top three bits of fraction.
    /// The NaN comes first, then zero and the subnormals, and the last entry serves all larger values too.
    const TO_F16: [u8; 16] = {
        const BIAS_DIFFERENCE: u8 = (15 - 7) << 3;
        let (mut addends, mut subnormal) = ([BIAS_DIFFERENCE - 1; 16], 1u8);
        (addends[0], addends[1]) = (0b1111_1100, 0u8.wrapping_sub(1));
        while subnormal < 8 {
            let power = subnormal.ilog2() as u8;
            addends[subnormal as usize + 1] = ((15 - 9 + power) << 3 | subnormal << (3 - power) & 7) - (subnormal + 1);
            subnormal += 1;
        }
        addends
    };

    /// For each code, bits 7 to 14 of the f16 with its value.
    #[inline(always)]
    fn f16_magnitudes<L: Lanes>(l: L, codes: L::V) -> L::V {
        let next = l.mask(l.add8(codes, l.splat(0x0101_0101)), 0x7f7f_7f7f);
        l.add8(next, l.lookup(&Self::TO_F16, l.min8(next, l.splat(0x0f0f_0f0f))))
    }

    /// Turns an arranged vector into two of [`F16`], with the same values: its first two depths, and its last two.
    #[inline(always)]
    pub(crate) fn to_f16<L: Lanes>(l: L, codes: L::V) -> [L::V; 2] {
        let [first, last] = l.zip8(Self::f16_magnitudes(l, codes), l.greater8(l.zero(), codes));
        // This shifts each 16 bits by 7, which leaves one bit of the sign's byte.
        [l.mul16(first, l.splat(0x0080_0080)), l.mul16(last, l.splat(0x0080_0080))]
    }
}

impl Element for F8 {
    const FORMAT: Format = Format::F8_E4M3;

    #[inline(always)]
    fn load<L: Lanes>(l: L, bytes: &[u8]) -> L::V {
        let codes = l.load_i8(bytes);
        l.f16_pair(l.or(l.shl(l.mask(Self::f16_magnitudes(l, codes), 0xff), 7), l.mask(codes, 0x8000)))[0]
    }

    /// The order from which [`to_f16`](Self::to_f16) needs no shuffle across 128 bits.
    #[inline(always)]
    fn arrange<L: Lanes>(l: L, words: L::V) -> L::V {
        // Each word then has one depth of four rows.
        let sorted = [l.shuffle(words, l.table(&[0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]))];
        let (fours, mut out) = (cast_slice::<_, u32>(&sorted), sorted);
        for index in 0..L::LANES {
            cast_slice_mut::<_, u32>(&mut out)[Self::arranged_at(L::LANES, index / 4 * 4, index % 4) / 4] =
                fours[index];
        }
        out[0]
    }

    #[inline(always)]
    fn load_arranged<L: Lanes>(l: L, bytes: &[u8], nth: usize) -> L::V {
        F16::load_arranged(l, bytes_of(&Self::to_f16(l, l.load(bytes))[nth / 2]), nth % 2)
    }

    /// Each 16 bytes have eight values of the first vector of F16, and then eight of the second.
    #[inline(always)]
    fn arranged_at(lanes: usize, lane: usize, nth: usize) -> usize {
        let among_halves = F16::arranged_at(lanes, lane, nth % 2) / F16::BYTES;
        among_halves / 8 * 16 + nth / 2 * 8 + among_halves % 8
    }
}

/// Weights in which the values of neighbouring rows at one depth lie side by side.
#[derive(Clone, Copy)]
pub(crate) struct TransposedRows<'a> {
    /// From the first value to the end of the matrix.
    pub(crate) bytes: &'a [u8],
    /// Between depths.
    pub(crate) stride: usize,
}

impl TransposedRows<'_> {
    /// Hands `visit` the first `N` vectors of each depth. Lanes past the last row hold other weights or zeros, and
    /// their sums are dropped.
    #[inline(always)]
    pub(crate) fn for_each<L: Lanes, E: Element, const N: usize>(
        self,
        l: L,
        depths: usize,
        mut visit: impl FnMut(usize, [L::V; N]),
    ) {
        let (len, mut depth) = (N * L::LANES * E::BYTES, 0);
        while depth < depths {
            // Near the end of the matrix, a depth is read from a padded copy. That stays outside the inner loop.
            let (padding, rest) = (&mut [[0; 4 * MAX_LANES]; N], &self.bytes[depth * self.stride..]);
            let mut rest = if rest.len() < len { pad(rest, &mut padding.as_flattened_mut()[..len]) } else { rest };
            while depth < depths && rest.len() >= len {
                let mut vectors = [l.zero(); N];
                for (index, out) in vectors.iter_mut().enumerate() {
                    *out = E::load(l, &rest[index * L::LANES * E::BYTES..len]);
                }
                visit(depth, vectors);
                depth += 1;
                let Some(next) = rest.get(self.stride..) else { break };
                rest = next;
            }
        }
    }
}

#[cold]
fn pad<'a>(rest: &[u8], padding: &'a mut [u8]) -> &'a [u8] {
    padding[..rest.len()].copy_from_slice(rest);
    padding
}
