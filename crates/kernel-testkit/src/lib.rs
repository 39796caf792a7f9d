//! A conformance suite for providers of matmul and attention kernels, with the seeded data and memory checks that it is built from.
//!
//! ```
//! use kernel_api::Format;
//! use kernel_testkit::{Conformance, CountingAllocator};
//!
//! // Needed by providers that promise not to allocate.
//! #[global_allocator]
//! static ALLOCATOR: CountingAllocator = CountingAllocator;
//!
//! let report = Conformance::new(&kernel_scalar::Scalar).formats(&[Format::Q4_0]).run();
//! report.assert_passed();
//! assert!(report.targets_run().contains(&"portable"));
//! ```
#![deny(unsafe_code)]

mod accuracy;
#[allow(unsafe_code)]
mod allocator;
mod attention;
mod conformance;
mod data;
mod formula;
#[allow(unsafe_code)]
mod guarded;
mod rng;
mod steps;
#[allow(unsafe_code)]
mod waits;

pub use accuracy::{Inaccurate, check_sample};
pub use allocator::{CountingAllocator, count_allocations};
pub use conformance::{Conformance, Failure, Report};
pub use data::{activations, weights};
pub use formula::formula;
pub use guarded::Guarded;
pub use rng::Rng;
