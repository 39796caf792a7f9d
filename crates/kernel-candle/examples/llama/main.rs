//! Runs a Llama GGUF file on candle, with kernel-candle's types or, given `--stock`, with candle's own.

mod config;
mod model;
#[cfg(test)]
mod tests;
mod types;

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use kernel_candle::Format;
use kernel_gguf::Gguf;

use crate::model::Llama;
use crate::types::{Ours, Stock, Types};

/// Runs a Llama GGUF file on candle.
#[derive(Parser)]
enum Command {
    /// Writes the logits after each of the given tokens, as f32 [tokens, vocabulary].
    Logits {
        #[command(flatten)]
        source: Source,
        /// A text file of token ids, separated by whitespace.
        #[arg(long, value_name = "IDS.txt")]
        tokens: PathBuf,
        /// The NumPy file to write.
        #[arg(long, value_name = "L.npy")]
        output: PathBuf,
        /// Feed this many tokens a step [default: all].
        #[arg(long, value_name = "N")]
        batch: Option<NonZeroUsize>,
    },
    /// Times a prompt of 512 tokens, and 128 tokens one at a time. Each figure is the best of three.
    Speed {
        #[command(flatten)]
        source: Source,
        /// Start each timing with this many positions in the cache. Filling it is not timed.
        #[arg(long, value_name = "N", default_value_t = 0)]
        depth: usize,
        /// Print the figures as JSON.
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
struct Source {
    /// A GGUF file, or the first shard of a split one.
    model: PathBuf,
    /// Use candle's own reader, QMatMul and cache, which holds f32.
    #[arg(long, conflicts_with = "cache")]
    stock: bool,
    /// The most threads to run on [default: candle's].
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Read the model into memory, for files that cannot be mapped or may change.
    #[arg(long)]
    no_map: bool,
    /// The format of the cached keys and values, such as Q8_0.
    #[arg(long, value_name = "FORMAT", default_value = "F16", value_parser = cache_format)]
    cache: Format,
}

fn cache_format(name: &str) -> Result<Format> {
    let formats = kernel_dispatch::KvCache::FORMATS;
    Format::from_name(name).filter(|format| formats.contains(format)).with_context(|| format!("use one of {formats:?}"))
}

fn main() -> Result<()> {
    let command = Command::parse();
    let (Command::Logits { source, .. } | Command::Speed { source, .. }) = &command;
    if let Some(threads) = source.threads {
        let threads = threads.min(std::thread::available_parallelism().unwrap_or(threads));
        for name in ["CANDLE_NUM_THREADS", "RAYON_NUM_THREADS"] {
            // SAFETY: no other thread has started. candle takes its number of threads only from the environment.
            unsafe { std::env::set_var(name, threads.to_string()) };
        }
    }
    let file = if source.no_map { Gguf::read(&source.model) } else { Gguf::open(&source.model) }?;
    if source.stock {
        command.run(Llama::load(&file, Stock::open(&source.model)?)?)
    } else {
        command.run(Llama::load(&file, Ours { file: &file, cache: source.cache })?)
    }
}

impl Command {
    fn run(&self, mut model: Llama<impl Types>) -> Result<()> {
        match self {
            Self::Logits { tokens, output, batch, .. } => {
                let tokens = read_ids(tokens).with_context(|| format!("cannot read token ids from {tokens:?}"))?;
                let logits = logits(&mut model, &tokens, batch.map_or(usize::MAX, usize::from))?;
                let shape = [tokens.len(), model.vocabulary];
                kernel_cli::npy::write(output, &shape, &logits).with_context(|| format!("cannot write {output:?}"))
            }
            Self::Speed { depth, json, .. } => {
                let [prompt, generated] = speed(&mut model, *depth)?;
                let report = if *json {
                    format!(r#"{{"prompt_tokens_per_second": {prompt}, "generated_tokens_per_second": {generated}}}"#)
                } else {
                    format!("prompt: {prompt:.1} tokens/s\ngenerated: {generated:.1} tokens/s")
                };
                Ok(writeln!(stdout(), "{report}")?)
            }
        }
    }
}

fn read_ids(path: &Path) -> Result<Vec<u32>> {
    let text = std::fs::read_to_string(path)?;
    let words = text.trim_start_matches('\u{feff}').split_whitespace();
    let ids =
        words.zip(1..).map(|(word, number)| word.parse().with_context(|| format!("word {number} is no token id")));
    let ids = ids.collect::<Result<Vec<_>>>()?;
    ensure!(!ids.is_empty(), "the file has none");
    Ok(ids)
}

fn logits(model: &mut Llama<impl Types>, tokens: &[u32], batch: usize) -> Result<Vec<f32>> {
    model.check_room(tokens.len())?;
    let mut logits = Vec::new();
    logits.try_reserve_exact(tokens.len().saturating_mul(model.vocabulary)).context("give fewer tokens")?;
    for tokens in tokens.chunks(batch) {
        logits.extend(model.forward(tokens, tokens.len())?.flatten_all()?.to_vec1::<f32>()?);
    }
    Ok(logits)
}

/// Tokens a second, for the prompt and for generation.
fn speed(model: &mut Llama<impl Types>, depth: usize) -> Result<[f64; 2]> {
    let tokens: Vec<u32> = (100..612).map(|id| (id % model.vocabulary) as u32).collect();
    model.check_room(depth.saturating_add(tokens.len()))?;
    for done in (0..depth).step_by(tokens.len()) {
        model.forward(&tokens[..tokens.len().min(depth - done)], 1)?;
    }
    let mut best = [0f64; 2];
    for (best, (count, batch)) in best.iter_mut().zip([(512, 512), (128, 1)]) {
        for _ in 0..3 {
            model.truncate(depth)?;
            let started = Instant::now();
            tokens[..count].chunks(batch).try_for_each(|tokens| model.forward(tokens, 1).map(drop))?;
            *best = best.max(count as f64 / started.elapsed().as_secs_f64());
        }
    }
    Ok(best)
}
