//! Handing out the kernel for a key.

use std::sync::{Arc, OnceLock};

use kernel_api::{Error, Kernel, KernelKey, Precision, Provider, ProviderDescriptor};

use super::descriptor::DESCRIPTOR;
use super::kernel::SimdKernel;
use super::known_answer;
use super::tiers::{self, Check};

/// The SIMD provider.
#[derive(Clone, Copy, Debug, Default)]
pub struct Simd;

kernel_api::register_provider!(Simd);

impl Provider for Simd {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        &DESCRIPTOR
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        let unavailable = |reason: String| Error::Unavailable { provider: DESCRIPTOR.name(), reason };
        let index = tiers::TARGETS.iter().position(|target| target.capabilities() == key.capabilities());
        let Some(index) = index.filter(|_| matches!(key.precision(), Precision::Int8 | Precision::Exact)) else {
            return Err(unavailable(format!("it has no kernel for {key}")));
        };
        let target = &tiers::TARGETS[index];
        let Some((tier, check)) = tiers::TIERS[index].filter(|(tier, _)| tier.is_available()) else {
            return Err(unavailable(format!("this CPU or this build has no {} tier", target.name())));
        };
        static PASSED: [OnceLock<bool>; tiers::TARGETS.len()] = [const { OnceLock::new() }; _];
        let kernel = |precision| SimdKernel::new(tier, precision);
        let passes = || known_answer::passes(&kernel(Precision::Int8), &kernel(Precision::Exact));
        if check == Check::KnownAnswer && !PASSED[index].get_or_init(passes) {
            return Err(unavailable(format!("the {} tier failed its known-answer check on this CPU", target.name())));
        }
        Ok(Arc::new(kernel(key.precision())))
    }
}
