//! The hardware that kernels are chosen for, and the detection of this CPU's.

use crate::key::hardware::{Capabilities, Placement};

/// A placement and the capabilities that are enabled there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    placement: Placement,
    capabilities: Vec<&'static str>,
}

impl Device {
    /// A device with no capabilities.
    pub fn new(placement: Placement) -> Self {
        Self { placement, capabilities: Vec::new() }
    }

    /// This CPU, with the instruction sets that both it and the operating system support.
    pub fn host() -> Self {
        let present = host_features().into_iter().filter(|&(_, present)| present);
        present.fold(Self::new(Placement::HOST), |device, (name, _)| device.with(name))
    }

    /// Adds a capability. The built-in providers check the real CPU as well, so a false claim is harmless.
    #[must_use]
    pub fn with(mut self, capability: &'static str) -> Self {
        if let Err(place) = self.capabilities.binary_search(&capability) {
            self.capabilities.insert(place, capability);
        }
        self
    }

    /// Masks a capability, so that no kernel that requires it is chosen.
    #[must_use]
    pub fn without(mut self, capability: &str) -> Self {
        self.capabilities.retain(|&name| name != capability);
        self
    }

    /// Where this device's kernels run.
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// The enabled capabilities, sorted.
    pub fn capabilities(&self) -> &[&'static str] {
        &self.capabilities
    }

    /// Whether every one of `required` is enabled.
    pub fn supports(&self, required: Capabilities) -> bool {
        required.names().iter().all(|name| self.capabilities.contains(name))
    }
}

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
fn host_features() -> Vec<(&'static str, bool)> {
    macro_rules! detect {
        ($($name:tt),*) => { vec![$(($name, std::arch::is_x86_feature_detected!($name))),*] };
    }
    let mut features = detect!["ssse3", "sse4.1", "avx2", "fma", "avxvnni", "avx512f", "avx512bw", "avx512vnni"];
    // The standard library asks whether the system has AVX switched on for the others that need it, but not for F16C.
    features.push(("f16c", is_x86_feature_detected!("f16c") && is_x86_feature_detected!("avx")));
    features
}

#[cfg(target_arch = "aarch64")]
fn host_features() -> Vec<(&'static str, bool)> {
    use std::arch::is_aarch64_feature_detected as has;
    // Fused multiply-add is part of the base architecture.
    vec![("fma", true), ("neon", has!("neon")), ("dotprod", has!("dotprod")), ("i8mm", has!("i8mm"))]
}

#[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
fn host_features() -> Vec<(&'static str, bool)> {
    vec![("simd128", cfg!(all(target_family = "wasm", target_feature = "simd128")))]
}
