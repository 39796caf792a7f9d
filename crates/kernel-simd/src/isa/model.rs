//! Lanes in plain Rust, so that any machine can test the generic kernels at the widths and with the dot products of
//! tiers that it lacks.

use std::array::from_fn;

use bytemuck::{must_cast_slice, must_cast_slice_mut};

use crate::isa::dot::{ByteDot, BytePairs};
use crate::isa::lanes::Lanes;
use crate::isa::memory::read;
use crate::isa::pair_dot::PairDot;
use crate::isa::rows::LaneBytes;
use crate::isa::token::Token;

/// Like AVX2 or AVX-512, with `N` lanes.
#[derive(Clone, Copy)]
pub(crate) struct Model<const N: usize>;

/// The same lanes with VNNI's dot product, and the one of bf16.
#[derive(Clone, Copy)]
pub(crate) struct Wide<const N: usize>;

// SAFETY: it is plain Rust.
unsafe impl<const N: usize> Token for Model<N> {
    fn detect() -> Option<Self> {
        Some(Self)
    }
}

// SAFETY: it is plain Rust.
unsafe impl<const N: usize> Token for Wide<N> {
    fn detect() -> Option<Self> {
        Some(Self)
    }
}

/// Applies `$operation` to two vectors of `N` lanes, read as elements of `$type`.
///
/// The tests run this unoptimised, where an iterator or a closure would cost many times the arithmetic.
macro_rules! each {
    ($type:ty, $first:expr, $second:expr, |$a:pat_param, $b:pat_param| $operation:expr) => {{
        let (mut out, second): ([u32; N], [u32; N]) = ($first, $second);
        let (firsts, seconds) = (must_cast_slice_mut::<u32, $type>(&mut out), must_cast_slice::<u32, $type>(&second));
        let mut index = 0;
        while index < const { 4 * N / size_of::<$type>() } {
            let ($a, $b) = (firsts[index], seconds[index]);
            firsts[index] = $operation;
            index += 1;
        }
        out
    }};
}

/// Defines operations that work element by element.
macro_rules! elementwise {
    ($($name:ident: $type:ty = |$a:ident, $b:ident| $operation:expr;)*) => {$(
        #[inline(never)]
        fn $name(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
            each!($type, a, b, |$a, $b| $operation)
        }
    )*};
}

/// A byte of a word, as a number.
macro_rules! byte {
    ($word:expr, $index:literal, $type:ty) => {
        ($word >> (8 * $index)) as $type as i32
    };
}

// SAFETY: `splat` and `and` are plain Rust.
unsafe impl<const N: usize> Lanes for Model<N> {
    type V = [u32; N];
    const REGISTERS: usize = if N == 16 { 32 } else { 16 };

    elementwise! {
        and: u32 = |a, b| a & b;
        or: u32 = |a, b| a | b;
        xor: u32 = |a, b| a ^ b;
        add8: u8 = |a, b| a.wrapping_add(b);
        add16: u16 = |a, b| a.wrapping_add(b);
        add32: u32 = |a, b| a.wrapping_add(b);
        max32: i32 = |a, b| if b > a { b } else { a };
        greater8: i8 = |a, b| -((a > b) as i8);
        min8: u8 = |a, b| if b < a { b } else { a };
        mul16: u16 = |a, b| a.wrapping_mul(b);
        mul32: u32 = |a, b| a.wrapping_mul(b);
        dot16: i32 = |a, b| (a as i16 as i32 * b as i16 as i32).wrapping_add((a >> 16) * (b >> 16));
        add: f32 = |a, b| a + b;
        sub: f32 = |a, b| a - b;
        mul: f32 = |a, b| a * b;
        div: f32 = |a, b| a / b;
        max: f32 = |a, b| if b > a { b } else { a };
    }

    fn splat(self, word: u32) -> [u32; N] {
        [word; N]
    }

    #[inline(never)]
    fn shl(self, a: [u32; N], bits: usize) -> [u32; N] {
        each!(u32, a, [bits as u32; N], |a, bits| a << bits)
    }

    #[inline(never)]
    fn shr(self, a: [u32; N], bits: usize) -> [u32; N] {
        each!(u32, a, [bits as u32; N], |a, bits| a >> bits)
    }

    #[inline(never)]
    fn sar(self, a: [u32; N], bits: usize) -> [u32; N] {
        each!(i32, a, [bits as u32; N], |a, bits| a >> bits)
    }

    fn narrow(self, vectors: [[u32; N]; 4]) -> [u32; N] {
        let lanes = vectors.as_flattened();
        from_fn(|word| u32::from_le_bytes(from_fn(|byte| u8::try_from(lanes[4 * word + byte]).unwrap())))
    }

    #[inline(never)]
    fn zip8(self, a: [u32; N], b: [u32; N]) -> [[u32; N]; 2] {
        let (bytes, mut out) = ([a, b].map(|lanes| lanes.map(u32::to_le_bytes)), [[0; N]; 2]);
        for (at, byte) in must_cast_slice_mut::<u32, u8>(out.as_flattened_mut()).iter_mut().enumerate() {
            let (half, at) = (at / (4 * N), at % (4 * N));
            let from = at / 16 * 16 + 8 * half + at % 16 / 2;
            *byte = bytes[at % 2][from / 4][from % 4];
        }
        out
    }

