//! The `kernel-llama` command.

#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use kernel_cli::npy::NpyError;
use kernel_dispatch::{Format, KvCache};
use kernel_gguf::Gguf;
use kernel_llama::{Model, Session, Tokenizer};
use tracing_subscriber::filter::LevelFilter;

/// An example engine for Llama GGUF files.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Continues a text with the likeliest token each time. The speed goes to standard error.
    Generate {
        #[command(flatten)]
        source: Source,
        /// The text to continue. It may hold special tokens, such as those of a chat template.
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        prompt: String,
        /// Stop after this many tokens, unless the text or the context ends first.
        #[arg(long, value_name = "N", default_value_t = 128)]
        max_tokens: usize,
    },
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
    /// The most threads to run on [default: one for each physical performance core].
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Read the model into memory, for files that cannot be mapped or may change.
    #[arg(long)]
    no_map: bool,
    /// The format of the cached keys and values, such as Q8_0.
    #[arg(long, value_name = "FORMAT", default_value = "F16", value_parser = parse_cache)]
    cache: Format,
}

fn parse_cache(name: &str) -> Result<Format, String> {
    let format = Format::from_name(name).filter(|format| KvCache::FORMATS.contains(format));
    format.ok_or_else(|| format!("the formats of a cache are {:?}", KvCache::FORMATS))
}

impl Source {
    fn load(&self) -> Result<(Gguf, Model)> {
        let file = if self.no_map { Gguf::read(&self.model) } else { Gguf::open(&self.model) }?;
        let model = Model::load(&file, self.threads.map_or(0, usize::from))?;
        Ok((file, model))
    }
}

fn main() -> ExitCode {
    // The library warns if it cuts the threads, or has no memory to prepare weights.
    let warnings = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).without_time();
    warnings.with_writer(io::stderr).log_internal_errors(false).init();
    let result = match Command::parse() {
        Command::Generate { source, prompt, max_tokens } => generate(&source, &prompt, max_tokens),
        Command::Logits { source, tokens, output, batch } => logits(&source, &tokens, &output, batch),
        Command::Speed { source, depth, json } => speed(&source, depth, json),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(NpyError::Io(cause)) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn generate(source: &Source, prompt: &str, max_tokens: usize) -> Result<()> {
    let (file, model) = source.load()?;
    let tokenizer = Tokenizer::load(&file)?;
    let prompt = tokenizer.encode(prompt)?;
    ensure!(!prompt.is_empty(), "the prompt is empty, and this model has no opening token: give some text");
    let room = model.context().saturating_sub(prompt.len());
    let mut session = Session::with_cache(&model, prompt.len() + max_tokens.min(room), source.cache)?;
    let mut logits = vec![0.0; model.vocabulary()];
    // A token can end inside a character.
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();

    let started = Instant::now();
    session.feed(&prompt, &mut logits)?;
    let (prompt_time, started) = (started.elapsed(), Instant::now());
    let mut generated = 0;
    while generated < max_tokens.min(room) {
        let token = likeliest(&logits)?;
        if tokenizer.is_end(token) {
            break;
        }
        print_text(&mut decoder, tokenizer.piece(token)?, false)?;
        session.feed(&[token], &mut logits)?;
        generated += 1;
    }
    print_text(&mut decoder, b"\n", true)?;

    let mut notes = io::stderr();
    if generated == room && room < max_tokens {
        writeln!(notes, "stopped at the end of the model's context of {} tokens", model.context())?;
    }
    for (what, tokens, time) in [("prompt", prompt.len(), prompt_time), ("generated", generated, started.elapsed())] {
        writeln!(notes, "{what}: {tokens} tokens, {:.1} tokens/s", tokens as f64 / time.as_secs_f64())?;
    }
    Ok(())
}

/// The first token with the largest logit.
fn likeliest(logits: &[f32]) -> Result<u32> {
    ensure!(logits.iter().all(|logit| logit.is_finite()), "the logits are not finite: the weights may be damaged");
    let best = logits.iter().zip(0..).reduce(|best, next| if next.0 > best.0 { next } else { best });
    Ok(best.context("the vocabulary is empty")?.1)
}

/// The vocabulary comes from a file, so characters that would command a terminal are replaced.
fn print_text(decoder: &mut encoding_rs::Decoder, bytes: &[u8], last: bool) -> Result<()> {
    let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).context("a token is too long")?);
    let _ = decoder.decode_to_string(bytes, &mut text, last);
    let text = text.replace(|letter: char| letter.is_control() && !"\n\r\t".contains(letter), "\u{fffd}");
    let mut out = io::stdout();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

fn logits(source: &Source, tokens: &Path, output: &Path, batch: Option<NonZeroUsize>) -> Result<()> {
    let tokens = read_ids(tokens).with_context(|| format!("cannot read token ids from {}", tokens.display()))?;
    let (_, model) = source.load()?;
    let mut session = Session::with_cache(&model, tokens.len(), source.cache)?;
    let shape = [tokens.len(), model.vocabulary()];
    let (mut logits, len) = (Vec::new(), shape[0].saturating_mul(shape[1]));
    logits.try_reserve_exact(len).with_context(|| format!("cannot hold {shape:?} logits; give fewer tokens"))?;
    logits.resize(len, 0.0);

    let batch = batch.map_or(usize::MAX, usize::from).min(tokens.len());
    for (tokens, logits) in tokens.chunks(batch).zip(logits.chunks_mut(batch * model.vocabulary())) {
        session.feed(tokens, logits)?;
    }
    kernel_cli::npy::write(output, &shape, &logits).with_context(|| format!("cannot write {output:?}"))
}

fn read_ids(path: &Path) -> Result<Vec<u32>> {
    let bytes = std::fs::read(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut ids = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        for word in line.split_whitespace() {
            ids.push(word.parse().ok().with_context(|| {
                let word: String = word.chars().take(40).collect();
                format!("{word:?} on line {number} is no token id: give whole numbers, separated by whitespace")
            })?);
        }
    }
    ensure!(!ids.is_empty(), "the file has none");
    Ok(ids)
}

fn speed(source: &Source, depth: usize, json: bool) -> Result<()> {
    let (_, model) = source.load()?;
    let tokens: Vec<u32> = (100..612).map(|id| id % model.vocabulary() as u32).collect();
    let mut session = Session::with_cache(&model, depth.saturating_add(tokens.len()), source.cache)
        .with_context(|| format!("cannot time {} tokens at a depth of {depth}", tokens.len()))?;
    for done in (0..depth).step_by(tokens.len()) {
        session.feed(&tokens[..tokens.len().min(depth - done)], &mut [])?;
    }
    let mut logits = vec![0.0; model.vocabulary()];
    let mut best_rate = |tokens: &[u32], batch: usize| {
        (0..3).try_fold(0.0, |best: f64, _| {
            session.truncate(depth);
            let started = Instant::now();
            tokens.chunks(batch).try_for_each(|tokens| session.feed(tokens, &mut logits))?;
            anyhow::Ok(best.max(tokens.len() as f64 / started.elapsed().as_secs_f64()))
        })
    };
    let (prompt, generated) = (best_rate(&tokens, tokens.len())?, best_rate(&tokens[..128], 1)?);
    let report = if json {
        format!(r#"{{"prompt_tokens_per_second": {prompt:.1}, "generated_tokens_per_second": {generated:.1}}}"#)
    } else {
        format!("prompt: {prompt:.1} tokens/s\ngenerated: {generated:.1} tokens/s")
    };
    Ok(writeln!(io::stdout(), "{report}")?)
}
