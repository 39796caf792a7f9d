//! Each tensor's format, size and error, and the totals.

use kernel_formats::Format;
use kernel_gguf::TensorInfo;

use crate::loss::Loss;

/// What a conversion will write, or has written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The new model's tensors, in order.
    pub tensors: Vec<TensorReport>,
    /// The size of the old model's tensors.
    pub source_bytes: u64,
    /// The size of the new file, or of all the new files.
    pub file_bytes: u64,
    /// The new `general.file_type`.
    pub file_type: u32,
}

/// What becomes of one tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorReport {
    /// The tensor as it was. `None` for the scale that is made for a matrix in F8_E4M3.
    pub source: Option<TensorInfo>,
    /// The tensor as it is written.
    pub target: TensorInfo,
    /// The format that was chosen, and why another is written.
    pub instead_of: Option<(Format, StandIn)>,
    /// Whether importance weighs its columns.
    pub has_importance: bool,
    /// What was lost, with the tensor's scale applied. `None` until the model is saved.
    pub loss: Option<Loss>,
}

/// Why a tensor does not have the format that was chosen for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StandIn {
    /// The format's blocks do not divide the rows.
    Unfit,
    /// The format needs importance, and llama-imatrix does not measure this tensor.
    Unmeasured,
    /// The format needs a scale, and llama.cpp might not apply one to this tensor.
    ScaleNotRead,
}

impl Report {
    /// The size of the new model's tensors.
    pub fn bytes(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.target.byte_len().unwrap_or(0) as u64).sum()
    }

    /// The bits that the new model's tensors take for each value.
    pub fn bits_per_weight(&self) -> f64 {
        let values: f64 = self.tensors.iter().map(|it| it.target.shape().iter().product::<usize>() as f64).sum();
        if values == 0.0 { 0.0 } else { 8.0 * self.bytes() as f64 / values }
    }

    /// What was lost in the tensors that were converted. `None` until the model is saved.
    pub fn loss(&self) -> Option<Loss> {
        self.tensors.iter().filter_map(|tensor| tensor.loss).reduce(|mut total, loss| {
            total += loss;
            total
        })
    }
}
