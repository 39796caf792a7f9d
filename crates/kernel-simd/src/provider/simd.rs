//! Handing out the kernel for a key.

use std::sync::{Arc, OnceLock};

use kernel_api::{AttentionKernel, Error, Kernel, KernelKey, Operation, Precision, Provider, ProviderDescriptor};

use super::descriptor::DESCRIPTOR;
use super::kernel::{SimdAttention, SimdKernel};
use super::known_answer;
use super::routines::Tier;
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
        let ours = key.operation() != Operation::Attention
            && matches!(key.precision(), Precision::Int8 | Precision::Exact | Precision::Bf16);
        Ok(Arc::new(SimdKernel::new(tier_for(key, ours)?, key.precision())))
    }

    fn attention_kernel(&self, key: &KernelKey) -> Result<Arc<dyn AttentionKernel>, Error> {
        let ours = key.operation() == Operation::Attention && key.precision() == Precision::Exact;
        Ok(Arc::new(SimdAttention(tier_for(key, ours)?)))
    }
}

/// The tier that requires the key's capabilities, if the rest of the key is `ours` and this CPU can run the tier.
fn tier_for(key: &KernelKey, ours: bool) -> Result<&'static Tier, Error> {
    let unavailable = |reason: String| Error::Unavailable { provider: DESCRIPTOR.name(), reason };
    let Some(index) = tiers::TARGETS.iter().position(|target| ours && target.capabilities() == key.capabilities())
    else {
        return Err(unavailable(format!("it has no kernel for {key}")));
    };
    let name = tiers::TARGETS[index].name();
    let Some((tier, check)) = tiers::TIERS[index].filter(|(tier, _)| tier.is_available()) else {
        return Err(unavailable(format!("this CPU or this build has no {name} tier")));
    };
    static PASSED: [OnceLock<bool>; tiers::TARGETS.len()] = [const { OnceLock::new() }; _];
    let passes = || known_answer::passes(|precision| SimdKernel::new(tier, precision));
    if check == Check::KnownAnswer && !PASSED[index].get_or_init(passes) {
        return Err(unavailable(format!("the {name} tier failed its known-answer check on this CPU")));
    }
    Ok(tier)
}
