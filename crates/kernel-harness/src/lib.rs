//! The command line that the example engines share, and `.npy` files for the project's own tools.
//!
//! An engine parses a [`Task`], loads the model that its [`Source`] names, and hands the task a [`Sequence`].
#![forbid(unsafe_code)]

mod ids;
pub mod npy;
mod source;
mod task;

use std::io::{self, Write};
use std::process::ExitCode;

pub use source::Source;
pub use task::{Sequence, Task};
use tracing_subscriber::filter::LevelFilter;

/// Runs a program's work, with the library's warnings and any error on standard error.
pub fn main(work: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    // The library warns if it cuts the threads, or has no memory to prepare weights.
    let warnings = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).without_time();
    warnings.with_writer(io::stderr).log_internal_errors(false).init();
    // A reader that has gone, as `head` does, has had all that it wanted.
    let is_closed_pipe = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    match work() {
        Err(error) if !error.downcast_ref().is_some_and(is_closed_pipe) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
