//! Handing out the kernel for a key.

use std::sync::Arc;

use kernel_api::{AttentionKernel, Error, Kernel, KernelKey, Operation, Precision, Provider, ProviderDescriptor};

use super::admission::admitted;
use super::descriptor::DESCRIPTOR;
use crate::cpu::tiers::{self, Tier};
use crate::ops::attention::kernel::SimdAttention;
use crate::ops::product::kernel::SimdKernel;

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
        Ok(Arc::new(SimdAttention::new(tier_for(key, ours)?)))
    }
}

/// The tier that requires the key's capabilities, if the rest of the key is `ours` and this CPU can run the tier.
fn tier_for(key: &KernelKey, ours: bool) -> Result<Tier, Error> {
    let unavailable = |reason: String| Error::Unavailable { provider: DESCRIPTOR.name(), reason };
    let Some(index) = tiers::TARGETS.iter().position(|target| ours && target.capabilities() == key.capabilities())
    else {
        return Err(unavailable(format!("it has no kernel for {key}")));
    };
    admitted(index).map_err(unavailable)
}
