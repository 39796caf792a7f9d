//! The `kernel-llama` command.

#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kernel_gguf::Gguf;
use kernel_harness::{Sequence, Source, Task};
use kernel_llama::{Model, Session, Tokenizer};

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
    #[command(flatten)]
    Shared(Task<Source>),
}

fn main() -> ExitCode {
    kernel_harness::main(|| match Command::parse() {
        Command::Generate { source, prompt, max_tokens } => generate(&source, &prompt, max_tokens),
        Command::Shared(task) => {
            let (_, model) = load(task.source())?;
            task.run(model.vocabulary(), |room| Ok(Running(Session::with_cache(&model, room, task.source().cache)?)))
        }
    })
}

fn load(source: &Source) -> Result<(Gguf, Model)> {
    let file = source.open()?;
    let model = Model::load(&file, source.threads.map_or(0, usize::from))?;
    Ok((file, model))
}

struct Running<'m>(Session<'m>);

impl Sequence for Running<'_> {
    fn feed(&mut self, tokens: &[u32], logits: &mut [f32]) -> Result<()> {
        Ok(self.0.feed(tokens, logits)?)
    }

    fn truncate(&mut self, len: usize) -> Result<()> {
        self.0.truncate(len);
        Ok(())
    }
}

fn generate(source: &Source, prompt: &str, max_tokens: usize) -> Result<()> {
    let (file, model) = load(source)?;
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
