//! The command line: our own flags, and those of llama.cpp's llama-quantize with their meanings.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::Result;
use clap::error::ErrorKind;
use kernel_dispatch::{Format, Pool};
use kernel_quantize::model::{ImportanceFilter, KeyOverride, Mix, Options, Target};

use super::overrides::Overrides;
use crate::options::{Loading, Threads, parse_format};

const USAGE: &str = "kernels quantize [OPTIONS] <--format <FORMAT>|--mix <MIX>> <IN> <OUT>
       kernels quantize [OPTIONS] <IN> [OUT] <TYPE> [THREADS]";
/// As for `--threads`.
const MAX_THREADS: i64 = 1024;

#[derive(clap::Args)]
#[command(override_usage = USAGE)]
pub struct Args {
    /// A GGUF file, or the first shard of one
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The GGUF file to write. Then, without --format or --mix, a mix or COPY, and perhaps a number of threads
    #[arg(value_name = "OUT TYPE THREADS", num_args = 1.., allow_negative_numbers = true)]
    words: Vec<OsString>,
    /// Give every matrix this format, such as Q4_K, where its blocks fit
    #[arg(long, value_parser = parse_target_format, conflicts_with = "mix")]
    format: Option<Format>,
    /// Choose each matrix's format as this mix of llama.cpp's does, such as Q4_K_M
    #[arg(long)]
    mix: Option<Mix>,
    /// Give every matrix the mix's base format
    #[arg(long)]
    pure: bool,
    #[command(flatten)]
    overrides: Overrides,
    /// The format of output.weight
    #[arg(long, value_name = "FORMAT", value_parser = parse_format)]
    output_tensor_type: Option<Format>,
    /// The format of the token embeddings
    #[arg(long, value_name = "FORMAT", value_parser = parse_format)]
    token_embedding_type: Option<Format>,
    /// Copy output.weight as it is
    #[arg(long)]
    leave_output_tensor: bool,
    /// Weigh each column's error by this file from llama-imatrix
    #[arg(long, visible_alias = "imatrix", value_name = "IMATRIX")]
    importance: Option<PathBuf>,
    /// Use importance only for tensors whose names contain this text. May be repeated
    #[arg(long, value_name = "TEXT", conflicts_with = "exclude_weights")]
    include_weights: Vec<String>,
    /// Use no importance for tensors whose names contain this text. May be repeated
    #[arg(long, value_name = "TEXT")]
    exclude_weights: Vec<String>,
    /// Convert tensors that are already quantised, although the two errors add up
    #[arg(long, visible_alias = "allow-requantize")]
    requantize: bool,
    /// Leave out these layers, counted from 0
    #[arg(long, value_name = "L0,L1,...", value_delimiter = ',', value_parser = |text: &str| text.trim().parse::<usize>())]
    prune_layers: Vec<usize>,
    /// Set a metadata key. TYPE is int, float, bool or str. May be repeated
    #[arg(long, value_name = "KEY=TYPE:VALUE")]
    override_kv: Vec<KeyOverride>,
    /// Write a file for each of the model's shards, as OUT-00001-of-0000N.gguf and onwards
    #[arg(long)]
    keep_split: bool,
    /// Hold no more of a tensor than this at a time. It is never over 64
    #[arg(long, value_name = "MiB", value_parser = clap::value_parser!(u32).range(1..))]
    max_buffer_size: Option<u32>,
    /// Show the formats and sizes, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    loading: Loading,
    /// Print the report as a JSON object
    #[arg(long)]
    pub json: bool,
}

pub struct Request {
    pub options: Options,
    /// None in a dry run.
    pub output: Option<PathBuf>,
    pub pool: Pool,
}

/// What follows `IN`, or stands for it in flags.
struct Words {
    output: Option<PathBuf>,
    target: Target,
    threads: Option<usize>,
}

