//! The files that llama-imatrix writes. For each matrix that it saw multiplied, one holds the sum of the squared
//! activations at each column, and how many rows went into the sums. A stack of experts has both for each expert.
//!
//! In GGUF these are the tensors `NAME.in_sum2` and `NAME.counts`. The older layout is in [`legacy`].

mod legacy;

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use kernel_api::Weights;
use kernel_formats::Format;
use kernel_gguf::{ErrorKind, Gguf, GgufError, GgufWriter, TensorInfo};

use self::legacy::Legacy;
use super::error::ModelError;
use super::options::ImportanceFilter;
use super::pieces;
use super::roles::{self, Role};

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";
/// The columns that are checked at a time.
const CHECKED_COLUMNS: usize = 1 << 20;

pub(super) struct Importance {
    path: PathBuf,
    contents: Contents,
    /// The tensors whose entries are used.
    names: HashSet<String>,
}

enum Contents {
    Gguf(Gguf),
    Legacy(Legacy),
}

/// Where one tensor's importance lies. It stays in its file until it is read.
pub(super) struct Columns {
    name: String,
    /// 1 if one row serves a whole stack.
    matrices: usize,
    row_len: usize,
}

impl Importance {
    /// `gguf` is the outcome of opening `path` as a GGUF file.
    pub(super) fn open(
        path: &Path,
        gguf: Result<Gguf, GgufError>,
        filter: &ImportanceFilter,
    ) -> Result<Self, ModelError> {
        let contents = match gguf {
            Ok(file) => Contents::Gguf(file),
            Err(error) if matches!(error.kind(), ErrorKind::NotGguf { .. }) && path.is_file() => {
                Contents::Legacy(Legacy::open(path).map_err(|cause| refusal(path, cause))?.ok_or(error)?)
            }
            Err(error) => return Err(error.into()),
        };
        let names: Vec<&str> = match &contents {
            Contents::Gguf(file) => file.tensors().iter().filter_map(|it| it.name().strip_suffix(SUMS)).collect(),
            Contents::Legacy(file) => file.entries.keys().map(String::as_str).collect(),
        };
        if names.is_empty() {
            return Err(refusal(path, "the file holds no importance: make it with llama-imatrix"));
        }
        let names = names.into_iter().filter(|name| filter.admits(name)).map(String::from).collect();
        Ok(Self { path: path.into(), contents, names })
    }

    pub(super) fn refusal(&self, reason: impl Display) -> ModelError {
        refusal(&self.path, reason)
    }

    /// Whether the filter left nothing.
    pub(super) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// The importance of a tensor's columns, all checked, if the file has it.
    pub(super) fn columns(&self, tensor: &TensorInfo) -> Result<Option<Columns>, ModelError> {
        let (name, row_len) = (tensor.name(), pieces::row_len(tensor));
        if !self.has(name) {
            return Ok(None);
        }
        let fault = |reason: String| self.refusal(format_args!("tensor {name:?}: {reason}"));
        let (len, counts) = match &self.contents {
            Contents::Gguf(file) => {
                let both = tensors(file, name)?;
                if both.iter().any(|part| part.format() != Format::F32) {
                    return Err(fault("the sums and counts must be F32".into()));
                }
                (len_of(&both[0]), len_of(&both[1]))
            }
            Contents::Legacy(file) => (file.entries[name].len, 1),
        };
        // llama-imatrix once summed over the heads of a stack, and converting such a file to GGUF keeps its one row.
        let is_old = matches!(self.contents, Contents::Legacy(_)) || name.contains("attn_");
        let matrices = if len == row_len && is_old && !roles::is_experts(name) { 1 } else { pieces::stacked(tensor) };
        let each = if matrices > 1 { format!(" for each of {matrices} experts") } else { String::new() };
        if len != matrices * row_len {
            // llama-quantize passes over such an entry for the embeddings, which are looked up and not multiplied.
            if Role::of("", name) == Role::Embedding {
                return Ok(None);
            }
            let reason = format!("there are {len} weights, but there must be {row_len}{each}");
            return Err(fault(reason + ": the file must come from the same model"));
        }
        if ![1, matrices].contains(&counts) {
            return Err(fault(format!("there are {counts} counts, but there must be 1{each}")));
        }
        let columns = Columns { name: name.into(), matrices, row_len };
        for part in pieces::cut([matrices, 1, row_len], CHECKED_COLUMNS) {
            self.read(&columns, part.matrix, part.columns)?;
        }
        Ok(Some(columns))
    }

