//! The keys of the recurrences, and the kernel for each.

use std::sync::Arc;

use kernel_api::{Offer, RecurrenceFamily, Serving};

use super::kernel::SimdRecurrence;
use crate::cpu::tiers::Tier;

const SOURCE: &str = "crates/kernel-simd/src/ops/recurrence/kernel.rs";

pub(crate) const OFFER: Offer<Tier> =
    Offer::new(&RecurrenceFamily::descriptors(SOURCE), |_, tier| Arc::new(Serving::new(SimdRecurrence::new(tier))));
