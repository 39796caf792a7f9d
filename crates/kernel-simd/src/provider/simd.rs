//! The provider's descriptor, and handing out the kernel for a key.

use std::sync::Arc;

use kernel_api::{Error, Kernel, KernelDescriptor, KernelKey, Offer, Provider, ProviderDescriptor};

use super::admission::admitted;
use crate::cpu::tiers;
use crate::ops::OFFERS;

const KERNELS: [KernelDescriptor; Offer::count(OFFERS)] = Offer::list(OFFERS);

/// What [`Simd`] offers, on any machine.
pub const DESCRIPTOR: ProviderDescriptor = ProviderDescriptor::new("simd", 50, tiers::TARGETS, &KERNELS)
    .with_availability(
        "On by default. x86-64 and AArch64 tiers are chosen at run time; wasm needs a build with the simd128 feature.",
    )
    .with_source("crates/kernel-simd/src/provider/simd.rs")
    .with_explanation("explanation/perf/simd-kernels.adoc");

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
        let tier = tiers::TARGETS.iter().position(|target| target.capabilities() == key.capabilities());
        let Some((offer, tier)) = OFFERS.iter().find(|offer| offer.declares(key)).zip(tier) else {
            return Err(unavailable(format!("it has no kernel for {key}")));
        };
        Ok(offer.kernel(key, admitted(tier).map_err(unavailable)?))
    }
}
