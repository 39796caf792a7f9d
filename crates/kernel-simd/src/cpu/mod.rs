//! This processor: the tiers that it has, and every choice that depends on its make.

pub(crate) mod cache;
pub(crate) mod tiers;
