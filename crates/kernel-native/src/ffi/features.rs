//! This CPU's vector instructions, in ggml's words.

use std::ffi::c_int;

use super::dylib::Dylib;

pub(crate) struct HostFeature {
    pub(crate) name: &'static str,
    pub(crate) present: bool,
}

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub(crate) fn host_features() -> Vec<HostFeature> {
    macro_rules! detect {
        ($($name:literal = $feature:tt),*) => {
            vec![$(HostFeature { name: $name, present: std::arch::is_x86_feature_detected!($feature) }),*]
        };
    }
    detect! {
        "SSSE3" = "ssse3", "AVX" = "avx", "AVX2" = "avx2", "F16C" = "f16c", "FMA" = "fma", "AVX_VNNI" = "avxvnni",
        "AVX512" = "avx512f", "AVX512_VBMI" = "avx512vbmi", "AVX512_VNNI" = "avx512vnni", "AVX512_BF16" = "avx512bf16"
    }
}

#[cfg(target_arch = "aarch64")]
pub(crate) fn host_features() -> Vec<HostFeature> {
    use std::arch::is_aarch64_feature_detected as has;
    let features = [("NEON", has!("neon")), ("DOTPROD", has!("dotprod")), ("MATMUL_INT8", has!("i8mm"))];
    features.into_iter().map(|(name, present)| HostFeature { name, present }).collect()
}

#[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) fn host_features() -> Vec<HostFeature> {
    Vec::new()
}

/// An instruction set that the backend was built for and this CPU lacks. It is asked through functions that return a
/// constant, before any code of the backend's that might use those instructions.
pub(super) fn unrunnable(backend: Dylib) -> Option<&'static str> {
    host_features().into_iter().filter(|feature| !feature.present).map(|feature| feature.name).find(|name| {
        let symbol = format!("ggml_cpu_has_{}", name.to_lowercase());
        // SAFETY: each `ggml_cpu_has_*` is an `int (void)` with no preconditions.
        unsafe { backend.function::<unsafe extern "C" fn() -> c_int>(&symbol).is_some_and(|has| has() != 0) }
    })
}
