//! Lanes in plain Rust, so that any machine can test the generic kernels at the widths and with the dot products of
//! tiers that it lacks.

use std::array::from_fn;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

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

/// Applies `operation` to two vectors, read as elements of type `T`.
#[inline(never)]
fn each<T: Pod, const N: usize>(mut a: [u32; N], b: [u32; N], operation: fn(T, T) -> T) -> [u32; N] {
    for (a, &b) in cast_slice_mut::<u32, T>(&mut a).iter_mut().zip(cast_slice(&b)) {
        *a = operation(*a, b);
    }
    a
}

/// Defines operations that work element by element.
macro_rules! elementwise {
    ($($name:ident: $type:ty = $operation:expr;)*) => {$(
        #[inline(never)]
        fn $name(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
            each::<$type, N>(a, b, $operation)
        }
    )*};
}

// SAFETY: `splat` and `and` are plain Rust.
unsafe impl<const N: usize> Lanes for Model<N> {
    type V = [u32; N];
    const REGISTERS: usize = if N == 16 { 32 } else { 16 };

    elementwise! {
        and: u32 = |a, b| a & b;
        or: u32 = |a, b| a | b;
        xor: u32 = |a, b| a ^ b;
        add8: u8 = u8::wrapping_add;
        add16: u16 = u16::wrapping_add;
        add32: u32 = u32::wrapping_add;
        max32: i32 = i32::max;
        greater8: i8 = |a, b| -i8::from(a > b);
        mul16: u16 = u16::wrapping_mul;
        mul32: u32 = u32::wrapping_mul;
        dot16: i32 = |a, b| (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16));
        add: f32 = |a, b| a + b;
        sub: f32 = |a, b| a - b;
        mul: f32 = |a, b| a * b;
        div: f32 = |a, b| a / b;
        max: f32 = |a, b| if b > a { b } else { a };
    }

    fn splat(self, word: u32) -> [u32; N] {
        [word; N]
    }

    fn shl(self, a: [u32; N], bits: usize) -> [u32; N] {
        each::<u32, N>(a, [bits as u32; N], |a, bits| a << bits)
    }

    fn shr(self, a: [u32; N], bits: usize) -> [u32; N] {
        each::<u32, N>(a, [bits as u32; N], |a, bits| a >> bits)
    }

    fn sar(self, a: [u32; N], bits: usize) -> [u32; N] {
        each::<i32, N>(a, [bits as u32; N], |a, bits| a >> bits)
    }

    fn narrow(self, vectors: [[u32; N]; 4]) -> [u32; N] {
        let lanes = vectors.as_flattened();
        from_fn(|word| u32::from_le_bytes(from_fn(|byte| u8::try_from(lanes[4 * word + byte]).unwrap())))
    }

    fn split_bytes(self, a: [u32; N]) -> [[u32; N]; 2] {
        [each::<i16, N>(a, a, |a, _| (a as i8).into()), each::<i16, N>(a, a, |a, _| a >> 8)]
    }

    #[inline(never)]
    fn table(self, bytes: &[u8; 16]) -> [u32; N] {
        from_fn(|lane| read(&bytes[lane % 4 * 4..]))
    }

    fn shuffle(self, table: [u32; N], indices: [u32; N]) -> [u32; N] {
        each::<[u8; 16], N>(table, indices, |table, indices| indices.map(|index| table[usize::from(index)]))
    }

    #[inline(never)]
    fn transpose(self, strip: LaneBytes<'_>) -> [[u32; N]; 4] {
        from_fn(|word| from_fn(|lane| read(&strip.row(lane)[4 * word..])))
    }

    fn load_u16(self, bytes: &[u8]) -> [u32; N] {
        from_fn(|lane| read::<u16>(&bytes[2 * lane..]).into())
    }

    fn to_f32(self, a: [u32; N]) -> [u32; N] {
        each::<i32, N>(a, a, |a, _| (a as f32).to_bits() as i32)
    }

    #[inline(never)]
    fn madd(self, a: [u32; N], b: [u32; N], mut c: [u32; N]) -> [u32; N] {
        for lane in 0..N {
            c[lane] = f32::from_bits(a[lane]).mul_add(f32::from_bits(b[lane]), f32::from_bits(c[lane])).to_bits();
        }
        c
    }

    fn zero_below(self, a: [u32; N], limit: [u32; N], value: [u32; N]) -> [u32; N] {
        from_fn(|lane| if f32::from_bits(a[lane]) < f32::from_bits(limit[lane]) { 0 } else { value[lane] })
    }

    fn load_i8(self, bytes: &[u8]) -> [u32; N] {
        from_fn(|lane| bytes[lane] as i8 as u32)
    }
}

impl<const N: usize> BytePairs for Model<N> {
    /// Saturates, as `pmaddubsw` does.
    fn dot8(self, codes: [u32; N], activations: [u32; N]) -> [u32; N] {
        each::<[u8; 2], N>(codes, activations, |u, a| {
            let product = |index: usize| i16::from(u[index]) * i16::from(a[index] as i8);
            product(0).saturating_add(product(1)).to_le_bytes()
        })
    }
}

impl<const N: usize> ByteDot for Wide<N> {
    type Lanes = Model<N>;
    type Sum = [u32; N];
    const WIDE_SUMS: bool = true;

    fn lanes(self) -> Model<N> {
        Model
    }

    fn start(self, word: u32) -> [u32; N] {
        [word; N]
    }

    #[inline(never)]
    fn add_step(self, sum: [u32; N], codes: [u32; N], words: &[u32; 4], index: usize) -> [u32; N] {
        let dots = each::<[u8; 4], N>(codes, [words[index]; N], |u, a| {
            (0..4).map(|index| i32::from(u[index]) * i32::from(a[index] as i8)).sum::<i32>().to_le_bytes()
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
                sum[lane] = flush(a.mul_add(b, flush(sum[lane])).to_bits()).to_bits();
            }
        }
        sum
    }

    fn min16(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
        each::<u16, N>(a, b, u16::min)
    }
}