    /// The mean squares of some of a matrix's columns. `None` for an expert that no token chose.
    pub(super) fn read(
        &self,
        of: &Columns,
        matrix: usize,
        columns: Range<usize>,
    ) -> Result<Option<Vec<f32>>, ModelError> {
        let Columns { name, matrices, row_len } = of;
        let matrix = matrix % matrices;
        let first = matrix * row_len + columns.start;
        let (mut sums, count) = match &self.contents {
            Contents::Gguf(file) => {
                let [sums, counts] = tensors(file, name)?;
                // A stack that is not one of experts has one count for all its matrices.
                (floats(&sums, first, columns.len()), floats(&counts, matrix % len_of(&counts), 1)[0])
            }
            Contents::Legacy(file) => {
                let entry = file.entries[name];
                (
                    file.read(entry, first, columns.len()).map_err(|cause| self.refusal(cause))?,
                    entry.calls.max(1) as f32,
                )
            }
        };
        let expert = if *matrices > 1 { format!(" of expert {matrix}") } else { String::new() };
        if count != 0.0 && !(1.0..=f32::MAX).contains(&count) {
            return Err(self.refusal(format_args!("tensor {name:?}: the count{expert} is {count}")));
        }
        if let Some(at) = sums.iter().position(|sum| !(0.0..=f32::MAX).contains(sum)) {
            let found = format!("column {}{expert} is {}", columns.start + at, sums[at]);
            return Err(self.refusal(format_args!("tensor {name:?}: {found}, but must be finite and not negative")));
        }
        sums.iter_mut().for_each(|sum| *sum /= count);
        Ok((count > 0.0).then_some(sums))
    }

    /// Says in a model's metadata what weighed it, under the keys that llama.cpp uses. Folders are nobody else's affair.
    pub(super) fn credit(&self, model: &mut GgufWriter) {
        let (dataset, chunks) = match &self.contents {
            Contents::Gguf(file) => {
                let datasets: Vec<&str> = file.metadata().get("imatrix.datasets").unwrap_or_default();
                (datasets.first().copied(), file.metadata().get::<u32>("imatrix.chunk_count").ok())
            }
            Contents::Legacy(file) => (file.dataset.as_deref(), file.chunks),
        };
        let key = |name| format!("quantize.imatrix.{name}");
        model.set(&key("file"), &*self.path.file_name().unwrap_or_default().to_string_lossy());
        model.set(&key("entries_count"), self.names.len() as u32).remove(&key("dataset")).remove(&key("chunks_count"));
        if let Some(dataset) = dataset.and_then(|path| path.rsplit(['/', '\\']).next()) {
            model.set(&key("dataset"), dataset);
        }
        if let Some(chunks) = chunks {
            model.set(&key("chunks_count"), chunks);
        }
    }
}

fn refusal(path: &Path, reason: impl Display) -> ModelError {
    ModelError::Importance { path: path.into(), reason: reason.to_string() }
}

/// The sums and the counts.
fn tensors(file: &Gguf, name: &str) -> Result<[Weights; 2], GgufError> {
    let [sums, counts] = [SUMS, COUNTS].map(|suffix| file.stored_tensor(&format!("{name}{suffix}")));
    Ok([sums?, counts?])
}

fn len_of(tensor: &Weights) -> usize {
    tensor.shape().iter().product()
}

/// Copies values out of an F32 tensor, and gives its pages back.
fn floats(tensor: &Weights, first: usize, len: usize) -> Vec<f32> {
    let values = tensor.view().bytes().as_chunks().0[first..][..len].iter().copied().map(f32::from_le_bytes).collect();
    tensor.release();
    values
}
