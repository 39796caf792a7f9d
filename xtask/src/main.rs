//! The project's own tasks, run as `cargo xtask TASK`.

mod bench;
mod checks;
mod cross;
mod dist;
mod docs;
mod fixtures;
mod ggml;
mod python;
mod release;
mod util;
mod windows;

use clap::Parser;

/// The project's own tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build a copy of ggml that is tuned for this CPU
    Ggml(ggml::Args),
    /// Regenerate the decoders' test fixtures from ggml
    Fixtures(fixtures::Args),
    /// Measure the kernels beside their peers, and update this CPU's snapshot
    Bench(bench::Args),
    /// Generate the reference pages, check them, or build the site
    Docs(docs::Args),
    /// Run the tests on other targets and instruction sets
    Cross(cross::Args),
    /// Run the tests built for Windows, under Wine
    Windows(windows::Args),
    /// Run the deeper checks
    Checks(checks::Args),
    /// Check that the crates are ready to publish
    Release(release::Args),
    /// Test and time the Python package
    Python(python::Args),
    /// Make wheels, and archives of the command and the plug-in, for Linux and Windows
    Dist(dist::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Ggml(args) => ggml::run(args),
        Task::Fixtures(args) => fixtures::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Docs(args) => docs::run(args),
        Task::Cross(args) => cross::run(args),
        Task::Windows(args) => windows::run(args),
        Task::Python(args) => python::run(args),
        Task::Dist(args) => dist::run(args),
        Task::Checks(args) => checks::run(args),
        Task::Release(args) => release::run(args),
    }
}
