//! The program behind `cargo xtask bench`, and what it shares with the Criterion benchmarks.
#![deny(unsafe_code)]

mod attention;
mod cases;
mod contender;
mod lineup;
mod machine;
mod model;
mod operands;
mod options;
#[allow(unsafe_code)]
mod peak;
mod peers;
mod providers;
mod quantizers;
mod report;
mod run;
mod timing;

pub use operands::Floats;
pub use options::Options;
pub use providers::{IdleCall, dispatcher_of};
pub use run::run;
