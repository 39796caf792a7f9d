//! Plans a conversion, and carries it out.

use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use kernel_api::Executor;
use kernel_gguf::{Gguf, OutputFile, TensorInfo};

use super::error::ModelError;
use super::facts::Facts;
use super::header::Headers;
use super::importance::Importance;
use super::options::Options;
use super::paths;
use super::plan::{Planner, Step};
use super::prune::Pruning;
use super::report::{Report, TensorReport};
use super::stream::Streamer;
use super::warning::Warning;
use crate::loss::Loss;

/// An open model, and what is to become of each of its tensors.
///
/// The bytes that it writes are the same on any CPU and with any executor, and the heap stays under 256 MB.
pub struct Conversion {
    path: PathBuf,
    model: Gguf,
    options: Options,
    facts: Facts,
    importance: Option<Importance>,
    pruning: Pruning,
    steps: Vec<Step>,
    warnings: Vec<Warning>,
    file_bytes: u64,
}

/// How far a conversion has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The tensor that is being written.
    pub tensor: &'a TensorInfo,
    /// The tensors that were written before it.
    pub tensors_done: usize,
    /// The tensors to write.
    pub tensors: usize,
    /// The bytes of the old model that are done.
    pub bytes_done: u64,
    /// The bytes of the old model to read.
    pub bytes: u64,
}

impl Conversion {
    /// Opens a model, or the first shard of one, and chooses each tensor's format. It reads no weights.
    ///
    /// The inputs are mapped unless [`Options::no_map`] is set, and must then not be written to while this lives.
    ///
    /// # Errors
    ///
    /// If an input cannot be opened or does not fit the options, or ggml could not open the result.
    pub fn plan(input: impl AsRef<Path>, options: &Options) -> Result<Self, ModelError> {
        let open = |path: &Path| if options.no_map { Gguf::read(path) } else { Gguf::open(path) };
        let path = input.as_ref();
        let model = open(path)?;
        let importance = options.importance.as_deref();
        let importance = importance.map(|it| Importance::open(it, open(it), &options.importance_filter)).transpose()?;
        let is_filtered_out = importance.as_ref().is_some_and(Importance::is_empty);
        let importance = importance.filter(|_| !is_filtered_out);
        let facts = Facts::of(&model, &options.keys)?;
        let pruning = Pruning::new(&model, &options.pruned_layers)?;
        let planner = Planner { path, model: &model, facts: &facts, options, importance: importance.as_ref() };
        let (steps, mut warnings) = planner.plan(&pruning)?;
        warnings.extend(is_filtered_out.then_some(Warning::ImportanceFilteredOut));

        let (path, options) = (path.into(), options.clone());
        let mut this = Self { path, model, options, facts, importance, pruning, steps, warnings, file_bytes: 0 };
        this.file_bytes = this.headers().files(&this.steps).iter().map(|file| file.byte_len()).sum::<Result<_, _>>()?;
        Ok(this)
    }

    /// What the user should be told before the model is saved.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// The formats and sizes that [`save`](Self::save) would write.
    pub fn report(&self) -> Report {
        self.report_with(&[])
    }