impl Args {
    /// Ends the process on wrong usage, as clap does.
    pub fn request(&self) -> Result<Request> {
        let Words { output, target, threads } = self.words().unwrap_or_else(|message| {
            clap::Command::new("kernels quantize").override_usage(USAGE).error(ErrorKind::InvalidValue, message).exit()
        });
        let mut options = Options::new(match target {
            Target::Mix(mix) if self.pure => Target::Pure(mix),
            target => target,
        });
        options.overrides = self.overrides.read()?;
        options.output_format = self.output_tensor_type;
        options.embedding_format = self.token_embedding_type;
        options.leave_output = self.leave_output_tensor;
        options.requantize = self.requantize;
        options.importance = self.importance.clone();
        options.importance_filter = match (&self.include_weights[..], &self.exclude_weights[..]) {
            ([], []) => ImportanceFilter::All,
            ([], texts) => ImportanceFilter::Except(texts.into()),
            (texts, _) => ImportanceFilter::Only(texts.into()),
        };
        options.pruned_layers = self.prune_layers.clone();
        options.keys = self.override_kv.clone();
        options.keep_split = self.keep_split;
        options.no_map = self.loading.no_map;
        options.max_buffer_bytes =
            self.max_buffer_size.map_or(usize::MAX, |mib| (mib as usize).saturating_mul(1 << 20));
        let pool = threads.map_or_else(|| self.threads.pool(), Pool::new);
        Ok(Request { options, output: output.filter(|_| !self.dry_run), pool })
    }

    fn words(&self) -> Result<Words, String> {
        let flagged = self.format.map(Target::Format).or(self.mix.map(Target::Mix));
        let (output, target, rest) = match (flagged, &self.words[..]) {
            (Some(target), []) if self.dry_run => (None, target, &[][..]),
            (Some(_), []) => return Err("<OUT> is needed, unless this is a --dry-run".into()),
            (Some(target), [output]) => (Some(output.into()), target, &[][..]),
            (Some(_), [_, word, ..]) => return Err(format!("{word:?} cannot be used with --format or --mix")),
            (None, [first, rest @ ..]) if parse_type(first).is_ok() => {
                let (target, name) = parse_type(first)?;
                (Some(self.input.with_file_name(format!("ggml-model-{name}.gguf"))), target, rest)
            }
            (None, [output, kind, rest @ ..]) => (Some(output.into()), parse_type(kind)?.0, rest),
            (None, _) => return Err("a TYPE such as Q4_K_M is needed, or one of --format <FORMAT>|--mix <MIX>".into()),
        };
        let threads = match rest {
            [] => None,
            [count] => match count.to_str().and_then(|count| count.parse::<i64>().ok()) {
                Some(..=0) => None,
                Some(count @ ..=MAX_THREADS) => Some(count as usize),
                _ => return Err(format!("THREADS is {count:?}, but must be a number up to {MAX_THREADS}")),
            },
            [_, word, ..] => return Err(format!("{word:?} follows THREADS, where nothing may")),
        };
        Ok(Words { output, target, threads })
    }
}

/// Also gives the name that stands in a default `OUT`.
fn parse_type(word: &OsStr) -> Result<(Target, String), String> {
    let name = word.to_string_lossy().to_ascii_uppercase();
    match (name.parse::<Mix>(), Format::from_name(&name)) {
        (Ok(mix), _) if name.parse::<u32>().is_ok() => Ok((Target::Mix(mix), mix.name().into())),
        (Ok(mix), _) => Ok((Target::Mix(mix), name)),
        (_, Some(format)) => Ok((Target::Format(format), name)),
        _ if name == "COPY" => Ok((Target::Copy, name)),
        (Err(mixes), None) => Err(format!("TYPE is {word:?}, but must be COPY, a format or a mix: {mixes}")),
    }
}

fn parse_target_format(name: &str) -> Result<Format, String> {
    parse_format(name).map_err(|formats| match name.parse::<Mix>() {
        Ok(mix) => format!("{mix} is a mix of formats: use --mix {mix}"),
        Err(_) => formats,
    })
}
