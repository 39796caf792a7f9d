//! The keys of the convolution, and the kernel for each.

use std::sync::Arc;

use kernel_api::{ConvolutionFamily, Offer, Serving};

use super::kernel::SimdConvolution;
use crate::cpu::tiers::Tier;

const SOURCE: &str = "crates/kernel-simd/src/ops/convolution/kernel.rs";

pub(crate) const OFFER: Offer<Tier> =
    Offer::new(&ConvolutionFamily::descriptors(SOURCE), |_, tier| Arc::new(Serving::new(SimdConvolution::new(tier))));
