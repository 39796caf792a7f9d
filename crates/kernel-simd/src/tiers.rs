//! The table of tiers. Every row exists on every target, and has routines where its architecture is the one built.

use kernel_api::{Capabilities, Target};

#[allow(unused_imports, reason = "some architectures have no tier")]
use crate::isa;
use crate::routines::Routines;

macro_rules! tiers {
    ($($target:expr, #[cfg($built:meta)] $tier:ty, $lanes:ty;)+) => {
        pub(crate) const TARGETS: &[Target] = &[$($target),+];

        /// In the order of [`TARGETS`].
        pub(crate) static ROUTINES: [Option<&Routines>; TARGETS.len()] = [$({
            #[cfg($built)]
            let routines = Some(&const { Routines::of::<$tier, $lanes>() });
            #[cfg(not($built))]
            let routines = None;
            routines
        }),+];
    };
}

const fn target(name: &'static str, architecture: &'static str, tier: u8, requires: &'static [&'static str]) -> Target {
    Target::new(name, architecture, Capabilities::new(requires)).with_tier(tier)
}

const MODELLED: &str = "a plain-Rust lane model, and a known-answer check before it is selected";

tiers! {
    target("sse4.1", "x86_64", 1, &["sse4.1", "ssse3"]).verified_by("hardware, and qemu as Nehalem and SandyBridge"),
    #[cfg(target_arch = "x86_64")] isa::sse::Xmm<isa::sse::Sse41>, isa::sse::Xmm<isa::sse::Sse41>;

    target("sse4.1+fma", "x86_64", 1, &["fma", "sse4.1", "ssse3"]).verified_by("hardware, and qemu as Haswell without F16C"),
    #[cfg(target_arch = "x86_64")] isa::sse::Xmm<isa::sse::Sse41>, isa::sse::Xmm<isa::sse::Sse41Fma>;

    target("avx2", "x86_64", 2, &["avx2", "f16c", "fma"]).verified_by("hardware"),
    #[cfg(target_arch = "x86_64")] isa::avx2::Avx2, isa::avx2::Avx2;

    target("avx-vnni", "x86_64", 3, &["avx2", "avxvnni", "f16c", "fma"]).modelled_by(MODELLED),
    #[cfg(target_arch = "x86_64")] isa::avx2::AvxVnni, isa::avx2::Avx2;

    target("avx512", "x86_64", 4, &["avx2", "avx512bw", "avx512f", "f16c", "fma"]).modelled_by(MODELLED),
    #[cfg(target_arch = "x86_64")] isa::avx512::Avx512, isa::avx512::Avx512;

    target("avx512-vnni", "x86_64", 5, &["avx2", "avx512bw", "avx512f", "avx512vnni", "f16c", "fma"]).modelled_by(MODELLED),
    #[cfg(target_arch = "x86_64")] isa::avx512::Avx512Vnni, isa::avx512::Avx512;

    target("neon", "aarch64", 1, &["fma", "neon"]).verified_by("qemu as cortex-a53"),
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))] isa::neon::Neon, isa::neon::Neon;

    target("neon-dotprod", "aarch64", 2, &["dotprod", "fma", "neon"]).verified_by("qemu as cortex-a76 and max"),
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))] isa::neon::Dotprod, isa::neon::Neon;

    target("simd128", "wasm32", 1, &["simd128"]).verified_by("Node"),
    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))] isa::wasm::Simd128, isa::wasm::Simd128;
}
