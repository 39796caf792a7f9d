//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use kernel_dispatch::Format;
use kernel_snapshot::{Case, Suite};

/// Measures the kernels beside their peers, and updates this CPU's snapshot.
///
/// A whole run replaces all but the models and the quantisers. A run with filters replaces only its own rows.
/// A filter takes a list with commas.
#[derive(Debug, clap::Parser)]
#[command(bin_name = "cargo xtask bench", args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    pub(crate) subject: Option<Subject>,
    /// Only these suites: formats, scalar, f32, exact, batched, indexed, attention
    #[arg(long, value_delimiter = ',', value_parser = suite)]
    suite: Vec<Suite>,
    /// Only these formats of weights or of caches, such as Q4_K
    #[arg(long, value_delimiter = ',', value_parser = format)]
    format: Vec<Format>,
    /// Only cases with this many rows of activations, or tokens
    #[arg(long, value_delimiter = ',')]
    m: Vec<usize>,
    /// Only cases on this many threads: 1, or all that the machine has
    #[arg(long, value_delimiter = ',')]
    threads: Vec<usize>,
    /// Turns for each contender. Raise it on a noisy machine
    #[arg(long, global = true, default_value = "3")]
    pub(crate) rounds: NonZeroUsize,
    /// The folder of ggml's libraries [default: $KERNELS_GGML, or else what `cargo xtask ggml` builds]
    #[arg(long, value_name = "DIR")]
    pub(crate) ggml: Option<PathBuf>,
    /// Leave out ggml and the native provider
    #[arg(long, conflicts_with = "ggml")]
    pub(crate) no_ggml: bool,
    /// The snapshot to update or compare with [default: this CPU's, in benches/results]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) snapshot: Option<PathBuf>,
    /// Write nothing. List the ratios that have fallen against the snapshot's, and fail if there are any
    #[arg(long)]
    pub(crate) compare: bool,
    /// Print the results, and write nothing
    #[arg(long, global = true)]
    pub(crate) no_save: bool,
    /// List the cases, and measure nothing
    #[arg(long)]
    pub(crate) list: bool,
}

/// What is measured in place of the kernels.
#[derive(Debug, clap::Subcommand)]
pub(crate) enum Subject {
    Model(crate::model::Options),
    Quantizers(crate::quantizers::Options),
}

impl Options {
    pub(crate) fn is_filtered(&self) -> bool {
        !(self.suite.is_empty() && self.format.is_empty() && self.m.is_empty() && self.threads.is_empty())
    }

    pub(crate) fn selects(&self, format: Format, case: &Case) -> bool {
        fn allows<T: PartialEq>(filter: &[T], value: T) -> bool {
            filter.is_empty() || filter.contains(&value)
        }
        allows(&self.suite, case.suite)
            && allows(&self.format, format)
            && allows(&self.m, case.m)
            && allows(&self.threads, case.threads)
    }
}

fn suite(name: &str) -> Result<Suite, String> {
    let found = Suite::ALL.into_iter().find(|suite| suite.name().eq_ignore_ascii_case(name));
    found.ok_or_else(|| format!("the suites are {}", Suite::ALL.map(Suite::name).join(", ")))
}

fn format(name: &str) -> Result<Format, String> {
    let names = || Format::ALL.iter().map(|format| format.name()).collect::<Vec<_>>().join(", ");
    Format::from_name(name).ok_or_else(|| format!("the formats are {}", names()))
}
