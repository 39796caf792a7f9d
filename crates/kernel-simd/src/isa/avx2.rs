//! AVX2 with F16C and FMA: 8 lanes. AVX-VNNI adds a wider dot product to them.

use std::arch::asm;
use std::arch::x86_64::*;

use crate::isa::dot::{ByteDot, BytePairs};
use crate::isa::lanes::Lanes;
use crate::isa::memory::{cast, read};
use crate::isa::rows::{LaneBytes, MAX_LANES};
use crate::isa::token::{intrinsics, token};

type V = __m256i;

token!(Avx2: "avx2", "f16c", "fma");
token!(AvxVnni: "avx2", "f16c", "fma", "avxvnni");

// SAFETY: `splat` and `and` are the instructions of those names.
unsafe impl Lanes for Avx2 {
    type V = V;
    const REGISTERS: usize = 16;

    intrinsics! {
        fn splat(self, word: u32) -> V { _mm256_set1_epi32(word as i32) }
        fn and(self, a: V, b: V) -> V { _mm256_and_si256(a, b) }
        fn or(self, a: V, b: V) -> V { _mm256_or_si256(a, b) }
        fn xor(self, a: V, b: V) -> V { _mm256_xor_si256(a, b) }
        fn shl(self, a: V, bits: usize) -> V { _mm256_sllv_epi32(a, self.splat(bits as u32)) }
        fn shr(self, a: V, bits: usize) -> V { _mm256_srlv_epi32(a, self.splat(bits as u32)) }
        fn sar(self, a: V, bits: usize) -> V { _mm256_srav_epi32(a, self.splat(bits as u32)) }
        fn add8(self, a: V, b: V) -> V { _mm256_add_epi8(a, b) }
        fn add16(self, a: V, b: V) -> V { _mm256_add_epi16(a, b) }
        fn add32(self, a: V, b: V) -> V { _mm256_add_epi32(a, b) }
        fn max32(self, a: V, b: V) -> V { _mm256_max_epi32(a, b) }
        fn narrow(self, v: [V; 4]) -> V {
            let bytes = _mm256_packus_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
            _mm256_permutevar8x32_epi32(bytes, cast([0u32, 4, 1, 5, 2, 6, 3, 7]))
        }
        fn greater8(self, a: V, b: V) -> V { _mm256_cmpgt_epi8(a, b) }
        fn min8(self, a: V, b: V) -> V { _mm256_min_epu8(a, b) }
        fn zip8(self, a: V, b: V) -> [V; 2] {
            [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)]
        }
        fn mul16(self, a: V, b: V) -> V { _mm256_mullo_epi16(a, b) }
        fn mul32(self, a: V, b: V) -> V { _mm256_mullo_epi32(a, b) }
        fn dot8(self, codes: V, activations: V) -> V { _mm256_maddubs_epi16(codes, activations) }
        fn dot16(self, a: V, b: V) -> V { _mm256_madd_epi16(a, b) }
        fn split_bytes(self, a: V) -> [V; 2] {
            [_mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(a)), _mm256_srai_epi16::<8>(a)]
        }
        fn table(self, bytes: &[u8; 16]) -> V { _mm256_broadcastsi128_si256(cast(*bytes)) }
        fn shuffle(self, table: V, indices: V) -> V { _mm256_shuffle_epi8(table, indices) }
        fn transpose(self, strip: LaneBytes<'_>) -> [V; 4] {
            let mut rows = [self.zero(); 4];
            for (index, both) in rows.iter_mut().enumerate() {
                *both = _mm256_set_m128i(read(strip.row(index + 4)), read(strip.row(index)));
            }
            self.transpose_fours(rows)
        }
        fn transpose_square(self, vectors: &mut [V; MAX_LANES]) -> () {
            let fours = vectors.as_chunks::<4>().0;
            let (low, high) = (self.transpose_fours(fours[0]), self.transpose_fours(fours[1]));
            for word in 0..4 {
                vectors[word] = _mm256_permute2x128_si256::<0x20>(low[word], high[word]);
                vectors[word + 4] = _mm256_permute2x128_si256::<0x31>(low[word], high[word]);
            }
        }
        fn load_u16(self, bytes: &[u8]) -> V { _mm256_cvtepu16_epi32(read(bytes)) }
        fn load_i8(self, bytes: &[u8]) -> V { _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(read(bytes))) }
        fn splat_f16(self, bytes: &[u8]) -> V {
            cast(_mm256_broadcastss_ps(_mm_cvtph_ps(_mm_cvtsi64_si128(read(bytes)))))
        }
        fn load_f16(self, bytes: &[u8]) -> V { cast(_mm256_cvtph_ps(read(bytes))) }
        fn f16_pair(self, a: V) -> [V; 2] {
            let sorted = self.shuffle(a, self.table(&[0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]));
            let [low, high]: [__m128i; 2] = cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(sorted));
            [cast(_mm256_cvtph_ps(low)), cast(_mm256_cvtph_ps(high))]
        }
        fn pin(self, a: V) -> V { pin(a) }
        fn to_f32(self, a: V) -> V { cast(_mm256_cvtepi32_ps(a)) }
        fn add(self, a: V, b: V) -> V { cast(_mm256_add_ps(cast(a), cast(b))) }
        fn sub(self, a: V, b: V) -> V { cast(_mm256_sub_ps(cast(a), cast(b))) }
        fn mul(self, a: V, b: V) -> V { cast(_mm256_mul_ps(cast(a), cast(b))) }
        fn div(self, a: V, b: V) -> V { cast(_mm256_div_ps(cast(a), cast(b))) }
        fn madd(self, a: V, b: V, c: V) -> V { cast(_mm256_fmadd_ps(cast(a), cast(b), cast(c))) }
        fn max(self, a: V, b: V) -> V { cast(_mm256_max_ps(cast(b), cast(a))) }
        fn zero_below(self, a: V, limit: V, value: V) -> V {
            self.and(cast(_mm256_cmp_ps::<_CMP_NLT_UQ>(cast(a), cast(limit))), value)
        }
    }

    #[inline(always)]
    unsafe fn gather(self, entries: *const u32, indices: &V, half: usize) -> V {
        let [low, high] = bytemuck::must_cast_ref::<V, [[[u16; 2]; 4]; 2]>(indices);
        // SAFETY: `self` proves AVX2, and the caller promises the entries and their margins.
        unsafe { pin(_mm256_set_m128i(gather_four(entries, high, half), gather_four(entries, low, half))) }
    }
}

