//! Runs a Llama GGUF file on candle, with kernel-candle's types or, given `--stock`, with candle's own.

mod config;
mod model;
#[cfg(test)]
mod tests;
mod types;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser};
use kernel_harness::{Sequence, Source, Task};

use crate::model::Llama;
use crate::types::{Ours, Stock, Types};

/// Runs a Llama GGUF file on candle.
#[derive(Parser)]
struct Command {
    #[command(subcommand)]
    task: Task<Options>,
}

#[derive(Args)]
struct Options {
    #[command(flatten)]
    source: Source,
    /// Use candle's own reader, QMatMul and cache, which holds f32.
    #[arg(long, conflicts_with = "cache")]
    stock: bool,
}

fn main() -> ExitCode {
    let command = Command::parse();
    let Options { source, stock } = command.task.source();
    if let Some(threads) = source.threads {
        let threads = threads.min(std::thread::available_parallelism().unwrap_or(threads));
        for name in ["CANDLE_NUM_THREADS", "RAYON_NUM_THREADS"] {
            // SAFETY: no other thread has started. candle takes its number of threads only from the environment.
            unsafe { std::env::set_var(name, threads.to_string()) };
        }
    }
    kernel_harness::main(|| {
        let file = source.open()?;
        if *stock {
            command.run(Llama::load(&file, Stock::open(&source.model)?)?)
        } else {
            command.run(Llama::load(&file, Ours { file: &file, cache: source.cache })?)
        }
    })
}

impl Command {
    fn run(&self, model: Llama<impl Types>) -> Result<()> {
        self.task.run(model.vocabulary, |room| model.check_room(room).map(|()| model))
    }
}

impl<T: Types> Sequence for Llama<T> {
    fn feed(&mut self, tokens: &[u32], logits: &mut [f32]) -> Result<()> {
        // candle has no product of no rows.
        let wanted = (logits.len() / self.vocabulary).max(1);
        let values = self.forward(tokens, wanted)?.flatten_all()?.to_vec1()?;
        logits.copy_from_slice(&values[..logits.len()]);
        Ok(())
    }

    fn truncate(&mut self, len: usize) -> Result<()> {
        Llama::truncate(self, len)
    }
}
