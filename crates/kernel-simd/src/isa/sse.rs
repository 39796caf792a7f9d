//! SSSE3 and SSE4.1: 4 lanes. A CPU that has FMA but not all of the AVX2 tier fuses `exact`, as every other does.

use std::arch::asm;
use std::arch::x86_64::*;

use crate::isa::dot::BytePairs;
use crate::isa::lanes::Lanes;
use crate::isa::memory::{cast, read};
use crate::isa::rows::LaneBytes;
use crate::isa::token::{Token, intrinsics, token};

type V = __m128i;

token!(Sse41: "ssse3", "sse4.1");
token!(Sse41Fma: "ssse3", "sse4.1", "fma");

/// A token that proves SSE4.1, and the multiply-add that goes with it.
///
/// # Safety
///
/// The token must prove SSSE3 and SSE4.1.
pub(crate) unsafe trait Sse: Token {
    const FUSED: bool;

    fn multiply_add(self, a: __m128, b: __m128, c: __m128) -> __m128;
}

// SAFETY: both are among its features.
unsafe impl Sse for Sse41 {
    const FUSED: bool = false;

    intrinsics! {
        fn multiply_add(self, a: __m128, b: __m128, c: __m128) -> __m128 { _mm_add_ps(_mm_mul_ps(a, b), c) }
    }
}

// SAFETY: both are among its features.
unsafe impl Sse for Sse41Fma {
    const FUSED: bool = true;

    intrinsics! {
        fn multiply_add(self, a: __m128, b: __m128, c: __m128) -> __m128 { _mm_fmadd_ps(a, b, c) }
    }
}

/// Gives the SSE lanes to one of the two tokens.
#[derive(Clone, Copy)]
pub(crate) struct Xmm<T>(T);

// SAFETY: it holds a token that proves them.
unsafe impl<T: Sse> Token for Xmm<T> {
    #[inline(always)]
    fn detect() -> Option<Self> {
        T::detect().map(Self)
    }

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.enter(work)
    }
}

// SAFETY: `splat` and `and` are the instructions of those names.
unsafe impl<T: Sse> Lanes for Xmm<T> {
    type V = V;
    const REGISTERS: usize = 16;
    const FUSED: bool = T::FUSED;

    intrinsics! {
        fn splat(self, word: u32) -> V { _mm_set1_epi32(word as i32) }
        fn and(self, a: V, b: V) -> V { _mm_and_si128(a, b) }
        fn or(self, a: V, b: V) -> V { _mm_or_si128(a, b) }
        fn xor(self, a: V, b: V) -> V { _mm_xor_si128(a, b) }
        fn shl(self, a: V, bits: usize) -> V { _mm_sll_epi32(a, _mm_cvtsi32_si128(bits as i32)) }
        fn shr(self, a: V, bits: usize) -> V { _mm_srl_epi32(a, _mm_cvtsi32_si128(bits as i32)) }
        fn sar(self, a: V, bits: usize) -> V { _mm_sra_epi32(a, _mm_cvtsi32_si128(bits as i32)) }
        fn add8(self, a: V, b: V) -> V { _mm_add_epi8(a, b) }
        fn add16(self, a: V, b: V) -> V { _mm_add_epi16(a, b) }
        fn add32(self, a: V, b: V) -> V { _mm_add_epi32(a, b) }
        fn max32(self, a: V, b: V) -> V { _mm_max_epi32(a, b) }
        fn narrow(self, v: [V; 4]) -> V {
            _mm_packus_epi16(_mm_packs_epi32(v[0], v[1]), _mm_packs_epi32(v[2], v[3]))
        }
        fn greater8(self, a: V, b: V) -> V { _mm_cmpgt_epi8(a, b) }
        fn min8(self, a: V, b: V) -> V { _mm_min_epu8(a, b) }
        fn zip8(self, a: V, b: V) -> [V; 2] {
            [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)]
        }
        fn mul16(self, a: V, b: V) -> V { _mm_mullo_epi16(a, b) }
        fn mul32(self, a: V, b: V) -> V { _mm_mullo_epi32(a, b) }
        fn dot8(self, codes: V, activations: V) -> V { _mm_maddubs_epi16(codes, activations) }
        fn dot16(self, a: V, b: V) -> V { _mm_madd_epi16(a, b) }
        fn split_bytes(self, a: V) -> [V; 2] { [_mm_srai_epi16::<8>(_mm_slli_epi16::<8>(a)), _mm_srai_epi16::<8>(a)] }
        fn table(self, bytes: &[u8; 16]) -> V { cast(*bytes) }
        fn shuffle(self, table: V, indices: V) -> V { _mm_shuffle_epi8(table, indices) }
        fn transpose(self, strip: LaneBytes<'_>) -> [V; 4] {
            let [a, b, c, d] = [read(strip.row(0)), read(strip.row(1)), read(strip.row(2)), read(strip.row(3))];
            let (e, f) = (_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b));
            let (g, h) = (_mm_unpacklo_epi32(c, d), _mm_unpackhi_epi32(c, d));
            [_mm_unpacklo_epi64(e, g), _mm_unpackhi_epi64(e, g), _mm_unpacklo_epi64(f, h), _mm_unpackhi_epi64(f, h)]
        }
        fn load_u16(self, bytes: &[u8]) -> V { _mm_cvtepu16_epi32(_mm_cvtsi64_si128(read(bytes))) }
        fn load_i8(self, bytes: &[u8]) -> V { _mm_cvtepi8_epi32(_mm_cvtsi32_si128(read(bytes))) }
        fn pin(self, a: V) -> V { pin(a) }
        fn to_f32(self, a: V) -> V { cast(_mm_cvtepi32_ps(a)) }
        fn add(self, a: V, b: V) -> V { cast(_mm_add_ps(cast(a), cast(b))) }
        fn sub(self, a: V, b: V) -> V { cast(_mm_sub_ps(cast(a), cast(b))) }
        fn mul(self, a: V, b: V) -> V { cast(_mm_mul_ps(cast(a), cast(b))) }
        fn div(self, a: V, b: V) -> V { cast(_mm_div_ps(cast(a), cast(b))) }
        fn madd(self, a: V, b: V, c: V) -> V { cast(self.0.multiply_add(cast(a), cast(b), cast(c))) }
        fn max(self, a: V, b: V) -> V { cast(_mm_max_ps(cast(b), cast(a))) }
        fn zero_below(self, a: V, limit: V, value: V) -> V {
            self.and(cast(_mm_cmpnlt_ps(cast(a), cast(limit))), value)
        }
    }
}

#[inline]
#[target_feature(enable = "sse2")]
fn pin(mut a: V) -> V {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(xmm_reg) a, options(nomem, nostack, preserves_flags)) };
    a
}

impl BytePairs for Xmm<Sse41> {}
