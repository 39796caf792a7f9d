//! The provider: its descriptors, the table of tiers, and the check that some must pass.

pub(crate) mod descriptor;
mod kernel;
mod known_answer;
#[cfg(test)]
mod modelled;
mod routines;
pub(crate) mod simd;
mod tiers;
