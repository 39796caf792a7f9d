//! The keys of attention, and the kernel for each.

use std::sync::Arc;

use kernel_api::{AttentionFamily, Offer, Promise, Serving};

use super::kernel::SimdAttention;
use crate::cpu::tiers::Tier;

const SOURCE: &str = "crates/kernel-simd/src/ops/attention/driver.rs";

pub(crate) const OFFER: Offer<Tier> =
    Offer::new(&AttentionFamily::descriptors(SOURCE, Promise::STANDARD), |_, tier| {
        Arc::new(Serving::new(SimdAttention::new(tier)))
    });
