//! `cargo xtask bench model`: whole models in other programs, on our kernels and without them.

mod engine;
mod rates;
mod work;

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kernel_snapshot::{ModelCase, ModelRow, ModelRun};

use self::rates::rates;
use self::work::Work;
use crate::{machine, report};

/// How often the machine's limits are measured. One try can fall in a slow moment.
const LIMIT_TRIES: usize = 5;

/// Times two commands in alternation on whole models, and updates those rows of this CPU's snapshot.
///
/// Each command runs in `sh`, with MODEL, THREADS and DEPTH in its environment. It times a prompt of 512 tokens and 128
/// generated ones, and prints what `kernel-llama speed --json` or `llama-bench -o json` prints.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// GGUF files
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// The name of the program that runs on our kernels, such as candle
    #[arg(long, value_name = "NAME")]
    engine: String,
    /// The command that runs it
    #[arg(long, value_name = "COMMAND")]
    ours: String,
    /// The name and version of what it is held against, such as "candle 0.11"
    #[arg(long, value_name = "NAME")]
    baseline: String,
    /// The command that runs that
    #[arg(long, value_name = "COMMAND")]
    stock: String,
    /// The thread counts
    #[arg(long, value_delimiter = ',', default_value = "1")]
    threads: Vec<NonZeroUsize>,
    /// The numbers of positions that are already in the cache
    #[arg(long, value_delimiter = ',', default_value = "0")]
    depth: Vec<usize>,
}

pub(crate) fn measure(options: &Options, rounds: NonZeroUsize) -> Result<Vec<ModelRow>> {
    let works = options.models.iter().map(|path| Work::of_file(path)).collect::<Result<Vec<_>>>()?;
    let threads: Vec<_> = options.threads.iter().map(|threads| threads.get()).collect();
    let mut measured = Vec::new();
    for (path, work) in options.models.iter().zip(&works) {
        let model = path.file_stem().unwrap_or_default().to_string_lossy();
        for (&depth, &threads) in options.depth.iter().flat_map(|depth| threads.iter().map(move |n| (depth, n))) {
            let case = ModelCase { engine: options.engine.clone(), model: model.to_string(), depth, threads };
            let sides = alternate([&options.ours, &options.stock], path, &case, rounds);
            let sides = sides.with_context(|| case.to_string())?;
            writeln!(stdout(), "{}", report::model(&case, &sides))?;
            measured.push((case, work, sides));
        }
    }
    // Last, because this takes much memory, and Linux starts a child's peak at its parent's.
    let mut limits = machine::limits(&threads);
    (1..LIMIT_TRIES).for_each(|_| machine::raise(&mut limits));
    let row = |(case, work, [ours, stock]): (ModelCase, &Work, [ModelRun; 2])| {
        let limits = limits.iter().find(|limits| limits.threads == case.threads).context("a limit was not measured")?;
        let (baseline, rounds) = (options.baseline.clone(), rounds.get());
        Ok(ModelRow { case, baseline, rounds, limit: work.limit(limits), ours, stock })
    };
    measured.into_iter().map(row).collect()
}

fn alternate(commands: [&str; 2], model: &Path, case: &ModelCase, rounds: NonZeroUsize) -> Result<[ModelRun; 2]> {
    let run = |command| engine::run(command, model, case);
    let mut sides = [run(commands[0])?, run(commands[1])?];
    for _ in 1..rounds.get() {
        for (side, command) in sides.iter_mut().zip(commands) {
            *side = highest(side, &run(command)?);
        }
    }
    Ok(sides)
}

fn highest(a: &ModelRun, b: &ModelRun) -> ModelRun {
    let both = [0, 1].map(|at| a.rates.both()[at].max(b.rates.both()[at]));
    ModelRun { rates: rates(both), peak_bytes: a.peak_bytes.max(b.peak_bytes) }
}
