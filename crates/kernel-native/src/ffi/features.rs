//! The instruction sets that ggml can be built for, in its words, and whether this CPU has them.

use std::ffi::c_int;

use super::dylib::Dylib;

pub(crate) struct InstructionSet {
    pub(crate) name: &'static str,
    /// The capability that a tier cap must allow for a build that uses it.
    pub(crate) capability: Option<&'static str>,
    /// Whether a build without it is far slower on a CPU that has it.
    pub(crate) matters_for_speed: bool,
}

const fn set(name: &'static str, capability: Option<&'static str>, matters_for_speed: bool) -> InstructionSet {
    InstructionSet { name, capability, matters_for_speed }
}

pub(crate) const INSTRUCTION_SETS: &[InstructionSet] = &[
    set("SSE3", Some("ssse3"), false),
    set("SSSE3", Some("ssse3"), true),
    set("AVX", Some("avx2"), true),
    set("AVX2", Some("avx2"), true),
    set("F16C", Some("f16c"), true),
    set("FMA", Some("fma"), true),
    set("BMI2", None, false),
    set("AVX_VNNI", Some("avxvnni"), true),
    set("AVX512", Some("avx512f"), true),
    set("AVX512_VBMI", Some("avx512f"), true),
    set("AVX512_VNNI", Some("avx512vnni"), true),
    set("AVX512_BF16", Some("avx512f"), true),
    set("AMX_INT8", Some("amx-int8"), false),
    set("NEON", Some("neon"), true),
    set("FP16_VA", None, false),
    set("DOTPROD", Some("dotprod"), true),
    set("MATMUL_INT8", Some("i8mm"), true),
    set("SVE", Some("sve"), false),
    set("SME", Some("sme"), false),
    set("SME2", Some("sme"), false),
];

/// Whether this CPU has an instruction set. `None` for those of other architectures, and where it cannot be asked.
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub(crate) fn host_has(name: &str) -> Option<bool> {
    use std::arch::is_x86_feature_detected as has;
    Some(match name {
        "SSE3" => has!("sse3"),
        "SSSE3" => has!("ssse3"),
        "AVX" => has!("avx"),
        "AVX2" => has!("avx2"),
        // Its instructions are illegal where the system has AVX switched off, which only the second test notices.
        "F16C" => has!("f16c") && has!("avx"),
        "FMA" => has!("fma"),
        "BMI2" => has!("bmi2"),
        "AVX_VNNI" => has!("avxvnni"),
        "AVX512" => has!("avx512f"),
        "AVX512_VBMI" => has!("avx512vbmi"),
        "AVX512_VNNI" => has!("avx512vnni"),
        "AVX512_BF16" => has!("avx512bf16"),
        // ggml's AMX code needs AVX-512 too. It asks the system's leave to use the tiles itself.
        "AMX_INT8" => {
            let listed = raw_cpuid::CpuId::new().get_extended_feature_info();
            has!("avx512f") && listed.is_some_and(|listed| listed.has_amx_tile() && listed.has_amx_int8())
        }
        _ => return None,
    })
}

#[cfg(target_arch = "aarch64")]
pub(crate) fn host_has(name: &str) -> Option<bool> {
    use std::arch::is_aarch64_feature_detected as has;
    Some(match name {
        "NEON" => has!("neon"),
        "FP16_VA" => has!("fp16"),
        "DOTPROD" => has!("dotprod"),
        "MATMUL_INT8" => has!("i8mm"),
        "SVE" => has!("sve"),
        // Stable Rust cannot detect SME. The bits are Linux's HWCAP2_SME and HWCAP2_SME2.
        #[cfg(any(target_os = "linux", target_os = "android"))]
        "SME" | "SME2" => {
            // SAFETY: this only reads the process's auxiliary vector.
            let bits = unsafe { libc::getauxval(libc::AT_HWCAP2) };
            bits >> (if name == "SME" { 23 } else { 37 }) & 1 == 1
        }
        #[cfg(target_vendor = "apple")]
        "SME" | "SME2" => {
            let key = if name == "SME" { c"hw.optional.arm.FEAT_SME" } else { c"hw.optional.arm.FEAT_SME2" };
            let (mut value, mut len) = (0u32, size_of::<u32>());
            // SAFETY: the key is a C string, and `value` has room for `len` bytes. An unknown key leaves it 0.
            unsafe { libc::sysctlbyname(key.as_ptr(), (&raw mut value).cast(), &mut len, std::ptr::null_mut(), 0) };
            value != 0
        }
        _ => return None,
    })
}

#[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) fn host_has(_: &str) -> Option<bool> {
    None
}

/// An instruction set that the backend was built for and this CPU lacks. It is asked through functions that return a
/// constant, before any code of the backend's that might use those instructions.
pub(super) fn unrunnable(backend: Dylib) -> Option<&'static str> {
    // SAFETY: each `ggml_cpu_has_*` is an `int (void)` with no preconditions.
    first_lacking(host_has, |symbol| unsafe {
        backend.function::<unsafe extern "C" fn() -> c_int>(symbol).is_some_and(|has| has() != 0)
    })
}

fn first_lacking(cpu_has: impl Fn(&str) -> Option<bool>, says_yes: impl Fn(&str) -> bool) -> Option<&'static str> {
    let mut lacking = INSTRUCTION_SETS.iter().map(|set| set.name).filter(|name| cpu_has(name) == Some(false));
    lacking.find(|name| says_yes(&format!("ggml_cpu_has_{}", name.to_lowercase())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_is_refused_for_each_instruction_set_that_the_cpu_lacks() {
        // The functions of ggml-cpu.h.
        for (name, function) in [
            ("AVX512", "ggml_cpu_has_avx512"),
            ("BMI2", "ggml_cpu_has_bmi2"),
            ("AMX_INT8", "ggml_cpu_has_amx_int8"),
            ("FP16_VA", "ggml_cpu_has_fp16_va"),
            ("SVE", "ggml_cpu_has_sve"),
            ("SME", "ggml_cpu_has_sme"),
            ("SME2", "ggml_cpu_has_sme2"),
        ] {
            assert_eq!(first_lacking(|_| Some(false), |symbol| symbol == function), Some(name));
            assert_eq!(first_lacking(|asked| Some(asked == name), |symbol| symbol == function), None);
        }
    }

    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    #[test]
    fn detection_agrees_with_the_systems_flags() {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        for (name, flag) in [("SSE3", "pni"), ("BMI2", "bmi2"), ("AVX512", "avx512f"), ("AMX_INT8", "amx_int8")] {
            assert_eq!(host_has(name), Some(cpuinfo.split_whitespace().any(|word| word == flag)), "{name}");
        }
    }
}
