//! NEON: 4 lanes. The dotprod extension adds a wider dot product to them, and i8mm a product of matrices.

use std::arch::aarch64::*;
use std::arch::asm;

use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::matrix::ByteMatrix;
use crate::isa::memory::{cast, read};
use crate::isa::rows::LaneBytes;
use crate::isa::token::{intrinsics, token};

type V = uint32x4_t;

token!(Neon: "neon");
token!(Dotprod: "neon", "dotprod");
token!(I8mm: "neon", "dotprod", "i8mm");

// SAFETY: `splat` and `and` are the instructions of those names.
unsafe impl Lanes for Neon {
    type V = V;
    const REGISTERS: usize = 32;
    const SIGNED_CODES: bool = true;

    intrinsics! {
        fn splat(self, word: u32) -> V { vdupq_n_u32(word) }
        fn and(self, a: V, b: V) -> V { vandq_u32(a, b) }
        fn or(self, a: V, b: V) -> V { vorrq_u32(a, b) }
        fn xor(self, a: V, b: V) -> V { veorq_u32(a, b) }
        fn shl(self, a: V, bits: usize) -> V { vshlq_u32(a, vdupq_n_s32(bits as i32)) }
        fn shr(self, a: V, bits: usize) -> V { vshlq_u32(a, vdupq_n_s32(-(bits as i32))) }
        fn sar(self, a: V, bits: usize) -> V { cast(vshlq_s32(cast(a), vdupq_n_s32(-(bits as i32)))) }
        fn add8(self, a: V, b: V) -> V { cast(vaddq_u8(cast(a), cast(b))) }
        fn add16(self, a: V, b: V) -> V { cast(vaddq_u16(cast(a), cast(b))) }
        fn add32(self, a: V, b: V) -> V { vaddq_u32(a, b) }
        fn max32(self, a: V, b: V) -> V { cast(vmaxq_s32(cast(a), cast(b))) }
        fn narrow(self, v: [V; 4]) -> V {
            cast(vuzp1q_u8(cast(vuzp1q_u16(cast(v[0]), cast(v[1]))), cast(vuzp1q_u16(cast(v[2]), cast(v[3])))))
        }
        fn greater8(self, a: V, b: V) -> V { cast(vcgtq_s8(cast(a), cast(b))) }
        fn min8(self, a: V, b: V) -> V { cast(vminq_u8(cast(a), cast(b))) }
        fn zip8(self, a: V, b: V) -> [V; 2] {
            [cast(vzip1q_u8(cast(a), cast(b))), cast(vzip2q_u8(cast(a), cast(b)))]
        }
        fn mul16(self, a: V, b: V) -> V { cast(vmulq_u16(cast(a), cast(b))) }
        fn mul32(self, a: V, b: V) -> V { vmulq_u32(a, b) }
        fn dot16(self, a: V, b: V) -> V {
            let low = vmull_s16(vmovn_s32(cast(a)), vmovn_s32(cast(b)));
            cast(vmlal_s16(low, vshrn_n_s32::<16>(cast(a)), vshrn_n_s32::<16>(cast(b))))
        }
        fn split_bytes(self, a: V) -> [V; 2] {
            [cast(vshrq_n_s16::<8>(vshlq_n_s16::<8>(cast(a)))), cast(vshrq_n_s16::<8>(cast(a)))]
        }
        fn table(self, bytes: &[u8; 16]) -> V { cast(*bytes) }
        fn shuffle(self, table: V, indices: V) -> V { cast(vqtbl1q_u8(cast(table), cast(indices))) }
        fn transpose(self, strip: LaneBytes<'_>) -> [V; 4] {
            let [a, b, c, d] = [read(strip.row(0)), read(strip.row(1)), read(strip.row(2)), read(strip.row(3))];
            let (e, f, g, h) = (vzip1q_u32(a, c), vzip2q_u32(a, c), vzip1q_u32(b, d), vzip2q_u32(b, d));
            [vzip1q_u32(e, g), vzip2q_u32(e, g), vzip1q_u32(f, h), vzip2q_u32(f, h)]
        }
        fn zip(self, a: V, b: V) -> [V; 2] { [vzip1q_u32(a, b), vzip2q_u32(a, b)] }
        fn load_u16(self, bytes: &[u8]) -> V { vmovl_u16(read(bytes)) }
        fn load_i8(self, bytes: &[u8]) -> V { cast(vmovl_s16(vget_low_s16(vmovl_s8(cast(vdup_n_u32(read(bytes))))))) }
        fn load_f16(self, bytes: &[u8]) -> V { widen(read(bytes)) }
        fn f16_pair(self, a: V) -> [V; 2] { [widen(vmovn_u32(a)), widen(vshrn_n_u32::<16>(a))] }
        fn to_f32(self, a: V) -> V { cast(vcvtq_f32_s32(cast(a))) }
        fn add(self, a: V, b: V) -> V { cast(vaddq_f32(cast(a), cast(b))) }
        fn sub(self, a: V, b: V) -> V { cast(vsubq_f32(cast(a), cast(b))) }
        fn mul(self, a: V, b: V) -> V { cast(vmulq_f32(cast(a), cast(b))) }
        fn div(self, a: V, b: V) -> V { cast(vdivq_f32(cast(a), cast(b))) }
        fn madd(self, a: V, b: V, c: V) -> V { cast(vfmaq_f32(cast(c), cast(a), cast(b))) }
        fn max(self, a: V, b: V) -> V { vbslq_u32(vcgtq_f32(cast(b), cast(a)), b, a) }
        fn zero_below(self, a: V, limit: V, value: V) -> V { vbicq_u32(value, vcltq_f32(cast(a), cast(limit))) }
    }
}

