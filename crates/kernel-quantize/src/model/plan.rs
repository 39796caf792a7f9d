//! Decides what becomes of each tensor, and refuses all that can be refused before any weight is read.

use std::collections::HashSet;
use std::path::Path;

use kernel_formats::Format;
use kernel_gguf::{Gguf, TensorInfo};

use super::choice::{self, Choice};
use super::error::ModelError;
use super::facts::{Facts, Kind};
use super::importance::{Columns, Importance};
use super::options::{Options, Override, Target};
use super::prune::Pruning;
use super::report::StandIn;
use super::roles::Role;
use super::warning::Warning;
use super::{pieces, scale};
use crate::quantizer::needs_importance;

/// The formats that llama.cpp makes only with importance.
const POOR_UNWEIGHTED: [Format; 6] =
    [Format::IQ1_S, Format::IQ1_M, Format::IQ2_XXS, Format::IQ2_XS, Format::IQ2_S, Format::IQ3_XXS];

/// What becomes of one tensor.
pub(super) struct Step {
    pub(super) source: TensorInfo,
    pub(super) target: TensorInfo,
    /// A scale that is made for the tensor and written after it, in place of any old one.
    pub(super) new_scale: Option<TensorInfo>,
    pub(super) instead_of: Option<(Format, StandIn)>,
    pub(super) importance: Option<Columns>,
}

impl Step {
    /// The new format, unless the tensor is copied.
    pub(super) fn conversion(&self) -> Option<Format> {
        self.target.format().filter(|&format| Some(format) != self.source.format())
    }
}

pub(super) struct Planner<'a> {
    pub(super) path: &'a Path,
    pub(super) model: &'a Gguf,
    pub(super) facts: &'a Facts,
    pub(super) options: &'a Options,
    pub(super) importance: Option<&'a Importance>,
}

