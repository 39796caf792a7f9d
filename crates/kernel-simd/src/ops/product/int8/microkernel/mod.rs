//! The microkernel, and a file for each method by which it multiplies.

pub(super) mod accumulators;
pub(super) mod chain;
pub(super) mod digits;
#[cfg(any(test, target_arch = "aarch64"))]
pub(super) mod matrices;
#[cfg(any(test, target_arch = "aarch64"))]
pub(super) mod pairs;
pub(super) mod steps;
pub(super) mod sweep;
pub(super) mod winograd;
