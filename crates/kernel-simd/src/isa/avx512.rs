//! AVX-512 F and BW: 16 lanes. VNNI adds a wider dot product to them.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use crate::isa::avx2::gather_four;
use crate::isa::byte_planes::BytePlanes;
use crate::isa::dot::{ByteDot, BytePairs};
use crate::isa::lanes::Lanes;
use crate::isa::memory::{cast, read};
use crate::isa::pair_dot::PairDot;
use crate::isa::rows::{LaneBytes, MAX_LANES};
use crate::isa::token::{intrinsics, token};

type V = __m512i;

token!(Avx512: "avx2", "f16c", "fma", "avx512f", "avx512bw");
token!(Avx512Vnni: "avx2", "f16c", "fma", "avx512f", "avx512bw", "avx512vnni");

// SAFETY: `splat` and `and` are the instructions of those names, and `permute_entries` counts what it writes.
unsafe impl Lanes for Avx512 {
    type V = V;
    const REGISTERS: usize = 32;
    const PERMUTES_ENTRIES: bool = true;

    intrinsics! {
        fn splat(self, word: u32) -> V { _mm512_set1_epi32(word as i32) }
        fn and(self, a: V, b: V) -> V { _mm512_and_si512(a, b) }
        fn or(self, a: V, b: V) -> V { _mm512_or_si512(a, b) }
        fn xor(self, a: V, b: V) -> V { _mm512_xor_si512(a, b) }
        fn shl(self, a: V, bits: usize) -> V { _mm512_sllv_epi32(a, self.splat(bits as u32)) }
        fn shr(self, a: V, bits: usize) -> V { _mm512_srlv_epi32(a, self.splat(bits as u32)) }
        fn sar(self, a: V, bits: usize) -> V { _mm512_srav_epi32(a, self.splat(bits as u32)) }
        fn add8(self, a: V, b: V) -> V { _mm512_add_epi8(a, b) }
        fn add16(self, a: V, b: V) -> V { _mm512_add_epi16(a, b) }
        fn add32(self, a: V, b: V) -> V { _mm512_add_epi32(a, b) }
        fn max32(self, a: V, b: V) -> V { _mm512_max_epi32(a, b) }
        fn narrow(self, v: [V; 4]) -> V {
            let bytes = _mm512_packus_epi16(_mm512_packs_epi32(v[0], v[1]), _mm512_packs_epi32(v[2], v[3]));
            _mm512_permutexvar_epi32(cast([0u32, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]), bytes)
        }
        fn greater8(self, a: V, b: V) -> V { _mm512_movm_epi8(_mm512_cmpgt_epi8_mask(a, b)) }
        fn min8(self, a: V, b: V) -> V { _mm512_min_epu8(a, b) }
        fn zip8(self, a: V, b: V) -> [V; 2] {
            [_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)]
        }
        fn mul16(self, a: V, b: V) -> V { _mm512_mullo_epi16(a, b) }
        fn mul32(self, a: V, b: V) -> V { _mm512_mullo_epi32(a, b) }
        fn dot8(self, codes: V, activations: V) -> V { _mm512_maddubs_epi16(codes, activations) }
        fn dot16(self, a: V, b: V) -> V { _mm512_madd_epi16(a, b) }
        fn split_bytes(self, a: V) -> [V; 2] {
            [_mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(a)), _mm512_srai_epi16::<8>(a)]
        }
        fn table(self, bytes: &[u8; 16]) -> V { _mm512_broadcast_i32x4(cast(*bytes)) }
        fn shuffle(self, table: V, indices: V) -> V { _mm512_shuffle_epi8(table, indices) }
        fn transpose(self, strip: LaneBytes<'_>) -> [V; 4] {
            let mut rows = [self.zero(); 4];
            for (index, four) in rows.iter_mut().enumerate() {
                *four = _mm512_inserti32x4::<1>(_mm512_castsi128_si512(read(strip.row(index))), read(strip.row(index + 4)));
                *four = _mm512_inserti32x4::<2>(*four, read(strip.row(index + 8)));
                *four = _mm512_inserti32x4::<3>(*four, read(strip.row(index + 12)));
            }
            self.transpose_fours(rows)
        }
        fn transpose_square(self, vectors: &mut [V; MAX_LANES]) -> () {
            for four in vectors.as_chunks_mut::<4>().0 {
                *four = self.transpose_fours(*four);
            }
            // The same again, on the four quarters of each vector.
            for word in 0..4 {
                let [a, b, c, d] = [vectors[word], vectors[word + 4], vectors[word + 8], vectors[word + 12]];
                let (e, f) = (_mm512_shuffle_i32x4::<0x88>(a, b), _mm512_shuffle_i32x4::<0xdd>(a, b));
                let (g, h) = (_mm512_shuffle_i32x4::<0x88>(c, d), _mm512_shuffle_i32x4::<0xdd>(c, d));
                vectors[word] = _mm512_shuffle_i32x4::<0x88>(e, g);
                vectors[word + 4] = _mm512_shuffle_i32x4::<0x88>(f, h);
                vectors[word + 8] = _mm512_shuffle_i32x4::<0xdd>(e, g);
                vectors[word + 12] = _mm512_shuffle_i32x4::<0xdd>(f, h);
            }
        }
        // Each addition halves the vectors, which takes 30 shuffles where transposing them all takes 64.
        fn sum_each(self, vectors: &mut [V; MAX_LANES]) -> V {
            let mut fours = [self.zero(); 4];
            for (word, four) in fours.iter_mut().enumerate() {
                let [a, b, c, d] = [vectors[word], vectors[word + 4], vectors[word + 8], vectors[word + 12]];
                let e = self.add(_mm512_shuffle_i32x4::<0x44>(a, b), _mm512_shuffle_i32x4::<0xee>(a, b));
                let f = self.add(_mm512_shuffle_i32x4::<0x44>(c, d), _mm512_shuffle_i32x4::<0xee>(c, d));
                *four = self.add(_mm512_shuffle_i32x4::<0x88>(e, f), _mm512_shuffle_i32x4::<0xdd>(e, f));
            }
            let [a, b, c, d] = fours;
            let e = cast(self.add(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b)));
            let f = cast(self.add(_mm512_unpacklo_epi64(c, d), _mm512_unpackhi_epi64(c, d)));
            cast(_mm512_add_ps(_mm512_shuffle_ps::<0x88>(e, f), _mm512_shuffle_ps::<0xdd>(e, f)))
        }
        fn load_u16(self, bytes: &[u8]) -> V { _mm512_cvtepu16_epi32(read(bytes)) }
        fn load_i8(self, bytes: &[u8]) -> V { _mm512_cvtepi8_epi32(read(bytes)) }
        fn splat_f16(self, bytes: &[u8]) -> V {
            cast(_mm512_broadcastss_ps(_mm_cvtph_ps(_mm_cvtsi64_si128(read(bytes)))))
        }
        fn load_f16(self, bytes: &[u8]) -> V { self.widen(read(bytes)) }
        fn f16_pair(self, a: V) -> [V; 2] {
            let (low, high) = (_mm512_cvtepi32_epi16(a), _mm512_cvtepi32_epi16(self.shr(a, 16)));
            [self.widen(low), self.widen(high)]
        }
        fn pin(self, a: V) -> V { pin(a) }
        fn to_f32(self, a: V) -> V { cast(_mm512_cvtepi32_ps(a)) }
        fn add(self, a: V, b: V) -> V { cast(_mm512_add_ps(cast(a), cast(b))) }
        fn sub(self, a: V, b: V) -> V { cast(_mm512_sub_ps(cast(a), cast(b))) }
        fn mul(self, a: V, b: V) -> V { cast(_mm512_mul_ps(cast(a), cast(b))) }
        fn div(self, a: V, b: V) -> V { cast(_mm512_div_ps(cast(a), cast(b))) }
        fn madd(self, a: V, b: V, c: V) -> V { cast(_mm512_fmadd_ps(cast(a), cast(b), cast(c))) }
        fn max(self, a: V, b: V) -> V { cast(_mm512_max_ps(cast(b), cast(a))) }
        fn zero_below(self, a: V, limit: V, value: V) -> V {
            _mm512_maskz_mov_epi32(_mm512_cmp_ps_mask::<_CMP_NLT_UQ>(cast(a), cast(limit)), value)
        }
    }

    #[inline(always)]
    unsafe fn gather(self, entries: *const u32, indices: &V, half: usize) -> V {
        let [a, b, c, d] = bytemuck::must_cast_ref::<V, [[[u16; 2]; 4]; 4]>(indices);
        // SAFETY: `self` proves the features, and the caller promises the entries and their margins.
        unsafe {
            let low = _mm256_set_m128i(gather_four(entries, b, half), gather_four(entries, a, half));
            let high = _mm256_set_m128i(gather_four(entries, d, half), gather_four(entries, c, half));
            pin(_mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high))
        }
    }

    #[inline(always)]
    fn permute_entries(self, book: &BytePlanes, pairs: &[V], out: &mut [MaybeUninit<V>]) -> usize {
        super::vbmi::permute_entries(book, pairs, out)
    }
}

