//! `cargo xtask bench quantizers`: whole models by our quantisers and by llama.cpp's, both judged in llama.cpp.

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kernel_dispatch::Pool;
use kernel_quantize::model::{self, Conversion, Mix, Target};
use kernel_snapshot::{Fidelity, QuantizerCase, QuantizerRow};

/// Quantises a model here and with llama-quantize, measures how far each result's predictions lie from the original's,
/// and updates those rows of this CPU's snapshot. Nothing is timed.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A GGUF file in F32, F16 or BF16
    model: PathBuf,
    /// The folder of llama-quantize, llama-imatrix and llama-perplexity
    #[arg(long, value_name = "DIR")]
    tools: PathBuf,
    /// Their name and version, such as "llama.cpp 1.0"
    #[arg(long, value_name = "NAME")]
    baseline: String,
    /// The text on which the models are judged
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// Another text, from which the importance is measured
    #[arg(long, value_name = "FILE")]
    calibration: PathBuf,
    /// What the two texts are, in words for the manual
    #[arg(long, value_name = "WORDS")]
    texts: String,
    /// The windows of 512 tokens to read of each text
    #[arg(long, default_value = "8")]
    windows: NonZeroUsize,
    /// The mixes to make without importance
    #[arg(long, value_delimiter = ',', default_value = "Q8_0,Q5_K_M,Q4_K_M,Q4_0")]
    mix: Vec<Mix>,
    /// The mixes to make with it
    #[arg(long, value_delimiter = ',', default_value = "Q4_K_M")]
    weighted_mix: Vec<Mix>,
}

pub(crate) fn measure(options: &Options) -> Result<Vec<QuantizerRow>> {
    let folder = tempfile::tempdir()?;
    let [logits, imatrix, file] = ["logits", "imatrix.gguf", "model.gguf"].map(|name| folder.path().join(name));
    run(options.reader("llama-perplexity", &options.model, &options.text).arg("--kl-divergence-base").arg(&logits))?;
    run(options.reader("llama-imatrix", &options.model, &options.calibration).arg("--output").arg(&imatrix))?;

    let plain = options.mix.iter().map(|mix| (mix, None));
    let mut rows = Vec::new();
    for (&mix, importance) in plain.chain(options.weighted_mix.iter().map(|mix| (mix, Some(&imatrix)))) {
        let model = options.model.file_stem().unwrap_or_default().to_string_lossy().into();
        let case = QuantizerCase { model, mix: mix.name().into(), importance: importance.is_some() };

        let mut conversion = model::Options::new(Target::Mix(mix));
        conversion.importance = importance.cloned();
        Conversion::plan(&options.model, &conversion)?.save(&file, &Pool::new(0), |_| ControlFlow::Continue(()))?;
        let (ours, original_perplexity) = options.judge(&file, &logits)?;

        let mut theirs = Command::new(options.tools.join("llama-quantize"));
        theirs.args(importance.into_iter().flat_map(|path| [Path::new("--imatrix"), path]));
        run(theirs.args([&options.model, &file]).arg(mix.name()))?;
        let (stock, _) = options.judge(&file, &logits)?;

        writeln!(stdout(), "{case}: divergence {}, against {}", ours.divergence, stock.divergence)?;
        let (baseline, texts) = (options.baseline.clone(), options.texts.clone());
        let tokens = options.windows.get() * QuantizerRow::WINDOW;
        rows.push(QuantizerRow { case, baseline, texts, tokens, original_perplexity, ours, stock });
    }
    Ok(rows)
}

impl Options {
    /// A tool that runs a model over a text.
    fn reader(&self, tool: &str, model: &Path, text: &Path) -> Command {
        let (mut command, window) = (Command::new(self.tools.join(tool)), QuantizerRow::WINDOW.to_string());
        command.arg("--model").arg(model).arg("--file").arg(text);
        command.args(["--ctx-size", &window, "--batch-size", &window, "--chunks", &self.windows.to_string()]);
        command
    }

    /// Also gives the original's perplexity.
    fn judge(&self, model: &Path, logits: &Path) -> Result<(Fidelity, f64)> {
        let mut command = self.reader("llama-perplexity", model, &self.text);
        let printed = run(command.args(["--kl-divergence", "--kl-divergence-base"]).arg(logits))?;
        let expected = format!("over {} chunks", self.windows);
        ensure!(printed.contains(&expected), "{} is shorter than {} windows", self.text.display(), self.windows);
        let ([divergence, divergence_error], [perplexity, _]) = (mean(&printed, "KLD")?, mean(&printed, "PPL(Q)")?);
        let fidelity = Fidelity { bytes: model.metadata()?.len(), divergence, divergence_error, perplexity };
        Ok((fidelity, mean(&printed, "PPL(base)")?[0]))
    }
}

/// Gives all that the command printed.
fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot start {}", name.display()))?;
    let printed = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    ensure!(output.status.success(), "{} failed ({}):\n{printed}", name.display(), output.status);
    Ok(printed)
}

/// The figures of a line `Mean NAME : VALUE ± ERROR`.
fn mean(printed: &str, name: &str) -> Result<[f64; 2]> {
    let figures = |line: &str| {
        let (label, figures) = line.strip_prefix("Mean ")?.split_once(':')?;
        let (value, error) = figures.split_once('±').filter(|_| label.trim() == name)?;
        Some([value.trim().parse().ok()?, error.trim().parse().ok()?])
    };
    printed.lines().find_map(figures).with_context(|| format!("llama-perplexity printed no mean {name}:\n{printed}"))
}

#[cfg(test)]
mod tests {
    use super::mean;

    #[test]
    fn a_mean_is_found_by_its_whole_name() {
        let printed =
            "Mean PPL(Q)/PPL(base) :   1.5 ±   0.1\nMean PPL(Q)   :  12.0 ±   0.5\nMean    KLD:   0.25 ±   0.01\n";
        assert_eq!(["PPL(Q)", "KLD"].map(|name| mean(printed, name).unwrap()), [[12.0, 0.5], [0.25, 0.01]]);
        assert!(mean(printed, "PPL(base)").is_err());
    }
}
