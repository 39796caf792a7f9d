//! Each tier's routines for products.
//!
//! A row names two register tiles, each by its instructions, its rows of activations and its strips of weights. The
//! exact tile adds the strips that it reads at once from a transposed view. The SSE tiers do without the routines for
//! few rows, which take longest to build.
#![allow(unused_imports, reason = "some architectures have no tier")]

use super::exact::routines::ExactRoutines as Exact;
use super::int8::dot_tile::DotTile;
#[cfg(target_arch = "aarch64")]
use super::int8::matrix_tile::MatrixTile;
use super::routines::ProductRoutines as Routines;
use crate::cpu::tiers::{Tier, per_tier};

#[inline(never)]
pub(crate) fn routines(tier: Tier) -> &'static Routines {
    per_tier! {
        tier,
        x86_64 {
            Sse41 => Routines::new::<DotTile<sse::Xmm<sse::Sse41>, 4, 2, false>>(
                Exact::of::<sse::Xmm<sse::Sse41>, 4, 2, 4>().without_direct()
            ),
            Sse41Fma => Routines::new::<DotTile<sse::Xmm<sse::Sse41>, 4, 2, false>>(
                Exact::of::<sse::Xmm<sse::Sse41Fma>, 4, 2, 4>().without_direct()
            ),
            Avx2 => Routines::new::<DotTile<avx2::Avx2, 4, 2>>(Exact::of::<avx2::Avx2, 6, 2, 4>()),
            AvxVnni => Routines::new::<DotTile<avx2::AvxVnni, 6, 2>>(Exact::of::<avx2::Avx2, 6, 2, 4>()),
            Avx512 => Routines::new::<DotTile<avx512::Avx512, 6, 2>>(Exact::of::<avx512::Avx512, 12, 2, 4>()),
            Avx512Vnni => Routines::new::<DotTile<avx512::Avx512Vnni, 6, 2>>(
                Exact::of::<avx512::Avx512, 12, 2, 4>().with_pair_dot::<avx512::Avx512Bf16, 12, 2>()
            ),
        }
        aarch64 {
            Neon => Routines::new::<DotTile<neon::Neon, 4, 2>>(Exact::of::<neon::Neon, 8, 2, 4>()),
            Dotprod => Routines::new::<DotTile<neon::Dotprod, 4, 2>>(Exact::of::<neon::Neon, 8, 2, 4>()),
            I8mm => Routines::new::<MatrixTile<neon::I8mm, 2>>(Exact::of::<neon::Neon, 8, 2, 4>()),
        }
        wasm32 {
            Simd128 => Routines::new::<DotTile<wasm::Simd128, 4, 2>>(Exact::of::<wasm::Simd128, 4, 2, 4>()),
        }
        models {
            Avx512 => Routines::new::<DotTile<model::Model<16>, 6, 2>>(Exact::of::<model::Model<16>, 12, 2, 4>()),
            Avx512Vnni => Routines::new::<DotTile<model::Wide<16>, 6, 2>>(
                Exact::of::<model::Model<16>, 12, 2, 4>().with_pair_dot::<model::Wide<16>, 12, 2>()
            ),
            // The panels of these two tiles do not line up.
            OtherShapes | BrokenAttention => Routines::new::<DotTile<model::Wide<8>, 4, 3>>(
                Exact::of::<model::Model<8>, 3, 5, 5>()
            ),
        }
    }
}
