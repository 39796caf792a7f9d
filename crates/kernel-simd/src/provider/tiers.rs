//! The table of tiers. Every row exists on every target, and has routines where its architecture is the one built.
//!
//! A row names three register tiles, each by its instructions, its rows and its strips. The exact tile adds the strips
//! that it reads at once from a transposed view. The SSE tiers do without the routines for few rows, which take longest to
//! build.
#![allow(unused_imports, reason = "some architectures have no tier")]

use kernel_api::{Capabilities, Target};

use super::routines::Tier;
use crate::ops::attention::routines::AttentionRoutines;
use crate::ops::product::exact::routines::ExactRoutines;
use crate::ops::product::int8::dot_tile::DotTile;
#[cfg(target_arch = "aarch64")]
use crate::ops::product::int8::matrix_tile::MatrixTile;
#[cfg(target_arch = "aarch64")]
use crate::isa::neon::{Dotprod, I8mm, Neon};
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
use crate::isa::wasm::Simd128;
#[cfg(target_arch = "x86_64")]
use crate::isa::{
    avx2::{Avx2, AvxVnni},
    avx512::{Avx512, Avx512Bf16, Avx512Vnni},
    sse::{Sse41, Sse41Fma, Xmm},
};

/// Whether a tier must give the known answer on this CPU before it is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    /// CI runs its instructions, on hardware or in an emulator.
    NotNeeded,
    /// CI seldom or never lands on a CPU with its instructions.
    KnownAnswer,
}

macro_rules! tiers {
    ($($target:expr, $check:ident, #[cfg($built:meta)] int8: $int8:ty, exact: $exact:expr, attention: $attention:expr;)+) => {
        pub(crate) const TARGETS: &[Target] = &[$($target),+];

        /// In the order of [`TARGETS`].
        pub(crate) static TIERS: [Option<(&Tier, Check)>; TARGETS.len()] = [$({
            #[cfg($built)]
            let tier = Some((&const { Tier::new::<$int8>($exact, $attention) }, Check::$check));
            #[cfg(not($built))]
            let tier = None;
            tier
        }),+];
    };
}

const fn target(name: &'static str, architecture: &'static str, tier: u8, requires: &'static [&'static str]) -> Target {
    Target::new(name, architecture, Capabilities::new(requires)).with_tier(tier)
}

const CHECKED: &str = "hardware, a plain-Rust lane model, and a known-answer check before it is selected";

tiers! {
    target("sse4.1", "x86_64", 1, &["sse4.1", "ssse3"]).verified_by("hardware, and qemu as Nehalem and SandyBridge"),
    NotNeeded, #[cfg(target_arch = "x86_64")]
    int8: DotTile<Xmm<Sse41>, 4, 2, false>,
    exact: ExactRoutines::of::<Xmm<Sse41>, 4, 2, 4>().without_direct(),
    attention: AttentionRoutines::of::<Xmm<Sse41>, 4, 2>();

    target("sse4.1+fma", "x86_64", 1, &["fma", "sse4.1", "ssse3"]).verified_by("hardware, and qemu as Haswell without F16C"),
    NotNeeded, #[cfg(target_arch = "x86_64")]
    int8: DotTile<Xmm<Sse41>, 4, 2, false>,
    exact: ExactRoutines::of::<Xmm<Sse41Fma>, 4, 2, 4>().without_direct(),
    attention: AttentionRoutines::of::<Xmm<Sse41Fma>, 4, 2>();

    target("avx2", "x86_64", 2, &["avx2", "f16c", "fma"]).verified_by("hardware"),
    NotNeeded, #[cfg(target_arch = "x86_64")]
    int8: DotTile<Avx2, 4, 2>,
    exact: ExactRoutines::of::<Avx2, 6, 2, 4>(),
    attention: AttentionRoutines::of::<Avx2, 4, 3>();

    target("avx-vnni", "x86_64", 3, &["avx2", "avxvnni", "f16c", "fma"]).verified_by(CHECKED),
    KnownAnswer, #[cfg(target_arch = "x86_64")]
    int8: DotTile<AvxVnni, 6, 2>,
    exact: ExactRoutines::of::<Avx2, 6, 2, 4>(),
    attention: AttentionRoutines::of::<Avx2, 4, 3>();

    target("avx512", "x86_64", 4, &["avx2", "avx512bw", "avx512f", "f16c", "fma"]).verified_by(CHECKED),
    KnownAnswer, #[cfg(target_arch = "x86_64")]
    int8: DotTile<Avx512, 6, 2>,
    exact: ExactRoutines::of::<Avx512, 12, 2, 4>(),
    attention: AttentionRoutines::of::<Avx512, 8, 3>();

    target("avx512-vnni", "x86_64", 5, &["avx2", "avx512bw", "avx512f", "avx512vnni", "f16c", "fma"]).verified_by(CHECKED),
    KnownAnswer, #[cfg(target_arch = "x86_64")]
    int8: DotTile<Avx512Vnni, 6, 2>,
    exact: ExactRoutines::of::<Avx512, 12, 2, 4>().with_pair_dot::<Avx512Bf16, 12, 2>(),
    attention: AttentionRoutines::of::<Avx512, 8, 3>();

    target("neon", "aarch64", 1, &["fma", "neon"]).verified_by("qemu as cortex-a53"),
    NotNeeded, #[cfg(target_arch = "aarch64")]
    int8: DotTile<Neon, 4, 2>,
    exact: ExactRoutines::of::<Neon, 8, 2, 4>(),
    attention: AttentionRoutines::of::<Neon, 4, 4>();

    target("neon-dotprod", "aarch64", 2, &["dotprod", "fma", "neon"]).verified_by("qemu as cortex-a76"),
    NotNeeded, #[cfg(target_arch = "aarch64")]
    int8: DotTile<Dotprod, 4, 2>,
    exact: ExactRoutines::of::<Neon, 8, 2, 4>(),
    attention: AttentionRoutines::of::<Neon, 4, 4>();

    target("neon-i8mm", "aarch64", 3, &["dotprod", "fma", "i8mm", "neon"])
        .verified_by("qemu as max, and a known-answer check before it is selected"),
    KnownAnswer, #[cfg(target_arch = "aarch64")]
    int8: MatrixTile<I8mm, 2>,
    exact: ExactRoutines::of::<Neon, 8, 2, 4>(),
    attention: AttentionRoutines::of::<Neon, 4, 4>();

    target("simd128", "wasm32", 1, &["simd128"]).verified_by("Node"),
    NotNeeded, #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    int8: DotTile<Simd128, 4, 2>,
    exact: ExactRoutines::of::<Simd128, 4, 2, 4>(),
    attention: AttentionRoutines::of::<Simd128, 4, 2>();
}