impl Avx2 {
    intrinsics! {
        // Within each 128 bits, as a square of words.
        fn transpose_fours(self, rows: [V; 4]) -> [V; 4] {
            let [a, b, c, d] = rows;
            let (e, f) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let (g, h) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            [
                _mm256_unpacklo_epi64(e, g),
                _mm256_unpackhi_epi64(e, g),
                _mm256_unpacklo_epi64(f, h),
                _mm256_unpackhi_epi64(f, h),
            ]
        }
    }
}

/// Four lanes of a gather. Each blend takes its entry straight from memory, which beats the microcoded `vpgatherdd` on
/// Zen 3.
///
/// # Safety
///
/// As for [`Lanes::gather`], on a CPU with AVX2.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) unsafe fn gather_four(entries: *const u32, indices: &[[u16; 2]; 4], half: usize) -> __m128i {
    let mut words = [_mm_setzero_si128(); 4];
    for lane in 0..4 {
        // SAFETY: the load covers the entry and at most three words on each side of it.
        words[lane] = unsafe { _mm_loadu_si128(entries.add(indices[lane][half].into()).sub(lane).cast()) };
    }
    _mm_blend_epi32::<8>(_mm_blend_epi32::<4>(_mm_blend_epi32::<2>(words[0], words[1]), words[2]), words[3])
}

#[inline]
#[target_feature(enable = "avx")]
fn pin(mut a: V) -> V {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) a, options(nomem, nostack, preserves_flags)) };
    a
}

impl BytePairs for Avx2 {}

impl ByteDot for AvxVnni {
    type Lanes = Avx2;
    type Sum = V;
    const WIDE_SUMS: bool = true;
    const FUSES_DOT16: bool = true;

    intrinsics! {
        fn lanes(self) -> Avx2 { Avx2(()) }
        fn start(self, word: u32) -> V { self.lanes().splat(word) }
        fn add_step(self, sum: V, codes: V, words: &[u32; 4], index: usize) -> V {
            _mm256_dpbusd_avx_epi32(sum, codes, self.lanes().splat(words[index]))
        }
        fn total(self, sum: V) -> V { sum }
        fn add_dot16(self, sum: V, a: V, b: V) -> V { _mm256_dpwssd_avx_epi32(sum, a, b) }
    }
}
