//! The dense formats, and the two ways to read their weights as f32 vectors with one row in each lane.
//! A *depth* is an index along `k`.

use crate::isa::lanes::Lanes;
use crate::isa::rows::{LaneBytes, MAX_LANES};

pub(crate) trait Element: 'static {
    const BYTES: usize;

    /// The first `LANES` values of `bytes`.
    fn load<L: Lanes>(l: L, bytes: &[u8]) -> L::V;

    /// The values in each lane's word, in order. F32 has only the first.
    fn unpack<L: Lanes>(l: L, word: L::V) -> [L::V; 2];
}

pub(crate) struct F32;
pub(crate) struct F16;
pub(crate) struct Bf16;

impl Element for F32 {
    const BYTES: usize = 4;

    #[inline(always)]
    fn load<L: Lanes>(l: L, bytes: &[u8]) -> L::V {
        l.load(bytes)
    }

    #[inline(always)]
    fn unpack<L: Lanes>(_: L, word: L::V) -> [L::V; 2] {
        [word; 2]
    }
}

impl Element for F16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn load<L: Lanes>(l: L, bytes: &[u8]) -> L::V {
        l.load_f16(bytes)
    }

    #[inline(always)]
    fn unpack<L: Lanes>(l: L, word: L::V) -> [L::V; 2] {
        l.f16_pair(word)
    }
}

impl Element for Bf16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn load<L: Lanes>(l: L, bytes: &[u8]) -> L::V {
        l.shl(l.load_u16(bytes), 16)
    }

    #[inline(always)]
    fn unpack<L: Lanes>(l: L, word: L::V) -> [L::V; 2] {
        [l.shl(word, 16), l.mask(word, 0xffff_0000)]
    }
}

/// Transposes 16 bytes of each row, from byte `at` on: eight depths, or four for F32.
#[inline(always)]
pub(crate) fn along_rows<L: Lanes, E: Element>(l: L, rows: LaneBytes<'_>, at: usize) -> [[L::V; 4]; 2] {
    let words = l.four_words(rows, at);
    if const { E::BYTES == 4 } {
        return [words; 2];
    }
    let [[a, b], [c, d]] = [E::unpack(l, words[0]), E::unpack(l, words[1])];
    let [[e, f], [g, h]] = [E::unpack(l, words[2]), E::unpack(l, words[3])];
    [[a, b, c, d], [e, f, g, h]]
}

/// One depth, a value at a time, for the end of a row.
#[inline(always)]
pub(crate) fn one_depth<L: Lanes, E: Element>(l: L, rows: LaneBytes<'_>, depth: usize) -> L::V {
    let mut values = [0; 4 * MAX_LANES];
    for lane in 0..L::LANES {
        values[lane * E::BYTES..][..E::BYTES].copy_from_slice(&rows.row(lane)[depth * E::BYTES..][..E::BYTES]);
    }
    E::load(l, &values)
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
