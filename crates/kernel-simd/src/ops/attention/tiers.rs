//! Each tier's routines for attention. A row names the lanes, and the rows and the strips of the microkernel for many
//! queries.

use super::routines::AttentionRoutines as Routines;
use crate::cpu::tiers::{Tier, per_tier};

#[inline(never)]
pub(crate) fn routines(tier: Tier) -> &'static Routines {
    per_tier! {
        tier,
        x86_64 {
            Sse41 => Routines::of::<sse::Xmm<sse::Sse41>, 4, 2>(),
            Sse41Fma => Routines::of::<sse::Xmm<sse::Sse41Fma>, 4, 2>(),
            Avx2 | AvxVnni => Routines::of::<avx2::Avx2, 4, 3>(),
            Avx512 | Avx512Vnni => Routines::of::<avx512::Avx512, 8, 3>(),
        }
        aarch64 {
            Neon | Dotprod | I8mm => Routines::of::<neon::Neon, 4, 4>(),
        }
        wasm32 {
            Simd128 => Routines::of::<wasm::Simd128, 4, 2>(),
        }
        models {
            Avx512 | Avx512Vnni => Routines::of::<model::Model<16>, 8, 3>(),
            OtherShapes => Routines::of::<model::Model<8>, 2, 5>(),
            BrokenAttention => Routines { normalize: |_| {}, ..Routines::of::<model::Model<8>, 2, 5>() },
        }
    }
}
