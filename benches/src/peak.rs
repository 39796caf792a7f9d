//! Loops that keep one resource busy, with the widest instructions that the CPU has.

use std::hint::black_box;

/// Enough independent chains to hide the latency of every multiplier, and few enough to stay in registers.
const CHAINS: usize = 12;
const STEPS: usize = 1 << 21;

/// Runs the chains, with `macs` multiply-adds in a step, and gives the number of operations.
#[inline(always)]
fn chains<V: Copy>(macs: usize, start: V, step: impl Fn(V) -> V) -> f64 {
    let mut values = black_box([start; CHAINS]);
    for _ in 0..STEPS {
        for value in &mut values {
            *value = step(*value);
        }
    }
    black_box(values);
    (2 * macs * CHAINS) as f64 * STEPS as f64
}

/// Reads `words` as that many interleaved streams, since one alone may not keep the prefetchers busy.
#[inline(always)]
fn read_streams(words: &[u64], streams: usize) {
    let (lines, mut sum) = (words.as_chunks::<16>().0, [0u64; 16]);
    let len = lines.len() / streams;
    for index in 0..len {
        for stream in 0..streams {
            let line = &lines[stream * len + index];
            for lane in 0..16 {
                sum[lane] ^= line[lane];
            }
        }
    }
    black_box(sum);
}

/// What the compiler makes of plain loops, where nothing below applies.
mod portable {
    use std::array::from_fn;

    use super::{black_box, chains};

    pub(super) fn f32() -> f64 {
        let half = black_box(0.5f32);
        chains(4, [1.0f32; 4], |value| from_fn(|lane| value[lane] * half + half))
    }

    pub(super) fn int8() -> f64 {
        let odd = black_box(3i16);
        chains(8, [1i16; 8], |value| from_fn(|lane| value[lane].wrapping_mul(value[lane]).wrapping_add(odd)))
    }
}

/// Makes `fn $name() -> f64`, which runs the first loop whose features the CPU has.
macro_rules! widest {
    ($(#[$doc:meta])* $name:ident, $fallback:path; $($arch:literal [$($feature:tt),+] => $body:expr;)*) => {
        $(#[$doc])*
        pub(crate) fn $name() -> f64 {
            $(
                #[cfg(target_arch = $arch)]
                if $(detected!($feature))&&+ {
                    $(#[target_feature(enable = $feature)])+
                    fn run() -> f64 {
                        $body
                    }
                    // SAFETY: the CPU has these features.
                    return unsafe { run() };
                }
            )*
            $fallback()
        }
    };
}

#[cfg(target_arch = "aarch64")]
use std::arch::{aarch64::*, is_aarch64_feature_detected as detected};
#[cfg(target_arch = "x86_64")]
use std::arch::{is_x86_feature_detected as detected, x86_64::*};

widest! {
    /// Keeps the f32 multipliers busy, and gives the number of operations.
    multiply_f32, portable::f32;
    "x86_64" ["avx512f"] => {
        let half = black_box(_mm512_set1_ps(0.5));
        chains(16, half, |value| _mm512_fmadd_ps(value, half, half))
    };
    "x86_64" ["avx2", "fma"] => {
        let half = black_box(_mm256_set1_ps(0.5));
        chains(8, half, |value| _mm256_fmadd_ps(value, half, half))
    };
    "aarch64" ["neon"] => {
        let half = black_box(vdupq_n_f32(0.5));
        chains(4, half, |value| vfmaq_f32(half, value, half))
    };
}

widest! {
    /// Keeps the int8 multipliers busy, and gives the number of operations. Without a dot-product instruction, a real
    /// kernel must also add and widen, so it cannot reach this.
    multiply_int8, portable::int8;
    "x86_64" ["avx512f", "avx512vnni"] => {
        let codes = black_box(_mm512_set1_epi8(3));
        chains(64, codes, |value| _mm512_dpbusd_epi32(value, codes, codes))
    };
    "x86_64" ["avx512bw"] => {
        let codes = black_box(_mm512_set1_epi8(3));
        chains(64, codes, |value| _mm512_maddubs_epi16(value, codes))
    };
    "x86_64" ["avx2", "avxvnni"] => {
        let codes = black_box(_mm256_set1_epi8(3));
        chains(32, codes, |value| _mm256_dpbusd_avx_epi32(value, codes, codes))
    };
    "x86_64" ["avx2"] => {
        let codes = black_box(_mm256_set1_epi8(3));
        chains(32, codes, |value| _mm256_maddubs_epi16(value, codes))
    };
    "x86_64" ["ssse3"] => {
        let codes = black_box(_mm_set1_epi8(3));
        chains(16, codes, |value| _mm_maddubs_epi16(value, codes))
    };
    "aarch64" ["dotprod"] => {
        let codes = black_box(vdupq_n_s8(3));
        chains(16, vdupq_n_s32(0), |mut value| {
            // SAFETY: the CPU has `sdot`, which touches only these registers.
            unsafe {
                std::arch::asm!("sdot {0:v}.4s, {1:v}.16b, {1:v}.16b", inout(vreg) value, in(vreg) codes, options(nomem, nostack));
            }
            value
        })
    };
}

/// Reads `words` once, as that many interleaved streams.
pub(crate) fn read(words: &[u64], streams: usize) {
    #[cfg(target_arch = "x86_64")]
    if detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn run(words: &[u64], streams: usize) {
            read_streams(words, streams);
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { run(words, streams) };
    }
    read_streams(words, streams);
}
