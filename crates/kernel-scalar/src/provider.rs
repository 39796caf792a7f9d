//! The provider and its descriptor.

use std::sync::Arc;

use kernel_api::{
    Capabilities, Error, Kernel, KernelDescriptor, KernelKey, Offer, OperandKey, Operation, Provider,
    ProviderDescriptor, Target,
};

use crate::fused::Fma;
use crate::ops::OFFERS;
use crate::request::Request;

const NAME: &str = "scalar";

const TARGETS: &[Target] = &[
    Target::new("portable", "any", Capabilities::NONE).verified_by("on hardware"),
    Target::new("fma", "any", Capabilities::new(&["fma"])).with_tier(1).verified_by("on hardware"),
];

const KERNELS: [KernelDescriptor; Offer::count(OFFERS)] = Offer::list(OFFERS);

/// What [`Scalar`] offers.
pub const DESCRIPTOR: ProviderDescriptor = ProviderDescriptor::new(NAME, 0, TARGETS, &KERNELS)
    .with_availability("Always. The fma target needs a processor with fused multiply-add.")
    .with_source("crates/kernel-scalar/src/provider.rs")
    .with_explanation("explanation/perf/simd-kernels.adoc");

/// Kernels in plain Rust for every operation, built-in format and precision.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scalar;

impl Provider for Scalar {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        &DESCRIPTOR
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        let unavailable = |reason| Error::Unavailable { provider: NAME, reason };
        let is_ours =
            |target: &Target| (target.placement(), target.capabilities()) == (key.placement(), key.capabilities());
        let Some(offer) = OFFERS.iter().find(|offer| offer.declares(key)).filter(|_| TARGETS.iter().any(is_ours))
        else {
            return Err(unavailable(format!("it has no kernel for {key}")));
        };
        let detect = || Fma::detect().ok_or_else(|| unavailable("this processor lacks fma".to_owned()));
        let fma = key.capabilities().contains("fma").then(detect).transpose()?;
        Ok(offer.kernel(key, Request::Formula(fma)))
    }
}

/// An operation's kernel of last resort, which takes any formats and strides and sums in f64. For the products it is
/// [`Reference`](crate::Reference).
pub fn reference(operation: Operation) -> Option<Arc<dyn Kernel>> {
    let any = KernelKey::new(operation, OperandKey::F32, OperandKey::F32);
    OFFERS.iter().find(|offer| offer.has(operation)).map(|offer| offer.kernel(&any, Request::Reference))
}

kernel_api::register_provider!(Scalar);
