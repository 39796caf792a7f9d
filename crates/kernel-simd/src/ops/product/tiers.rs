//! Each tier's routines for products.
//!
//! A row names two microkernels, each by its instructions, its rows of activations and its strips of weights. The
//! exact microkernel adds the strips that it reads at once from a transposed view. The SSE tiers do without the
//! routines for few rows, which take longest to build.

use super::exact::routines::ExactRoutines as Exact;
use super::int8::dot_microkernel::DotMicrokernel;
#[cfg(all(target_arch = "aarch64", not(test)))]
use super::int8::matrix_microkernel::MatrixMicrokernel;
use super::routines::ProductRoutines as Routines;
use crate::cpu::tiers::{Tier, per_tier};

#[inline(never)]
pub(crate) fn routines(tier: Tier) -> &'static Routines {
    per_tier! {
        tier,
        x86_64 {
            Sse41 => Routines::new::<DotMicrokernel<sse::Xmm<sse::Sse41>, 4, 2, false>>(
                Exact::basic::<sse::Xmm<sse::Sse41>, 4, 2>()
            ),
            Sse41Fma => Routines::new::<DotMicrokernel<sse::Xmm<sse::Sse41>, 4, 2, false>>(
                Exact::basic::<sse::Xmm<sse::Sse41Fma>, 4, 2>()
            ),
            Avx2 => Routines::new::<DotMicrokernel<avx2::Avx2, 4, 2>>(Exact::of::<avx2::Avx2, 6, 2, 4>()),
            AvxVnni => Routines::new::<DotMicrokernel<avx2::AvxVnni, 6, 2>>(Exact::of::<avx2::Avx2, 6, 2, 4>()),
            Avx512 => Routines::new::<DotMicrokernel<avx512::Avx512, 6, 2>>(Exact::of::<avx512::Avx512, 12, 2, 4>()),
            Avx512Vnni => Routines::new::<DotMicrokernel<avx512::Avx512Vnni, 6, 2>>(
                Exact::of::<avx512::Avx512, 12, 2, 4>().with_pair_dot::<avx512::Avx512Bf16, 12, 2>()
            ),
        }
        aarch64 {
            Neon => Routines::new::<DotMicrokernel<neon::Neon, 4, 2>>(Exact::of::<neon::Neon, 8, 2, 4>()),
            Dotprod => Routines::new::<DotMicrokernel<neon::Dotprod, 4, 2>>(Exact::of::<neon::Neon, 8, 2, 4>()),
            I8mm => Routines::new::<MatrixMicrokernel<neon::I8mm, 2>>(Exact::of::<neon::Neon, 8, 2, 4>()),
        }
        wasm32 {
            Simd128 => Routines::new::<DotMicrokernel<wasm::Simd128, 4, 2>>(Exact::of::<wasm::Simd128, 4, 2, 4>()),
        }
        models {
            Avx512 => Routines::new::<DotMicrokernel<model::Model<16>, 6, 2>>(Exact::of::<model::Model<16>, 12, 2, 4>()),
            Avx512Vnni => Routines::new::<DotMicrokernel<model::Wide<16>, 6, 2>>(
                Exact::of::<model::Model<16>, 12, 2, 4>().with_pair_dot::<model::Wide<16>, 12, 2>()
            ),
            // The panels of these two microkernels do not line up.
            OtherShapes | BrokenAttention => Routines::new::<DotMicrokernel<model::Wide<8>, 4, 3>>(
                Exact::of::<model::Model<8>, 3, 5, 5>()
            ),
        }
    }
}
