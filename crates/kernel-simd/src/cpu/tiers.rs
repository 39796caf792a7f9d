//! The table of tiers. A *tier* is a set of instructions that the kernels are compiled for. Each family of operations
//! has a table of its own, made with [`per_tier`], which gives every tier its routines.
//!
//! The unit tests have tiers of plain-Rust lanes in place of the real ones, which the tests in `tests/` run. So the
//! real tiers are compiled only once.

use kernel_api::{Capabilities, Target};

/// Whether a tier must give the known answers on this CPU before it is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    /// CI runs its instructions, on hardware or in an emulator.
    NotNeeded,
    /// CI seldom or never lands on a CPU with its instructions.
    KnownAnswer,
}

macro_rules! tiers {
    ($(#[cfg($built:meta)] $tier:ident: $token:ty, $check:ident, $target:expr;)+) => {
        /// A tier that is part of this build.
        #[derive(Clone, Copy)]
        pub(crate) enum Tier {
            $(#[cfg(all($built, not(test)))] $tier,)+
            #[cfg(test)]
            Model(ModelTier),
        }

        /// Every tier of every architecture, whether it is built or not.
        pub(crate) const TARGETS: &[Target] = &[$($target),+];

        /// For each of [`TARGETS`]: the tier, if it is built and this CPU has its instructions.
        pub(crate) const DETECTORS: [(fn() -> Option<Tier>, Check); TARGETS.len()] = [$({
            #[cfg(all($built, not(test)))]
            let detect = || <$token as crate::isa::token::Token>::detect().map(|_| Tier::$tier);
            #[cfg(not(all($built, not(test))))]
            let detect = || None;
            (detect, Check::$check)
        }),+];
    };
}

const fn target(name: &'static str, architecture: &'static str, tier: u8, requires: &'static [&'static str]) -> Target {
    Target::new(name, architecture, Capabilities::new(requires)).with_tier(tier)
}

const CHECKED: &str = "hardware, a plain-Rust lane model, and a known-answer check before it is selected";

// A row has the tier's name, the token that proves all its instructions, its check, and what the manual says of it.
tiers! {
    #[cfg(target_arch = "x86_64")]
    Sse41: crate::isa::sse::Sse41, NotNeeded,
    target("sse4.1", "x86_64", 1, &["sse4.1", "ssse3"]).verified_by("hardware, and qemu as Nehalem and SandyBridge");

    #[cfg(target_arch = "x86_64")]
    Sse41Fma: crate::isa::sse::Sse41Fma, NotNeeded,
    target("sse4.1+fma", "x86_64", 1, &["fma", "sse4.1", "ssse3"]).verified_by("hardware, and qemu as Haswell without F16C");

    #[cfg(target_arch = "x86_64")]
    Avx2: crate::isa::avx2::Avx2, NotNeeded,
    target("avx2", "x86_64", 2, &["avx2", "f16c", "fma"]).verified_by("hardware");

    #[cfg(target_arch = "x86_64")]
    AvxVnni: crate::isa::avx2::AvxVnni, KnownAnswer,
    target("avx-vnni", "x86_64", 3, &["avx2", "avxvnni", "f16c", "fma"]).verified_by(CHECKED);

    #[cfg(target_arch = "x86_64")]
    Avx512: crate::isa::avx512::Avx512, KnownAnswer,
    target("avx512", "x86_64", 4, &["avx2", "avx512bw", "avx512f", "f16c", "fma"]).verified_by(CHECKED);

    #[cfg(target_arch = "x86_64")]
    Avx512Vnni: crate::isa::avx512::Avx512Vnni, KnownAnswer,
    target("avx512-vnni", "x86_64", 5, &["avx2", "avx512bw", "avx512f", "avx512vnni", "f16c", "fma"]).verified_by(CHECKED);

    #[cfg(target_arch = "aarch64")]
    Neon: crate::isa::neon::Neon, NotNeeded,
    target("neon", "aarch64", 1, &["fma", "neon"]).verified_by("qemu as cortex-a53");

    #[cfg(target_arch = "aarch64")]
    Dotprod: crate::isa::neon::Dotprod, NotNeeded,
    target("neon-dotprod", "aarch64", 2, &["dotprod", "fma", "neon"]).verified_by("qemu as cortex-a76");

    #[cfg(target_arch = "aarch64")]
    I8mm: crate::isa::neon::I8mm, KnownAnswer,
    target("neon-i8mm", "aarch64", 3, &["dotprod", "fma", "i8mm", "neon"])
        .verified_by("qemu as max, and a known-answer check before it is selected");

    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    Simd128: crate::isa::wasm::Simd128, NotNeeded,
    target("simd128", "wasm32", 1, &["simd128"]).verified_by("Node");
}

/// The tiers of the unit tests.
#[cfg(test)]
#[derive(Clone, Copy)]
pub(crate) enum ModelTier {
    Avx512,
    Avx512Vnni,
    /// AVX-VNNI's width and dot product, in microkernels of shapes that no real tier has.
    OtherShapes,
    /// The same, with a fault in attention.
    BrokenAttention,
}

/// A `&'static` to the constant that a table has for a tier. It does not compile if a tier of this build has no row.
///
/// The rows come by architecture, and may name its files in `isa/`, as in `avx2::Avx2`.
macro_rules! per_tier {
    (
        $tier:expr,
        x86_64 { $($($x86:ident)|+ => $x86_row:expr,)+ }
        aarch64 { $($($arm:ident)|+ => $arm_row:expr,)+ }
        wasm32 { $($($wasm:ident)|+ => $wasm_row:expr,)+ }
        models { $($($model:ident)|+ => $model_row:expr,)+ }
    ) => {{
        #[allow(unused_imports, reason = "a table need not use every instruction set")]
        #[cfg(target_arch = "x86_64")]
        use crate::isa::{avx2, avx512, sse};
        #[allow(unused_imports, reason = "the unit tests build no real tier")]
        #[cfg(target_arch = "aarch64")]
        use crate::isa::neon;
        #[cfg(all(target_arch = "wasm32", target_feature = "simd128", not(test)))]
        use crate::isa::wasm;
        #[cfg(test)]
        use crate::{cpu::tiers::ModelTier, isa::model};
        match $tier {
            $(#[cfg(all(target_arch = "x86_64", not(test)))]
            $(Tier::$x86)|+ => &const { $x86_row },)+
            $(#[cfg(all(target_arch = "aarch64", not(test)))]
            $(Tier::$arm)|+ => &const { $arm_row },)+
            $(#[cfg(all(target_arch = "wasm32", target_feature = "simd128", not(test)))]
            $(Tier::$wasm)|+ => &const { $wasm_row },)+
            $(#[cfg(test)]
            Tier::Model($(ModelTier::$model)|+) => &const { $model_row },)+
        }
    }};
}
pub(crate) use per_tier;

/// As [`per_tier`], for routines that depend on nothing but the lanes: `Routines::of::<L>()`.
macro_rules! per_lanes {
    ($tier:expr, $routines:ident) => {
        $crate::cpu::tiers::per_tier! {
            $tier,
            x86_64 {
                Sse41 => $routines::of::<sse::Xmm<sse::Sse41>>(),
                Sse41Fma => $routines::of::<sse::Xmm<sse::Sse41Fma>>(),
                Avx2 | AvxVnni => $routines::of::<avx2::Avx2>(),
                Avx512 | Avx512Vnni => $routines::of::<avx512::Avx512>(),
            }
            aarch64 {
                Neon | Dotprod | I8mm => $routines::of::<neon::Neon>(),
            }
            wasm32 {
                Simd128 => $routines::of::<wasm::Simd128>(),
            }
            models {
                Avx512 | Avx512Vnni => $routines::of::<model::Model<16>>(),
                OtherShapes | BrokenAttention => $routines::of::<model::Model<8>>(),
            }
        }
    };
}
pub(crate) use per_lanes;