#[inline(always)]
fn widen(halves: uint16x4_t) -> V {
    let floats;
    // SAFETY: `fcvtl` is in the base architecture, and touches only these registers.
    unsafe { asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack)) }
    floats
}

/// Each product has 16 bits of its own, and pairs are added only at the end of a chain.
impl ByteDot for Neon {
    type Lanes = Self;
    type Sum = [int16x8_t; 2];
    const WIDE_SUMS: bool = false;

    intrinsics! {
        fn lanes(self) -> Self { self }
        fn start(self, word: u32) -> Self::Sum { [vzip1q_s16(cast(self.splat(word)), vdupq_n_s16(0)); 2] }
        fn add_step(self, sum: Self::Sum, codes: V, words: &[u32; 4], index: usize) -> Self::Sum {
            let (codes, x): (int8x16_t, int8x16_t) = (cast(codes), cast(self.splat(words[index])));
            [vmlal_s8(sum[0], vget_low_s8(codes), vget_low_s8(x)), vmlal_high_s8(sum[1], codes, x)]
        }
        fn total(self, sum: Self::Sum) -> V { cast(vpaddlq_s16(vpaddq_s16(sum[0], sum[1]))) }
    }
}

/// The intrinsic is not stable. This is not marked pure, so that steps keep their order: the compiler would otherwise
/// finish one row at a time, in one long chain, with every code held in a register.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const LANE: usize>(mut sum: V, codes: V, words: V) -> V {
    // SAFETY: this function has the feature, and `sdot` touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]", inout(vreg) sum, in(vreg) codes, in(vreg) words, const LANE,
             options(nomem, nostack, preserves_flags));
    }
    sum
}

impl ByteDot for Dotprod {
    type Lanes = Neon;
    type Sum = V;
    const WIDE_SUMS: bool = true;

    intrinsics! {
        fn lanes(self) -> Neon { Neon(()) }
        fn start(self, word: u32) -> V { vdupq_n_u32(word) }
        fn add_step(self, sum: V, codes: V, words: &[u32; 4], index: usize) -> V {
            match index {
                0 => sdot::<0>(sum, codes, cast(*words)),
                1 => sdot::<1>(sum, codes, cast(*words)),
                2 => sdot::<2>(sum, codes, cast(*words)),
                _ => sdot::<3>(sum, codes, cast(*words)),
            }
        }
        fn total(self, sum: V) -> V { sum }
    }
}

/// The intrinsic is not stable. Like [`sdot`], this keeps its order.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sums: V, a: V, b: V) -> V {
    // SAFETY: this function has the feature, and `smmla` touches only these registers.
    unsafe {
        asm!("smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b,
             options(nomem, nostack, preserves_flags));
    }
    sums
}

/// The compiler would turn the intrinsic into a copy and an insertion.
#[inline(always)]
fn low_halves(a: V, b: V) -> V {
    let halves;
    // SAFETY: `zip1` is in the base architecture, and touches only these registers.
    unsafe {
        asm!("zip1 {:v}.2d, {:v}.2d, {:v}.2d", lateout(vreg) halves, in(vreg) a, in(vreg) b,
             options(pure, nomem, nostack, preserves_flags));
    }
    halves
}

impl ByteMatrix for I8mm {
    type Dot = Dotprod;

    intrinsics! {
        fn dot(self) -> Dotprod { Dotprod(()) }
        fn add_product(self, sums: V, a: V, b: V) -> V { smmla(sums, a, b) }
        fn zip_halves(self, a: V, b: V) -> [V; 2] { [low_halves(a, b), cast(vzip2q_u64(cast(a), cast(b)))] }
        fn splat_halves(self, a: u32, b: u32) -> V {
            let both = cast([a, b, 0, 0]);
            vzip1q_u32(both, both)
        }
    }

    #[inline(always)]
    fn hide<T>(self, reference: &T) -> &T {
        let mut pointer = std::ptr::from_ref(reference);
        // SAFETY: there is no instruction, so the pointer is still the reference.
        unsafe {
            asm!("/* {} */", inout(reg) pointer, options(readonly, nostack, preserves_flags));
            &*pointer
        }
    }
}
