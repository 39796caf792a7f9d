//! The operations that an instruction set supplies. Everything outside `isa/` is written once over these.
//!
//! A vector is a row of 32-bit lanes, and each lane belongs to one row of the weights. Code that uses vectors must be
//! `#[inline(always)]` all the way up to [`Token::enter`]: a function that is not loses the target features.

use bytemuck::Pod;

use crate::book::{self, Book, Indices};
use crate::rows::Half;

/// The most lanes that any instruction set has.
pub(crate) const MAX_LANES: usize = 16;

/// Writes out `$body` for each `$index` below `$count`, a constant of at most 8. The compiler's own unrolling gives
/// up on long bodies, and an array that is indexed by a variable then leaves the registers.
macro_rules! unroll {
    ($index:ident < $count:expr, $body:expr) => {
        const { assert!($count <= 8) };
        unroll!($index < $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident < $count:expr, $body:expr, $($value:literal)*) => {{$(
        #[allow(clippy::absurd_extreme_comparisons, reason = "the count is any constant")]
        if const { $value < $count } {
            // The remainder keeps the copies that never run from being linted as out of bounds.
            let $index: usize = const { $value % $count };
            $body;
        }
    )*}};
}
pub(crate) use unroll;

/// Proof that this CPU has some instructions.
pub(crate) trait Token: Copy + 'static {
    fn detect() -> Option<Self>;

    /// Runs `work`, which must be an `#[inline(always)]` closure, with the instructions enabled.
    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    /// For routines, which are handed out only after detection.
    #[inline(always)]
    fn detected() -> Self {
        Self::detect().expect("a tier's routines run only on a CPU that has the tier")
    }
}

