//! Seeded data and memory checks for matmul kernels.
#![deny(unsafe_code)]

mod accuracy;
#[allow(unsafe_code)]
mod allocator;
mod data;
mod formula;
#[allow(unsafe_code)]
mod guarded;
mod rng;
mod steps;

pub use accuracy::{Inaccurate, check_sample};
pub use allocator::{CountingAllocator, count_allocations};
pub use data::{activations, weights};
pub use formula::formula;
pub use guarded::Guarded;
pub use rng::Rng;
