//! This processor: the tiers that it has, and every choice that depends on its make. No such choice changes a result.

pub(crate) mod fetch;
pub(crate) mod profile;
pub(crate) mod thresholds;
pub(crate) mod tiers;
