//! The files that llama-imatrix writes. For each matrix that it saw multiplied, one holds the sum of the squared
//! activations at each column, and how many rows went into the sums. A stack of experts has both for each expert.
//!
//! In GGUF these are the tensors `NAME.in_sum2` and `NAME.counts`. The older layout is in [`legacy`].

mod legacy;

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kernel_dispatch::{Format, Weights};
use kernel_gguf::{ErrorKind, Gguf, GgufWriter, TensorInfo};

use super::{matrices, pieces};
use crate::options::Loading;
use legacy::Legacy;

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";

pub struct Importance {
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    Gguf(Gguf),
    Legacy(Legacy),
}

impl Importance {
    pub fn open(path: &Path, loading: &Loading) -> Result<Self> {
        let is_other_kind = |error: &anyhow::Error| {
            let kind = error.downcast_ref().map(kernel_gguf::GgufError::kind);
            matches!(kind, Some(ErrorKind::NotGguf { .. })) && path.is_file()
        };
        let contents = match loading.open(path) {
            Ok(file) => Contents::Gguf(file),
            Err(error) if is_other_kind(&error) => {
                Contents::Legacy(Legacy::open(path).with_context(|| format!("{path:?}"))?.ok_or(error)?)
            }
            Err(error) => return Err(error),
        };
        let importance = Self { path: path.into(), contents };
        ensure!(importance.entries() > 0, "{path:?} holds no importance: make that file with llama-imatrix");
        Ok(importance)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn entries(&self) -> usize {
        match &self.contents {
            Contents::Gguf(file) => file.tensors().iter().filter(|tensor| tensor.name().ends_with(SUMS)).count(),
            Contents::Legacy(file) => file.entries.len(),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        match &self.contents {
            Contents::Gguf(file) => file.info(&format!("{name}{SUMS}")).is_some(),
            Contents::Legacy(file) => file.entries.contains_key(name),
        }
    }

    /// The importance of a tensor's columns, all checked, if the file has it.
    pub fn columns(&self, tensor: &TensorInfo) -> Result<Option<Columns<'_>>> {
        let name = tensor.name();
        if !self.has(name) {
            return Ok(None);
        }
        let sums = match &self.contents {
            Contents::Gguf(file) => {
                let [sums, counts] = [SUMS, COUNTS].map(|suffix| file.tensor(&format!("{name}{suffix}")));
                Sums::Gguf(Box::new([sums?, counts?]))
            }
            Contents::Legacy(file) => Sums::Legacy(file, file.entries[name]),
        };
        let columns = Columns { sums, matrices: matrices::stacked(tensor), row_len: matrices::row_len(tensor) };
        columns.check().with_context(|| format!("its importance in {:?}", self.path))?;
        Ok(Some(columns))
    }

    /// Says in a model's metadata what weighed it, under the keys that llama.cpp uses.
    pub fn credit(&self, model: &mut GgufWriter) {
        let (dataset, chunks) = match &self.contents {
            Contents::Gguf(file) => {
                let datasets: Vec<&str> = file.metadata().get("imatrix.datasets").unwrap_or_default();
                (datasets.first().copied(), file.metadata().get::<u32>("imatrix.chunk_count").ok())
            }
            Contents::Legacy(file) => (file.dataset.as_deref(), file.chunks),
        };
        let key = |name| format!("quantize.imatrix.{name}");
        model.set(&key("file"), &*self.path.file_name().unwrap_or_default().to_string_lossy());
        model.set(&key("entries_count"), self.entries() as u32).remove(&key("dataset")).remove(&key("chunks_count"));
        if let Some(dataset) = dataset {
            model.set(&key("dataset"), dataset);
        }
        if let Some(chunks) = chunks {
            model.set(&key("chunks_count"), chunks);
        }
    }
}

/// One tensor's importance, which stays in its file until it is read.
pub struct Columns<'a> {
    sums: Sums<'a>,
    matrices: usize,
    row_len: usize,
}

enum Sums<'a> {
    /// The sums and the counts.
    Gguf(Box<[Weights; 2]>),
    Legacy(&'a Legacy, legacy::Entry),
}

impl Columns<'_> {
    /// The mean squares of some of a matrix's columns. `None` for an expert that no token chose.
    pub fn read(&self, matrix: usize, columns: Range<usize>) -> Result<Option<Vec<f32>>> {
        let first = matrix * self.row_len + columns.start;
        let (mut sums, count) = match &self.sums {
            Sums::Gguf(both) => {
                let [sums, counts] = &**both;
                // A stack that is not one of experts has one count for all its matrices.
                let count = if len_of(counts) == 1 { 0 } else { matrix };
                (floats(sums, first, columns.len())?, floats(counts, count, 1)?[0])
            }
            Sums::Legacy(file, entry) => (file.read(*entry, first, columns.len())?, entry.calls.max(1) as f32),
        };
        let expert = if self.matrices > 1 { format!(" of expert {matrix}") } else { String::new() };
        ensure!(count == 0.0 || (1.0..=f32::MAX).contains(&count), "the count{expert} is {count}");
        if let Some(at) = sums.iter().position(|sum| !(0.0..=f32::MAX).contains(sum)) {
            bail!("column {}{expert} is {}, but must be finite and not negative", columns.start + at, sums[at]);
        }
        sums.iter_mut().for_each(|sum| *sum /= count);
        Ok((count > 0.0).then_some(sums))
    }

    fn check(&self) -> Result<()> {
        let Self { matrices, row_len, .. } = *self;
        let (len, counts) = match &self.sums {
            Sums::Gguf(both) => {
                ensure!(both.iter().all(|part| part.format() == Format::F32), "the sums and counts must be F32");
                (len_of(&both[0]), len_of(&both[1]))
            }
            Sums::Legacy(_, entry) => (entry.len, 1),
        };
        let experts = if matrices > 1 { format!(" for each of {matrices} experts") } else { String::new() };
        ensure!(
            len == matrices * row_len,
            "there are {len} weights, but there must be {row_len}{experts}: the file must come from the same model"
        );
        ensure!([1, matrices].contains(&counts), "there are {counts} counts, but there must be 1{experts}");
        pieces::cut([matrices, 1, row_len], 1 << 20).try_for_each(|part| self.read(part.matrix, part.columns).map(drop))
    }
}

fn len_of(tensor: &Weights) -> usize {
    tensor.shape().iter().product()
}

/// Copies values out of an F32 tensor, and gives its pages back.
fn floats(tensor: &Weights, first: usize, len: usize) -> Result<Vec<f32>> {
    let mut values = vec![0.0; len];
    Format::F32.decode(&tensor.view().bytes()[4 * first..][..4 * len], &mut values)?;
    tensor.release();
    Ok(values)
}
