//! The operations that an instruction set supplies. Everything outside `isa/` is written once over these.
//!
//! A vector is a row of 32-bit lanes. In a product, each lane belongs to one row of the weights.
//! Code that uses vectors must be
//! `#[inline(always)]` all the way up to [`Token::enter`]: a function that is not loses the target features.

use std::mem::MaybeUninit;

use bytemuck::Pod;

use crate::isa::byte_planes::BytePlanes;
use crate::isa::memory::read;
use crate::isa::rows::{LaneBytes, MAX_LANES, StoredRows};
use crate::isa::token::Token;
use crate::isa::unroll::unroll;

/// Words that a gather may read on each side of an entry, so that a 16-byte load can put it in any lane.
pub(crate) const GATHER_MARGIN: usize = 3;

/// One vector width of one architecture. Integer additions and multiplications wrap.
///
/// # Safety
///
/// `splat` and `and` must do what they say: indices that they have masked reach [`gather`](Self::gather) unchecked.
/// [`permute_entries`](Self::permute_entries) must write as many vectors as it says.
pub(crate) unsafe trait Lanes: Token {
    /// Integers and floats share one type: reading one as the other is free everywhere.
    type V: Pod;
    const LANES: usize = size_of::<Self::V>() / 4;
    /// Vector registers.
    const REGISTERS: usize;
    /// Whether this architecture's byte products read codes as i8. Otherwise they read u8.
    const SIGNED_CODES: bool = false;
    /// Whether [`madd`](Self::madd) rounds once.
    const FUSED: bool = true;
    /// Whether some CPUs with these lanes can [`permute_entries`](Self::permute_entries).
    const PERMUTES_ENTRIES: bool = false;

