//! `kernels quantize`
//!
//! ```text
//! plan        a format for each tensor, and every refusal that needs no weights
//! convert     each tensor in turn, a piece at a time, into a file that has no name until it is whole
//! report      each tensor's format, size and error
//! ```

mod convert;
mod importance;
mod matrices;
mod mix;
mod overrides;
mod paths;
mod pieces;
mod plan;
mod progress;
mod report;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kernel_dispatch::Format;
use kernel_gguf::{Gguf, GgufWriter};
use kernel_quantize::Loss;

use crate::options::{Loading, Threads, parse_format};
use convert::Converter;
use importance::Importance;
use mix::Mix;
use overrides::Override;
use plan::Step;
use progress::Progress;
use report::Report;

/// ggml's number for today's layouts of blocks.
const QUANTIZATION_VERSION: u32 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, or the first shard of one
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The GGUF file to write
    #[arg(value_name = "OUT", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    /// Give FORMAT to the matrices whose names contain this regular expression. May be repeated: the first match wins
    #[arg(long = "tensor", value_name = "PATTERN=FORMAT")]
    overrides: Vec<Override>,
    /// Weigh each column's error by this file from llama-imatrix
    #[arg(long, value_name = "IMATRIX.gguf")]
    importance: Option<PathBuf>,
    /// Convert tensors that are already quantised, although the two errors add up
    #[arg(long)]
    requantize: bool,
    /// Show the formats and sizes, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    loading: Loading,
    /// Print the report as a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// Give every matrix this format, such as Q4_K, where its blocks fit
    #[arg(long, value_parser = parse_target_format)]
    format: Option<Format>,
    /// Choose each matrix's format as this mix of llama.cpp's does, such as Q4_K_M
    #[arg(long, value_parser = Mix::parse)]
    mix: Option<&'static Mix>,
}

impl Target {
    fn file_type(&self) -> u32 {
        let of_format = || mix::file_type_of(self.format?);
        self.mix.map(|mix| mix.file_type).or_else(of_format).unwrap_or(mix::UNSTATED_FILE_TYPE)
    }
}

fn parse_target_format(name: &str) -> Result<Format, String> {
    parse_format(name).map_err(|formats| match Mix::parse(name) {
        Ok(mix) => format!("{0} is a mix of formats: use --mix {0}", mix.name),
        Err(_) => formats,
    })
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let model = args.loading.open(&args.input)?;
    let importance = args.importance.as_deref().map(|path| Importance::open(path, &args.loading)).transpose()?;
    let steps = plan::make(args, &model, importance.as_ref())?;
    let file = describe(args, &model, importance.as_ref(), &steps);
    let file_bytes = file.byte_len()?;
    let Some(output) = args.output.as_deref().filter(|_| !args.dry_run) else {
        return Report::new(&steps, &[], file_bytes, args.target.file_type()).print(out, args.json);
    };
    paths::refuse_inputs(output, args, &model)?;
    let into_stdout = paths::is_same_file(output, Path::new("/dev/stdout"));
    let losses = save(args, &model, &steps, &file, output).with_context(|| format!("{output:?} was not written"))?;
    let report = Report::new(&steps, &losses, file_bytes, args.target.file_type());
    if into_stdout { report.print(&mut io::stderr(), args.json) } else { report.print(out, args.json) }
}

/// The new file's keys and tensors.
fn describe<'a>(args: &Args, model: &'a Gguf, importance: Option<&Importance>, steps: &[Step]) -> GgufWriter<'a> {
    let mut file = GgufWriter::with_metadata(model.metadata());
    file.set("general.quantization_version", QUANTIZATION_VERSION);
    file.set("general.file_type", args.target.file_type());
    if let Some(importance) = importance {
        importance.credit(&mut file);
    }
    for step in steps {
        file.add(step.target.clone());
    }
    file
}

fn save(args: &Args, model: &Gguf, steps: &[Step], file: &GgufWriter, output: &Path) -> Result<Vec<Loss>> {
    let progress = Progress::new(steps);
    let mut converter = Converter::new(model, args.threads.pool(), &progress);
    let mut losses = Vec::with_capacity(steps.len());
    file.save(output, |tensor, out| {
        progress.begin(losses.len(), tensor);
        let loss = converter.write(&steps[losses.len()], out).with_context(|| format!("tensor {:?}", tensor.name()))?;
        losses.push(loss);
        anyhow::Ok(())
    })?;
    Ok(losses)
}