impl Avx512 {
    intrinsics! {
        // Within each 128 bits, as a square of words.
        fn transpose_fours(self, rows: [V; 4]) -> [V; 4] {
            let [a, b, c, d] = rows;
            let (e, f) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let (g, h) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            [
                _mm512_unpacklo_epi64(e, g),
                _mm512_unpackhi_epi64(e, g),
                _mm512_unpacklo_epi64(f, h),
                _mm512_unpackhi_epi64(f, h),
            ]
        }
        // `_mm512_cvtph_ps` asks for `{sae}`, with which the instruction cannot take its operand from memory.
        fn widen(self, halves: __m256i) -> V { cast(_mm512_cvt_roundph_ps::<_MM_FROUND_CUR_DIRECTION>(halves)) }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn pin(mut a: V) -> V {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(zmm_reg) a, options(nomem, nostack, preserves_flags)) };
    a
}

/// The compiler would split the intrinsic into a product and an addition, to shorten a chain that no microkernel has.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn add_dot16(mut sum: V, a: V, b: V) -> V {
    // SAFETY: the instruction is among the enabled features, and touches only these registers.
    unsafe {
        asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

impl BytePairs for Avx512 {}

impl ByteDot for Avx512Vnni {
    type Lanes = Avx512;
    type Sum = V;
    const WIDE_SUMS: bool = true;
    const FUSES_DOT16: bool = true;

    intrinsics! {
        fn lanes(self) -> Avx512 { Avx512(()) }
        fn start(self, word: u32) -> V { self.lanes().splat(word) }
        fn add_step(self, sum: V, codes: V, words: &[u32; 4], index: usize) -> V {
            _mm512_dpbusd_epi32(sum, codes, self.lanes().splat(words[index]))
        }
        fn total(self, sum: V) -> V { sum }
        fn add_dot16(self, sum: V, a: V, b: V) -> V { add_dot16(sum, a, b) }
    }
}

token! {
    /// Only AMD has SSE4a. Intel's `vdpbf16ps` is slower than the two multiply-adds that it stands for.
    Avx512Bf16: "avx2", "f16c", "fma", "avx512f", "avx512bw", "avx512bf16", "sse4a"
}

impl PairDot for Avx512Bf16 {
    type Lanes = Avx512;

    intrinsics! {
        fn lanes(self) -> Avx512 { Avx512(()) }
        fn add_pairs(self, sum: V, a: V, b: V) -> V { cast(_mm512_dpbf16_ps(cast(sum), cast(a), cast(b))) }
        fn min16(self, a: V, b: V) -> V { _mm512_min_epu16(a, b) }
    }
}