    fn splat(self, word: u32) -> Self::V;
    fn and(self, a: Self::V, b: Self::V) -> Self::V;
    fn or(self, a: Self::V, b: Self::V) -> Self::V;
    fn xor(self, a: Self::V, b: Self::V) -> Self::V;
    /// Shifts are within each 32-bit lane, by less than 32.
    fn shl(self, a: Self::V, bits: usize) -> Self::V;
    fn shr(self, a: Self::V, bits: usize) -> Self::V;
    fn sar(self, a: Self::V, bits: usize) -> Self::V;
    fn add8(self, a: Self::V, b: Self::V) -> Self::V;
    fn add16(self, a: Self::V, b: Self::V) -> Self::V;
    fn add32(self, a: Self::V, b: Self::V) -> Self::V;
    /// The larger as i32.
    fn max32(self, a: Self::V, b: Self::V) -> Self::V;
    /// The lanes of all four vectors in order, each from 0 to 255, as bytes.
    fn narrow(self, vectors: [Self::V; 4]) -> Self::V;
    /// −1 in each byte where `a > b` as i8, else 0.
    fn greater8(self, a: Self::V, b: Self::V) -> Self::V;
    /// The smaller as u8.
    fn min8(self, a: Self::V, b: Self::V) -> Self::V;
    /// Within each 128 bits, the bytes of `a` and `b` in turn: their first eight, and their last eight.
    fn zip8(self, a: Self::V, b: Self::V) -> [Self::V; 2];
    fn mul16(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul32(self, a: Self::V, b: Self::V) -> Self::V;
    /// In each lane, the i32 sum of the two products of i16.
    fn dot16(self, a: Self::V, b: Self::V) -> Self::V;
    /// The low and the high byte of each 16 bits, sign-extended.
    fn split_bytes(self, a: Self::V) -> [Self::V; 2];

    /// In each 16 bits, the sum of the two products of codes up to 127 and i8. Where it is one instruction, the codes are
    /// any u8.
    #[inline(always)]
    fn dot8(self, codes: Self::V, activations: Self::V) -> Self::V {
        let ([even, odd], [a, b]) = (self.split_bytes(codes), self.split_bytes(activations));
        self.add16(self.mul16(even, a), self.mul16(odd, b))
    }

    /// These 16 bytes in each 128 bits.
    fn table(self, bytes: &[u8; 16]) -> Self::V;
    /// Within each 128 bits, the byte of `table` that each byte of `indices`, all under 16, names.
    fn shuffle(self, table: Self::V, indices: Self::V) -> Self::V;
    /// The first four words of each lane's row: word `j` of a row becomes its lane of vector `j`.
    fn transpose(self, rows: LaneBytes<'_>) -> [Self::V; 4];
    /// Transposes the first `LANES` vectors: lane `j` of vector `i` becomes lane `i` of vector `j`.
    #[inline(always)]
    fn transpose_square(self, vectors: &mut [Self::V; MAX_LANES]) {
        let (source, len) = (*vectors, size_of::<Self::V>());
        let rows =
            StoredRows { bytes: bytemuck::bytes_of(&source), stride: len, count: Self::LANES, len }.strip(Self::LANES);
        for four in 0..Self::LANES / 4 {
            vectors.as_chunks_mut().0[four] = self.transpose(rows.part(16 * four, 16));
        }
    }

    /// In lane `i`, the sum of the f32 lanes of vector `i`: the second half is added to the first, until one is left.
    #[inline(always)]
    fn sum_each(self, vectors: &mut [Self::V; MAX_LANES]) -> Self::V {
        self.transpose_square(vectors);
        unroll!(step < 4, {
            let half = 8 >> step;
            for lane in 0..if half < Self::LANES { half } else { 0 } {
                vectors[lane] = self.add(vectors[lane], vectors[lane + half]);
            }
        });
        vectors[0]
    }

    /// The lanes of `a` and `b` in turn.
    #[cfg(any(test, target_arch = "aarch64"))]
    #[inline(always)]
    fn zip(self, a: Self::V, b: Self::V) -> [Self::V; 2] {
        let (source, mut zipped) = ([a, b], [a, b]);
        let lanes = bytemuck::cast_slice::<Self::V, u32>(&source);
        for (index, lane) in bytemuck::cast_slice_mut::<Self::V, u32>(&mut zipped).iter_mut().enumerate() {
            *lane = lanes[index % 2 * Self::LANES + index / 2];
        }
        zipped
    }

    /// The first `LANES` u16 of `bytes`, one in each lane.
    fn load_u16(self, bytes: &[u8]) -> Self::V;
    /// The first `LANES` of `bytes`, sign-extended.
    fn load_i8(self, bytes: &[u8]) -> Self::V;

    fn to_f32(self, a: Self::V) -> Self::V;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    fn div(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a · b + c`, fused if the instruction set has that.
    fn madd(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    /// `if b > a { b } else { a }`, so a NaN in `b` is passed over.
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    /// `if a < limit { +0 } else { value }`.
    fn zero_below(self, a: Self::V, limit: Self::V, value: Self::V) -> Self::V;

    /// `sum + w · x[index]`, as [`madd`](Self::madd). Some instruction sets take `x` from a vector's lane for free.
    #[inline(always)]
    fn mul_add(self, sum: Self::V, w: Self::V, x: &[f32; 4], index: usize) -> Self::V {
        self.madd(w, self.splat_f32(x[index]), sum)
    }

    /// Hides a value from the optimiser, at no cost. Left alone, it turns a chain of integer additions into a tree,
    /// which needs more registers than a microkernel leaves free.
    #[inline(always)]
    fn pin(self, a: Self::V) -> Self::V {
        a
    }

    /// The f16 in the low and in the high half of each lane, as f32.
    #[inline(always)]
    fn f16_pair(self, a: Self::V) -> [Self::V; 2] {
        [widen_f16(self, self.shl(a, 16)), widen_f16(self, a)]
    }

    /// The first `LANES` f16 of `bytes`, as f32.
    #[inline(always)]
    fn load_f16(self, bytes: &[u8]) -> Self::V {
        self.f16_pair(self.load_u16(bytes))[0]
    }

    /// The f16 that `bytes` starts with, as f32 in every lane. There must be eight bytes.
    #[inline(always)]
    fn splat_f16(self, bytes: &[u8]) -> Self::V {
        self.f16_pair(self.splat(read(bytes)))[0]
    }

    /// In each lane, the word of `entries` that the index in one `half` of the lane names.
    ///
    /// # Safety
    ///
    /// Each of those words must be readable, and so must [`GATHER_MARGIN`] words on each side of it.
    #[inline(always)]
    unsafe fn gather(self, entries: *const u32, indices: &Self::V, half: usize) -> Self::V {
        let mut words = *indices;
        let pairs = bytemuck::cast_slice::<Self::V, [u16; 2]>(std::slice::from_ref(indices));
        for (lane, pair) in
            bytemuck::cast_slice_mut::<Self::V, u32>(std::slice::from_mut(&mut words)).iter_mut().zip(pairs)
        {
            // SAFETY: the caller promises this word.
            *lane = unsafe { *entries.add(pair[half].into()) };
        }
        words
    }

    /// Writes the words of level numbers that a block's `pairs` of indices name, if this CPU has a faster way than
    /// gathers. It returns how many it wrote.
    #[inline(always)]
    fn permute_entries(self, _book: &BytePlanes, _pairs: &[Self::V], _out: &mut [MaybeUninit<Self::V>]) -> usize {
        0
    }

    /// Four words of each lane's row, from byte `at` on.
    #[inline(always)]
    fn four_words(self, rows: LaneBytes<'_>, at: usize) -> [Self::V; 4] {
        self.transpose(rows.part(at, 16))
    }

    #[inline(always)]
    fn zero(self) -> Self::V {
        self.splat(0)
    }

    #[inline(always)]
    fn splat_f32(self, value: f32) -> Self::V {
        self.splat(value.to_bits())
    }

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> Self::V {
        read(bytes)
    }

    #[inline(always)]
    fn mask(self, a: Self::V, mask: u32) -> Self::V {
        self.and(a, self.splat(mask))
    }

    /// `(a >> shift) & mask`.
    #[inline(always)]
    fn field(self, a: Self::V, shift: usize, mask: u32) -> Self::V {
        self.mask(self.shr(a, shift), mask)
    }

    #[inline(always)]
    fn lookup(self, table: &[u8; 16], indices: Self::V) -> Self::V {
        self.shuffle(self.table(table), indices)
    }

    /// Rearranges the four bytes of each lane: byte `j` comes from byte `from[j]`.
    #[inline(always)]
    fn pick_bytes(self, a: Self::V, from: [u8; 4]) -> Self::V {
        let lanes = self.table(&[0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12]);
        self.shuffle(a, self.add8(lanes, self.splat(u32::from_le_bytes(from))))
    }
}

/// Converts the f16 in the high half of each lane, for instruction sets that cannot. No step meets a denormal f32.
#[inline(always)]
fn widen_f16<L: Lanes>(l: L, a: L::V) -> L::V {
    let bits = l.field(a, 3, 0x0fff_e000);
    // The exponent field sits in bits 23 to 27. These masks say whether it is all ones, and whether it is not zero.
    let special = l.sar(l.shl(l.add32(bits, l.splat(1 << 23)), 3), 31);
    let normal = l.sar(l.shl(l.add32(bits, l.splat(31 << 23)), 3), 31);
    let subnormal = l.xor(normal, l.splat(u32::MAX));
    // A subnormal is read with the least normal exponent, and the implied one is then taken away.
    let bias = l.add32(l.splat(112 << 23), l.or(l.mask(special, 112 << 23), l.mask(subnormal, 1 << 23)));
    let magnitude = l.sub(l.add32(bits, bias), l.mask(subnormal, 113 << 23));
    l.or(magnitude, l.mask(a, 1 << 31))
}
