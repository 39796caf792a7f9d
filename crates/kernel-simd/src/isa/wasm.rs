//! WebAssembly simd128: 4 lanes, chosen when the module is built.

use std::arch::wasm32::*;

use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::memory::{cast, read};
use crate::isa::rows::LaneBytes;
use crate::isa::token::{Token, intrinsics};

type V = v128;

#[derive(Clone, Copy)]
pub(crate) struct Simd128;

// SAFETY: this file is compiled only into a module that needs simd128 to load.
unsafe impl Token for Simd128 {
    #[inline(always)]
    fn detect() -> Option<Self> {
        Some(Self)
    }
}

// SAFETY: `splat` and `and` are the instructions of those names.
unsafe impl Lanes for Simd128 {
    type V = V;
    const REGISTERS: usize = 16;
    const FUSED: bool = false;
    const SIGNED_CODES: bool = true;

    intrinsics! {
        fn splat(self, word: u32) -> V { u32x4_splat(word) }
        fn and(self, a: V, b: V) -> V { v128_and(a, b) }
        fn or(self, a: V, b: V) -> V { v128_or(a, b) }
        fn xor(self, a: V, b: V) -> V { v128_xor(a, b) }
        fn shl(self, a: V, bits: usize) -> V { u32x4_shl(a, bits as u32) }
        fn shr(self, a: V, bits: usize) -> V { u32x4_shr(a, bits as u32) }
        fn sar(self, a: V, bits: usize) -> V { i32x4_shr(a, bits as u32) }
        fn add8(self, a: V, b: V) -> V { u8x16_add(a, b) }
        fn add16(self, a: V, b: V) -> V { u16x8_add(a, b) }
        fn add32(self, a: V, b: V) -> V { u32x4_add(a, b) }
        fn max32(self, a: V, b: V) -> V { i32x4_max(a, b) }
        fn narrow(self, v: [V; 4]) -> V {
            u8x16_narrow_i16x8(i16x8_narrow_i32x4(v[0], v[1]), i16x8_narrow_i32x4(v[2], v[3]))
        }
        fn greater8(self, a: V, b: V) -> V { i8x16_gt(a, b) }
        fn min8(self, a: V, b: V) -> V { u8x16_min(a, b) }
        fn zip8(self, a: V, b: V) -> [V; 2] {
            [
                u8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(a, b),
                u8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(a, b),
            ]
        }
        fn mul16(self, a: V, b: V) -> V { u16x8_mul(a, b) }
        fn mul32(self, a: V, b: V) -> V { u32x4_mul(a, b) }
        fn dot16(self, a: V, b: V) -> V { i32x4_dot_i16x8(a, b) }
        fn split_bytes(self, a: V) -> [V; 2] { [i16x8_shr(i16x8_shl(a, 8), 8), i16x8_shr(a, 8)] }
        fn table(self, bytes: &[u8; 16]) -> V { cast(*bytes) }
        fn shuffle(self, table: V, indices: V) -> V { u8x16_swizzle(table, indices) }
        fn transpose(self, strip: LaneBytes<'_>) -> [V; 4] {
            let (low, high) = (u32x4_shuffle::<0, 4, 1, 5>, u32x4_shuffle::<2, 6, 3, 7>);
            let [a, b, c, d] = [read(strip.row(0)), read(strip.row(1)), read(strip.row(2)), read(strip.row(3))];
            let (e, f, g, h) = (low(a, c), high(a, c), low(b, d), high(b, d));
            [low(e, g), high(e, g), low(f, h), high(f, h)]
        }
        fn load_u16(self, bytes: &[u8]) -> V { u32x4_extend_low_u16x8(u64x2_splat(read(bytes))) }
        fn load_i8(self, bytes: &[u8]) -> V { i32x4_extend_low_i16x8(i16x8_extend_low_i8x16(u32x4_splat(read(bytes)))) }
        fn to_f32(self, a: V) -> V { f32x4_convert_i32x4(a) }
        fn add(self, a: V, b: V) -> V { f32x4_add(a, b) }
        fn sub(self, a: V, b: V) -> V { f32x4_sub(a, b) }
        fn mul(self, a: V, b: V) -> V { f32x4_mul(a, b) }
        fn div(self, a: V, b: V) -> V { f32x4_div(a, b) }
        fn madd(self, a: V, b: V, c: V) -> V { f32x4_add(f32x4_mul(a, b), c) }
        fn max(self, a: V, b: V) -> V { f32x4_pmax(a, b) }
        fn zero_below(self, a: V, limit: V, value: V) -> V { v128_andnot(value, f32x4_lt(a, limit)) }
    }
}

/// There is no product of bytes. Products of 16 bits cost the same whether their sums are wide or not.
impl ByteDot for Simd128 {
    type Lanes = Self;
    type Sum = V;
    const WIDE_SUMS: bool = true;

    intrinsics! {
        fn lanes(self) -> Self { self }
        fn start(self, word: u32) -> V { self.splat(word) }
        fn add_step(self, sum: V, codes: V, words: &[u32; 4], index: usize) -> V {
            let ([even, odd], [a, b]) = (self.split_bytes(codes), self.split_bytes(self.splat(words[index])));
            self.add32(sum, self.add32(self.dot16(even, a), self.dot16(odd, b)))
        }
        fn total(self, sum: V) -> V { sum }
    }
}
