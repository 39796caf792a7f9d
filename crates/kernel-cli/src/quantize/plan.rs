//! Decides what becomes of each tensor, and refuses all that can be refused before any weight is read.

use anyhow::{Context, Result, bail, ensure};
use kernel_dispatch::Format;
use kernel_gguf::{Gguf, TensorInfo};
use kernel_quantize::needs_importance;

use super::Args;
use super::importance::{Columns, Importance};
use super::matrices::{self, Matrices};
use super::mix::{self, Role};
use crate::text;

/// What becomes of one tensor.
pub struct Step<'a> {
    pub source: &'a TensorInfo,
    pub target: TensorInfo,
    /// The format that was chosen, if its blocks do not fit.
    pub unfit: Option<Format>,
    pub importance: Option<Columns<'a>>,
}

impl Step<'_> {
    /// The new format, unless the tensor is copied.
    pub fn conversion(&self) -> Option<Format> {
        self.target.format().filter(|&format| Some(format) != self.source.format())
    }
}

/// A step for each of the model's tensors, in the file's order.
pub fn make<'a>(args: &Args, model: &'a Gguf, importance: Option<&'a Importance>) -> Result<Vec<Step<'a>>> {
    let (input, matrices) = (&args.input, Matrices::of(model)?);
    let kind = model.metadata().optional::<&str>("general.type")?;
    ensure!(kind != Some("imatrix"), "{input:?} is an importance file: give it to --importance, and a model as IN");
    let names = || model.tensors().iter().filter(|tensor| matrices.contains(tensor)).map(TensorInfo::name);
    ensure!(names().next().is_some(), "{input:?} has no matrix of weights to quantise");
    if let Some(unused) = args.overrides.iter().find(|rule| !names().any(|name| rule.pattern.is_match(name))) {
        bail!("--tensor '{}' matches no matrix of weights: --dry-run without it lists the names", unused.pattern);
    }
    if let Some(importance) = importance.filter(|importance| !names().any(|name| importance.has(name))) {
        let (path, name) = (importance.path(), names().next().unwrap_or_default());
        bail!("{path:?} has no importance for {name:?} or any other matrix: it must come from the same model");
    }

    let mut steps = Vec::with_capacity(model.tensors().len());
    for (source, place) in model.tensors().iter().zip(mix::places(model, &matrices, importance.is_some())?) {
        let wanted = place.and_then(|place| {
            let overridden = args.overrides.iter().find(|rule| rule.pattern.is_match(source.name()));
            overridden.map(|rule| rule.format).or(args.target.format).or(args.target.mix.map(|mix| mix.choose(&place)))
        });
        steps.push(step(args, source, wanted, importance).with_context(|| format!("tensor {:?}", source.name()))?);
    }
    warn(args, &steps);
    Ok(steps)
}

fn step<'a>(
    args: &Args,
    source: &'a TensorInfo,
    wanted: Option<Format>,
    importance: Option<&'a Importance>,
) -> Result<Step<'a>> {
    let (Some(stored), Some(wanted)) = (source.format(), wanted) else {
        return Ok(Step { source, target: source.clone(), unfit: None, importance: None });
    };
    let format = matrices::fitting(wanted, matrices::row_len(source));
    let unfit = (format != wanted).then_some(wanted);
    let mut step = Step { source, target: source.with_format(format)?, unfit, importance: None };
    if format == stored {
        return Ok(step);
    }
    ensure!(
        stored.is_dense() || args.requantize,
        "it is already quantised, as {stored}: start from F16, BF16 or F32 weights, or pass --requantize to make {format} of it"
    );
    if let Some(importance) = importance.filter(|_| !format.is_dense()) {
        step.importance = importance.columns(source)?;
    }
    if lacks_importance(args, &step) && !args.dry_run {
        match &args.importance {
            Some(path) => {
                bail!("{format} needs importance, and {path:?} has none for it: give it more bits with --tensor")
            }
            None => {
                bail!("{format} needs importance: give --importance a file from llama-imatrix, or choose more bits")
            }
        }
    }
    Ok(step)
}

fn lacks_importance(args: &Args, step: &Step) -> bool {
    let is_excused = args.importance.is_some() && has_vocabulary(step.source);
    step.conversion().is_some_and(needs_importance) && step.importance.is_none() && !is_excused
}

/// llama-imatrix leaves out the embeddings and the output matrix unless it is asked.
fn has_vocabulary(tensor: &TensorInfo) -> bool {
    matches!(Role::of(tensor.name()), Role::Embedding | Role::Output)
}

fn warn(args: &Args, steps: &[Step]) {
    let warn_of = |what: &str, applies: &dyn Fn(&Step) -> bool| {
        let mut concerned = steps.iter().filter(|step| applies(step));
        if let Some(first) = concerned.next() {
            let count = text::count(1 + concerned.count(), "tensor");
            text::note(format_args!("warning: {what}: {count}, starting with {:?}", first.source.name()));
        }
    };
    let lacks = |step: &Step| lacks_importance(args, step);
    warn_of("blocks do not divide the rows, so another format stands in", &|step| step.unfit.is_some());
    warn_of("importance is missing, which only a dry run allows", &lacks);
    if args.importance.is_some() {
        let gains = |step: &Step, format: Format| {
            needs_importance(format) || !(format.is_dense() || has_vocabulary(step.source))
        };
        warn_of("the importance file has no entry, so all columns count alike", &|step| {
            step.importance.is_none() && !lacks(step) && step.conversion().is_some_and(|format| gains(step, format))
        });
    } else if let Some(mix) = args.target.mix.filter(|mix| mix.wants_importance() && !steps.iter().any(lacks)) {
        text::note(format_args!("warning: {} loses much without --importance", mix.name));
    }
}
