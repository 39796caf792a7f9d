//! A conformance suite for providers of kernels, with the seeded data and memory checks that it is built from.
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

#[allow(unsafe_code)]
mod allocator;
mod conformance;
#[allow(unsafe_code)]
mod guarded;
mod harness;
mod ops;
#[allow(unsafe_code)]
mod waits;

pub use allocator::{CountingAllocator, count_allocations};
pub use conformance::Conformance;
pub use guarded::Guarded;
pub use harness::report::{Failure, Report};
#[doc(inline)]
pub use kernel_measure::formula::formula;
pub use kernel_measure::{Inaccurate, Rng, activations, check_sample, weights};