    /// Writes the new model on the executor's threads. Its files take their names only when all of them are whole.
    ///
    /// `progress` is called on this thread before each tensor, and after every few megabytes. It cancels with `Break`.
    ///
    /// # Errors
    ///
    /// At the start, if importance is missing, or the output is an input or cannot be made. Later, if a value is not
    /// finite or is beyond its format's range, the output fails, or the conversion is cancelled.
    pub fn save(
        &self,
        output: impl AsRef<Path>,
        executor: &dyn Executor,
        mut progress: impl FnMut(Progress<'_>) -> ControlFlow<()>,
    ) -> Result<Report, ModelError> {
        self.check_importance()?;
        let files = self.headers().files(&self.steps);
        let mut outputs = self.create(output.as_ref(), files.len())?;

        let tensors = self.steps.len() + self.steps.iter().filter(|step| step.new_scale.is_some()).count();
        let bytes = byte_len(self.steps.iter().map(|step| &step.source));
        let mut streamer =
            Streamer::new(&self.model, self.importance.as_ref(), executor, self.options.max_buffer_bytes);
        let (mut losses, mut new_scale, mut tensors_done, mut bytes_done) = (Vec::new(), Vec::<f32>::new(), 0, 0);
        let mut fill = |tensor: &TensorInfo, out: &mut dyn Write| {
            let mut advance = |more: usize| {
                bytes_done += more as u64;
                let flow = progress(Progress { tensor, tensors_done, tensors, bytes_done, bytes });
                if flow.is_break() { Err(ModelError::Cancelled) } else { Ok(()) }
            };
            advance(0)?;
            if new_scale.is_empty() {
                let loss;
                (loss, new_scale) = streamer.write(&self.steps[losses.len()], out, &mut advance)?;
                losses.push(loss);
            } else {
                new_scale.drain(..).try_for_each(|factor| out.write_all(&factor.to_le_bytes()))?;
            }
            tensors_done += 1;
            Ok::<_, ModelError>(())
        };
        for (file, output) in files.iter().zip(&mut outputs) {
            file.write(output, &mut fill)?;
        }
        // A model opens from its first file, so that comes last.
        outputs.into_iter().rev().try_for_each(OutputFile::finish)?;
        Ok(self.report_with(&losses))
    }

    fn headers(&self) -> Headers<'_> {
        let Self { model, facts, options, pruning, .. } = self;
        Headers { model, facts, options, importance: self.importance.as_ref(), pruning }
    }

    fn check_importance(&self) -> Result<(), ModelError> {
        for warning in &self.warnings {
            if let Warning::ImportanceMissing(names) = warning
                && let Some(step) = self.steps.iter().find(|step| step.target.name() == names[0])
                && let Some(format) = step.conversion()
            {
                return Err(ModelError::NeedsImportance { tensor: step.source.name().into(), format });
            }
        }
        Ok(())
    }

    fn create(&self, output: &Path, count: usize) -> Result<Vec<OutputFile>, ModelError> {
        let outputs = if self.options.keep_split { paths::output_shards(output, count) } else { vec![output.into()] };
        let shards = self.model.metadata().optional("split.count")?.unwrap_or(1);
        let inputs = paths::input_shards(&self.path, shards).into_iter().chain(self.options.importance.clone());
        let inputs: HashMap<_, _> = inputs.filter_map(|path| Some((paths::identity(&path)?, path))).collect();
        if let Some(path) = outputs.iter().find_map(|output| inputs.get(&paths::identity(output)?)) {
            return Err(ModelError::ReplacesInput { path: path.clone() });
        }
        Ok(outputs.iter().map(OutputFile::create).collect::<Result<_, _>>()?)
    }

    fn report_with(&self, losses: &[Loss]) -> Report {
        let mut tensors = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            let (source, loss) = (Some(step.source.clone()), losses.get(index).copied());
            let (instead_of, has_importance) = (step.instead_of, step.importance.is_some());
            tensors.push(TensorReport { source, target: step.target.clone(), instead_of, has_importance, loss });
            if let Some(target) = step.new_scale.clone() {
                let loss = loss.map(|_| Loss::default());
                tensors.push(TensorReport { source: None, target, instead_of: None, has_importance: false, loss });
            }
        }
        let (source_bytes, file_type) = (byte_len(self.model.tensors().iter()), self.headers().file_type());
        Report { tensors, source_bytes, file_bytes: self.file_bytes, file_type }
    }
}

fn byte_len<'a>(tensors: impl Iterator<Item = &'a TensorInfo>) -> u64 {
    tensors.map(|tensor| tensor.byte_len().unwrap_or(0) as u64).sum()
}

impl fmt::Debug for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conversion").field("input", &self.path).field("options", &self.options).finish_non_exhaustive()
    }
}