    #[inline(never)]
    fn split_bytes(self, a: [u32; N]) -> [[u32; N]; 2] {
        [each!(i16, a, a, |a, _| a as i8 as i16), each!(i16, a, a, |a, _| a >> 8)]
    }

    #[inline(never)]
    fn table(self, bytes: &[u8; 16]) -> [u32; N] {
        from_fn(|lane| read(&bytes[lane % 4 * 4..]))
    }

    #[inline(never)]
    fn shuffle(self, table: [u32; N], indices: [u32; N]) -> [u32; N] {
        let (table, mut at) = (must_cast_slice::<u32, u8>(&table), 0);
        each!(u8, indices, indices, |index, _| {
            assert!(index < 16);
            at += 1;
            table[(at - 1) / 16 * 16 + index as usize]
        })
    }

    #[inline(never)]
    fn transpose(self, strip: LaneBytes<'_>) -> [[u32; N]; 4] {
        from_fn(|word| from_fn(|lane| read(&strip.row(lane)[4 * word..])))
    }

    fn load_u16(self, bytes: &[u8]) -> [u32; N] {
        from_fn(|lane| read::<u16>(&bytes[2 * lane..]).into())
    }

    #[inline(never)]
    fn to_f32(self, a: [u32; N]) -> [u32; N] {
        each!(i32, a, a, |a, _| (a as f32).to_bits() as i32)
    }

    #[inline(never)]
    fn madd(self, a: [u32; N], b: [u32; N], c: [u32; N]) -> [u32; N] {
        let (a, b, mut lane) = (must_cast_slice::<u32, f32>(&a), must_cast_slice::<u32, f32>(&b), 0);
        each!(f32, c, c, |c, _| {
            lane += 1;
            kernel_formats::mul_add(a[lane - 1], b[lane - 1], c)
        })
    }

    fn zero_below(self, a: [u32; N], limit: [u32; N], value: [u32; N]) -> [u32; N] {
        from_fn(|lane| if f32::from_bits(a[lane]) < f32::from_bits(limit[lane]) { 0 } else { value[lane] })
    }

    fn load_i8(self, bytes: &[u8]) -> [u32; N] {
        from_fn(|lane| bytes[lane] as i8 as u32)
    }

    /// Saturates, as `pmaddubsw` does.
    #[inline(never)]
    fn dot8(self, codes: [u32; N], activations: [u32; N]) -> [u32; N] {
        each!(u16, codes, activations, |u, a| match byte!(u, 0, u8) * byte!(a, 0, i8)
            + byte!(u, 1, u8) * byte!(a, 1, i8)
        {
            ..-0x8000 => 0x8000,
            0x8000.. => 0x7fff,
            sum => sum as u16,
        })
    }
}

impl<const N: usize> BytePairs for Model<N> {}

impl<const N: usize> ByteDot for Wide<N> {
    type Lanes = Model<N>;
    type Sum = [u32; N];
    const WIDE_SUMS: bool = true;
    const FUSES_DOT16: bool = true;

    fn lanes(self) -> Model<N> {
        Model
    }

    fn start(self, word: u32) -> [u32; N] {
        [word; N]
    }

    #[inline(never)]
    fn add_step(self, sum: [u32; N], codes: [u32; N], words: &[u32; 4], index: usize) -> [u32; N] {
        let dots = each!(i32, codes, [words[index]; N], |u, a| {
            byte!(u, 0, u8) * byte!(a, 0, i8)
                + byte!(u, 1, u8) * byte!(a, 1, i8)
                + byte!(u, 2, u8) * byte!(a, 2, i8)
                + byte!(u, 3, u8) * byte!(a, 3, i8)
        });
        Model.add32(sum, dots)
    }

    fn total(self, sum: [u32; N]) -> [u32; N] {
        sum
    }
}

impl<const N: usize> PairDot for Wide<N> {
    type Lanes = Model<N>;

    fn lanes(self) -> Model<N> {
        Model
    }

    /// `vdpbf16ps`, as Intel's manual states it.
    #[inline(never)]
    fn add_pairs(self, mut sum: [u32; N], a: [u32; N], b: [u32; N]) -> [u32; N] {
        let flush = |bits: u32| f32::from_bits(if bits & 0x7f80_0000 == 0 { bits & 1 << 31 } else { bits });
        for lane in 0..N {
            for shift in [0, 16] {
                let (a, b) = (flush(a[lane] << shift & 0xffff_0000), flush(b[lane] << shift & 0xffff_0000));
                sum[lane] = flush(kernel_formats::mul_add(a, b, flush(sum[lane])).to_bits()).to_bits();
            }
        }
        sum
    }

    #[inline(never)]
    fn min16(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
        each!(u16, a, b, |a, b| if b < a { b } else { a })
    }
}
