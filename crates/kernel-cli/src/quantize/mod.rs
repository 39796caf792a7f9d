//! `kernels quantize`: parses the command line, has `kernel-quantize` convert the model, and prints the report.

mod args;
mod overrides;
mod progress;
mod report;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, anyhow};
use kernel_quantize::model::{Conversion, ModelError, Warning};

pub use self::args::Args;
use self::args::Request;
use self::progress::ProgressLine;
use crate::text;

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let Request { options, output, pool } = args.request()?;
    let conversion = Conversion::plan(&args.input, &options).map_err(advise)?;
    for warning in conversion.warnings() {
        match warning {
            // Saving refuses it.
            Warning::ImportanceMissing(_) if output.is_some() => {}
            Warning::UnknownArchitecture { copied, .. } if !copied.is_empty() => {
                text::note(format_args!("warning: {warning}. --tensor PATTERN=FORMAT converts one"));
            }
            _ => text::note(format_args!("warning: {warning}")),
        }
    }
    let Some(output) = output else { return report::print(&conversion.report(), out, args.json) };
    let into_stdout = is_stdout(&output);
    let mut line = ProgressLine::new();
    let saved = conversion.save(&output, &pool, |progress| line.show(progress));
    drop(line);
    let report = saved.map_err(|error| advise(error).context(format!("{output:?} was not written")))?;
    if into_stdout {
        report::print(&report, &mut io::stderr(), args.json)
    } else {
        report::print(&report, out, args.json)
    }
}

/// Adds the way out, in this command's words.
fn advise(error: ModelError) -> anyhow::Error {
    let advice = match error {
        // As itself, so that a closed pipe is seen.
        ModelError::Output(cause) => return cause.into(),
        ModelError::NotAModel { .. } => "give it to --importance, and a model as IN",
        ModelError::UnusedPattern { .. } => "--dry-run without that --tensor lists the names",
        ModelError::AlreadyQuantized { .. } => "start from F16, BF16 or F32 weights, or pass --requantize",
        ModelError::NeedsImportance { .. } => {
            "give --importance a file from llama-imatrix that covers it, or give it more bits with --tensor"
        }
        _ => return error.into(),
    };
    anyhow!("{error}: {advice}")
}

#[cfg(unix)]
fn is_stdout(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().ok().map(|facts| (facts.dev(), facts.ino()));
    identity(path).is_some_and(|own| Some(own) == identity("/dev/stdout".as_ref()))
}

#[cfg(not(unix))]
fn is_stdout(_: &Path) -> bool {
    false
}
