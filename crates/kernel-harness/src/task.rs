//! The subcommands that every engine has.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{ids, npy};

const PROMPT_TOKENS: usize = 512;
const GENERATED_TOKENS: usize = 128;
const TRIES: usize = 3;

/// An engine's model, with the tokens that it has seen.
pub trait Sequence {
    /// Appends `tokens`. `logits` receives a row for each of the last tokens, as many as it has room for.
    fn feed(&mut self, tokens: &[u32], logits: &mut [f32]) -> Result<()>;

    /// Forgets every token after the first `len`.
    fn truncate(&mut self, len: usize) -> Result<()>;
}

/// What an engine is asked to do. `S` is a [`Source`](crate::Source), or the engine's options around one.
#[derive(clap::Subcommand, Debug)]
#[expect(missing_docs, reason = "a flattened field's comment would replace the subcommand's help")]
pub enum Task<S: clap::Args> {
    /// Writes the logits after each of the given tokens, as f32 [tokens, vocabulary].
    Logits {
        #[command(flatten)]
        source: S,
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
        source: S,
        /// Start each timing with this many positions in the cache. Filling it is not timed.
        #[arg(long, value_name = "N", default_value_t = 0)]
        depth: usize,
        /// Print the figures as JSON.
        #[arg(long)]
        json: bool,
    },
}

impl<S: clap::Args> Task<S> {
    /// The options that choose the model.
    pub fn source(&self) -> &S {
        let (Self::Logits { source, .. } | Self::Speed { source, .. }) = self;
        source
    }

    /// Does the task, on a model with `vocabulary` token ids. `start` makes a sequence with room for so many tokens.
    pub fn run<Q: Sequence>(&self, vocabulary: usize, start: impl FnOnce(usize) -> Result<Q>) -> Result<()> {
        match *self {
            Self::Logits { ref tokens, ref output, batch, .. } => {
                let tokens = ids::read(tokens).with_context(|| format!("cannot read token ids from {tokens:?}"))?;
                let batch = batch.map_or(usize::MAX, usize::from).min(tokens.len());
                write_logits(&mut start(tokens.len())?, vocabulary, &tokens, batch, output)
            }
            Self::Speed { depth, json, .. } => {
                let mut sequence = start(depth.saturating_add(PROMPT_TOKENS))
                    .with_context(|| format!("cannot time {PROMPT_TOKENS} tokens at a depth of {depth}"))?;
                let [prompt, generated] = speed(&mut sequence, vocabulary, depth)?;
                let report = if json {
                    format!(r#"{{"prompt_tokens_per_second": {prompt}, "generated_tokens_per_second": {generated}}}"#)
                } else {
                    format!("prompt: {prompt:.1} tokens/s\ngenerated: {generated:.1} tokens/s")
                };
                Ok(writeln!(io::stdout(), "{report}")?)
            }
        }
    }
}

fn write_logits(
    sequence: &mut impl Sequence,
    vocabulary: usize,
    tokens: &[u32],
    batch: usize,
    output: &Path,
) -> Result<()> {
    let shape = [tokens.len(), vocabulary];
    let (mut logits, len) = (Vec::new(), tokens.len().saturating_mul(vocabulary));
    logits.try_reserve_exact(len).with_context(|| format!("cannot hold {shape:?} logits; give fewer tokens"))?;
    logits.resize(len, 0.0);
    for (tokens, logits) in tokens.chunks(batch).zip(logits.chunks_mut(batch * vocabulary)) {
        sequence.feed(tokens, logits)?;
    }
    npy::write(output, &shape, &logits).with_context(|| format!("cannot write {output:?}"))
}

/// Tokens a second, for the prompt and for generation.
fn speed(sequence: &mut impl Sequence, vocabulary: usize, depth: usize) -> Result<[f64; 2]> {
    let tokens = Vec::from_iter((100..100 + PROMPT_TOKENS).map(|id| (id % vocabulary) as u32));
    for done in (0..depth).step_by(PROMPT_TOKENS) {
        sequence.feed(&tokens[..PROMPT_TOKENS.min(depth - done)], &mut [])?;
    }
    let mut logits = vec![0.0; vocabulary];
    let mut best_rate = |tokens: &[u32], batch: usize| {
        (0..TRIES).try_fold(0.0, |best: f64, _| {
            // Some caches copy themselves to forget, which is no part of the figure.
            sequence.truncate(depth)?;
            let feed = || tokens.chunks(batch).try_for_each(|tokens| sequence.feed(tokens, &mut logits));
            anyhow::Ok(best.max(tokens.len() as f64 / kernel_measure::fastest(|_, _| true, feed)?.seconds))
        })
    };
    Ok([best_rate(&tokens, PROMPT_TOKENS)?, best_rate(&tokens[..GENERATED_TOKENS], 1)?])
}
