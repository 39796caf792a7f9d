//! The keys of the operations on rows, and the kernel for each.

use std::sync::Arc;

use kernel_api::{Offer, RowsFamily, Serving};

use super::kernel::SimdRows;
use crate::cpu::tiers::Tier;

const SOURCE: &str = "crates/kernel-simd/src/ops/rows/routines.rs";

pub(crate) const OFFER: Offer<Tier> =
    Offer::new(&RowsFamily::descriptors(SOURCE), |_, tier| Arc::new(Serving::new(SimdRows::new(tier))));