impl Planner<'_> {
    /// A step for each tensor that is written, in the file's order.
    pub(super) fn plan(&self, pruning: &Pruning) -> Result<(Vec<Step>, Vec<Warning>), ModelError> {
        let kept: Vec<_> = self.model.tensors().iter().filter_map(|it| Some((it, pruning.rename(it)?))).collect();
        let renamed: Vec<_> = kept.iter().map(|(_, renamed)| renamed).collect();
        let unused = self.check(&renamed)?;
        let choices = choice::choose(&renamed, self.facts, self.options, self.importance.is_some());
        let steps = kept.iter().zip(&choices).map(|((source, renamed), &choice)| self.step(source, renamed, choice));
        let mut steps = steps.collect::<Result<Vec<_>, _>>()?;

        let mut warnings = Vec::new();
        if self.facts.kind == Kind::Unknown && self.options.target != Target::Copy {
            let copied = renamed.iter().zip(choices).filter(|(_, choice)| *choice == Choice::Unfamiliar);
            let copied = copied.map(|(tensor, _)| tensor.name().into()).collect();
            warnings.push(Warning::UnknownArchitecture { architecture: self.facts.architecture.clone(), copied });
        }
        warnings.extend((!unused.is_empty()).then_some(Warning::UnusedPatterns(unused)));
        self.warn(&steps, &mut warnings);

        let remade: HashSet<String> =
            steps.iter().filter_map(|it| Some(it.new_scale.as_ref()?.name().into())).collect();
        steps.retain(|step| !remade.contains(step.target.name()));
        Ok((steps, warnings))
    }

    /// Refuses inputs that do not belong together. Returns the patterns that may match nothing, and do.
    fn check(&self, tensors: &[&TensorInfo]) -> Result<Vec<String>, ModelError> {
        if self.model.metadata().optional::<&str>("general.type")? == Some("imatrix") {
            return Err(ModelError::NotAModel { path: self.path.into() });
        }
        if self.options.target == Target::Copy {
            return Ok(Vec::new());
        }
        let names: Vec<_> = tensors.iter().filter(|it| self.facts.is_matrix(it)).map(|it| it.name()).collect();
        let first = names.first().ok_or_else(|| ModelError::NoMatrix { path: self.path.into() })?;
        if let Some(importance) = self.importance
            && !self.model.tensors().iter().any(|it| importance.has(it.name()))
        {
            let reason = format!("there is none for {first:?} or any other matrix: it must come from the same model");
            return Err(importance.refusal(reason));
        }
        let is_unused = |rule: &&Override| !names.iter().any(|name| rule.pattern.is_match(name));
        let verdict = |rule: &Override| match rule.pattern.to_string() {
            pattern if rule.is_llama_cpps => Ok(pattern),
            pattern => Err(ModelError::UnusedPattern { pattern }),
        };
        self.options.overrides.iter().filter(is_unused).map(verdict).collect()
    }

    fn step(&self, source: &TensorInfo, renamed: &TensorInfo, choice: Choice) -> Result<Step, ModelError> {
        let mut step = Step {
            source: source.clone(),
            target: renamed.clone(),
            new_scale: None,
            instead_of: None,
            importance: None,
        };
        let (Some(stored), Choice::Named(wanted) | Choice::General(wanted)) = (source.format(), choice) else {
            return Ok(step);
        };
        let row_len = pieces::row_len(source);
        let mut format = choice::fitting(wanted, row_len);
        step.instead_of = (format != wanted).then_some((wanted, StandIn::Unfit));
        if format == Format::F8_E4M3 && stored != format {
            step.new_scale = scale::new(self.model, self.facts, source, renamed);
        }
        if let Choice::General(_) = choice
            && stored != format
            && let Some((substitute, reason)) = self.stand_in(&step, format)
        {
            (format, step.instead_of) = (choice::fitting(substitute, row_len), Some((wanted, reason)));
        }
        step.target = renamed.with_format(format)?;
        if format == stored {
            return Ok(step);
        }
        if !stored.is_dense() && !self.options.requantize {
            return Err(ModelError::AlreadyQuantized { tensor: source.name().into(), stored, format });
        }
        if let Some(importance) = self.importance.filter(|_| !format.is_dense()) {
            step.importance = importance.columns(source)?;
        }
        Ok(step)
    }

    /// The format for a matrix that the target's own would serve badly.
    fn stand_in(&self, step: &Step, format: Format) -> Option<(Format, StandIn)> {
        let name = step.source.name();
        if format == Format::F8_E4M3 && step.new_scale.is_none() && self.facts.kind != Kind::Plain {
            return Some((Format::Q8_0, StandIn::ScaleNotRead));
        }
        let is_gap = self.importance.is_some_and(|it| !it.has(name)) && self.facts.is_outside_main_layers(name);
        (is_gap && POOR_UNWEIGHTED.contains(&format) && !self.has_vocabulary(step))
            .then_some((Format::Q4_K, StandIn::Unmeasured))
    }

    /// llama-imatrix leaves out the embeddings and the output matrix unless it is asked, and llama.cpp excuses them.
    fn has_vocabulary(&self, step: &Step) -> bool {
        matches!(self.facts.role(step.source.name()), Role::Embedding | Role::Output)
    }

    fn lacks_importance(&self, step: &Step) -> bool {
        let is_excused = self.importance.is_some() && self.has_vocabulary(step);
        step.conversion().is_some_and(needs_importance) && step.importance.is_none() && !is_excused
    }

    /// Whether an importance file was expected to have an entry for the tensor, or the format suffers without one.
    fn is_evenly_weighed(&self, step: &Step) -> bool {
        let name = step.source.name();
        let is_expected = !self.has_vocabulary(step)
            && !self.facts.is_outside_main_layers(name)
            && self.options.importance_filter.admits(name);
        let gains = |format: Format| needs_importance(format) || (is_expected && !format.is_dense());
        let has_none = self.importance.is_some() && step.importance.is_none();
        has_none && !self.lacks_importance(step) && step.conversion().is_some_and(gains)
    }

    fn warn(&self, steps: &[Step], warnings: &mut Vec<Warning>) {
        let mut warn_of = |warning: fn(Vec<String>) -> Warning, applies: &dyn Fn(&Step) -> bool| {
            let names: Vec<_> = steps.iter().filter(|it| applies(it)).map(|it| it.target.name().into()).collect();
            warnings.extend((!names.is_empty()).then(|| warning(names)));
        };
        let because = |reason| move |step: &Step| step.instead_of.is_some_and(|(_, own)| own == reason);
        warn_of(Warning::Unfit, &because(StandIn::Unfit));
        warn_of(Warning::ScaleNotRead, &because(StandIn::ScaleNotRead));
        warn_of(Warning::Unmeasured, &because(StandIn::Unmeasured));
        warn_of(Warning::Unscaled, &|step| step.conversion() == Some(Format::F8_E4M3) && step.new_scale.is_none());
        warn_of(Warning::ImportanceMissing, &|step| self.lacks_importance(step));
        warn_of(Warning::EvenImportance, &|step| self.is_evenly_weighed(step));
        if let Target::Mix(mix) | Target::Pure(mix) = self.options.target
            && mix.wants_importance()
            && self.importance.is_none()
            && !steps.iter().any(|step| self.lacks_importance(step))
        {
            warnings.push(Warning::WantsImportance(mix.name()));
        }
    }
}
