//! The provider: its descriptors, and handing out the kernels of the tiers that this CPU may use.

mod admission;
#[cfg(test)]
mod modelled;
pub(crate) mod simd;