/// One vector width of one architecture. Integer additions and multiplications wrap.
pub(crate) trait Lanes: Token {
    /// Integers and floats share one type: reading one as the other is free everywhere.
    type V: Pod;
    const LANES: usize = size_of::<Self::V>() / 4;
    /// Activation rows in the dense register tile.
    const DENSE_ROWS: usize;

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
    fn mul16(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul32(self, a: Self::V, b: Self::V) -> Self::V;
    /// In each lane, the i32 sum of the two products of i16.
    fn dot16(self, a: Self::V, b: Self::V) -> Self::V;
    /// The low and the high byte of each 16 bits, sign-extended.
    fn split_bytes(self, a: Self::V) -> [Self::V; 2];

    /// These 16 bytes in each 128 bits.
    fn table(self, bytes: &[u8; 16]) -> Self::V;
    /// Within each 128 bits, the byte of `table` that each byte of `indices`, all under 16, names.
    fn shuffle(self, table: Self::V, indices: Self::V) -> Self::V;
    /// Four words of each lane's row: word `j` of a row becomes its lane of vector `j`.
    fn transpose(self, rows: &Half<'_>) -> [Self::V; 4];
    /// The first `LANES` u16 of `bytes`, one in each lane.
    fn load_u16(self, bytes: &[u8]) -> Self::V;

    fn to_f32(self, a: Self::V) -> Self::V;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    /// `sum + w · x[index]`, fused if the instruction set has that. Some take `x` from a vector's lane for free.
    fn mul_add(self, sum: Self::V, w: Self::V, x: &[f32; 4], index: usize) -> Self::V;

    /// Hides a value from the optimiser, at no cost. Left alone, it turns a chain of integer additions into a tree,
    /// which needs more registers than a tile leaves free.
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

    /// In each lane, the entry that the `nth` of `indices` names.
    #[inline(always)]
    fn gather(self, book: &Book, indices: &Indices<Self>, nth: usize) -> Self::V {
        let mut entries = *indices.get(nth);
        for lane in bytemuck::cast_slice_mut::<Self::V, u32>(std::slice::from_mut(&mut entries)) {
            *lane = book.words()[book::MARGIN + *lane as usize % book::LEN];
        }
        entries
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

/// The value at the start of `bytes`, at any address.
#[inline(always)]
pub(crate) fn read<T: Pod>(bytes: &[u8]) -> T {
    bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()])
}

/// Writes a value at the start of `bytes`, at any address.
#[inline(always)]
pub(crate) fn write<T: Pod>(bytes: &mut [u8], value: T) {
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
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

/// A vector of a tier's lanes.
pub(crate) type Vector<T> = <<T as Tier>::Lanes as Lanes>::V;

/// A way to multiply bytes. Each *step* adds, in each lane, the products of four codes and four activations.
pub(crate) trait Tier: Token {
    type Lanes: Lanes;
    /// A running sum of steps.
    type Sum: Copy;
    /// Whether a sum has 32 bits. Otherwise it is two halves of 16 bits, one for each pair of bytes.
    const WIDE_SUMS: bool;
    /// Whether codes are read as i8. Otherwise they are u8, and at most 129 unless sums are wide.
    const SIGNED_CODES: bool;
    /// Activation rows in the int8 register tile.
    const ROWS: usize;

    fn lanes(self) -> Self::Lanes;
    /// A sum that starts from `word`: an i32 if sums are wide, else two i16.
    fn start(self, word: u32) -> Self::Sum;
    /// Adds the products of `codes` and the four i8 in `words[index]`.
    fn step(self, sum: Self::Sum, codes: Vector<Self>, words: &[u32; 4], index: usize) -> Self::Sum;
    /// The sum as i32.
    fn total(self, sum: Self::Sum) -> Vector<Self>;
    /// The sum as i32, times a scale from [`scale`](Self::scale).
    #[inline(always)]
    fn scaled_total(self, sum: Self::Sum, scale: Vector<Self>) -> Vector<Self> {
        self.lanes().mul32(self.total(sum), scale)
    }

    /// One step for each half of a panel, in a tile that has no register to spare.
    #[inline(always)]
    fn tile_step<const H: usize>(
        self,
        sums: &mut [Self::Sum; H],
        codes: [Vector<Self>; H],
        words: &[u32; 4],
        index: usize,
    ) {
        for half in 0..H {
            sums[half] = self.step(sums[half], codes[half], words, index);
        }
    }

    /// Turns small i32 into the form that `scaled_total` takes. The low 16 bits must stay as they are.
    #[inline(always)]
    fn scale(self, scale: Vector<Self>) -> Vector<Self> {
        scale
    }
}

/// An instruction set that multiplies unsigned by signed bytes, and adds neighbouring products into 16 bits.
pub(crate) trait BytePairs: Lanes {
    const ROWS: usize;

    fn dot8(self, codes: Self::V, activations: Self::V) -> Self::V;
}

impl<L: BytePairs> Tier for L {
    type Lanes = L;
    type Sum = L::V;
    const WIDE_SUMS: bool = false;
    const SIGNED_CODES: bool = false;
    const ROWS: usize = <L as BytePairs>::ROWS;

    #[inline(always)]
    fn lanes(self) -> L {
        self
    }

    #[inline(always)]
    fn start(self, word: u32) -> L::V {
        self.splat(word)
    }

    #[inline(always)]
    fn step(self, sum: L::V, codes: L::V, words: &[u32; 4], index: usize) -> L::V {
        self.add16(sum, self.dot8(codes, self.splat(words[index])))
    }

    /// Both products come before both additions, which a core then spreads better over its pipes.
    #[inline(always)]
    fn tile_step<const H: usize>(self, sums: &mut [L::V; H], mut codes: [L::V; H], words: &[u32; 4], index: usize) {
        let activations = self.splat(words[index]);
        for half in 0..H {
            codes[half] = self.pin(self.dot8(codes[half], activations));
        }
        for half in 0..H {
            sums[half] = self.pin(self.add16(sums[half], codes[half]));
        }
    }

    #[inline(always)]
    fn total(self, sum: L::V) -> L::V {
        self.dot16(sum, self.splat(0x0001_0001))
    }

    #[inline(always)]
    fn scaled_total(self, sum: L::V, scale: L::V) -> L::V {
        self.dot16(sum, scale)
    }

    #[inline(always)]
    fn scale(self, scale: L::V) -> L::V {
        self.pick_bytes(scale, [0, 1, 0, 1])
    }
}
