//! The stored results of `cargo xtask bench`: one JSON file for each CPU model, in [`FOLDER`].
//!
//! Every version of the format must stay readable. Within a version, a new field needs a default and an old one keeps
//! its meaning. `tests/` holds a sample of each version.
#![forbid(unsafe_code)]

mod compare;
mod file;
mod model;
mod quantizer;
mod row;
mod snapshot;

pub use compare::Fall;
pub use file::write_atomically;
pub use model::{ModelCase, ModelRow, ModelRun, Rates};
pub use quantizer::{Fidelity, QuantizerCase, QuantizerRow};
pub use row::{Bound, Case, Limit, Row, Suite, Timing};
pub use snapshot::{Cpu, FOLDER, FORMAT_VERSION, Limits, Peer, Snapshot};
