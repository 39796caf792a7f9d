//! How near a quantised model stays to its original, by our quantisers and by llama.cpp's.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What was quantised, and how. It identifies a row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuantizerCase {
    /// The name of the original's file, without `.gguf`.
    pub model: String,
    /// llama.cpp's name for the mix.
    pub mix: String,
    /// Whether both sides had an importance file.
    pub importance: bool,
}

impl fmt::Display for QuantizerCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.model, self.mix, if self.importance { " with importance" } else { "" })
    }
}

/// One side's file, as `llama-perplexity` judges it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fidelity {
    /// The file's size.
    pub bytes: u64,
    /// The mean Kullback-Leibler divergence from the original's next-token probabilities.
    pub divergence: f64,
    /// Its standard error.
    pub divergence_error: f64,
    /// The perplexity on the same tokens.
    pub perplexity: f64,
}

/// One mix of one model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuantizerRow {
    /// What was quantised.
    #[serde(flatten)]
    pub case: QuantizerCase,
    /// The llama.cpp that made the other file and ran both, with its version.
    pub baseline: String,
    /// The text that was read, and the one that gave the importance, in words.
    pub texts: String,
    /// The tokens that were read, in windows of [`WINDOW`](Self::WINDOW) whose second halves are scored.
    pub tokens: usize,
    /// The original's perplexity.
    pub original_perplexity: f64,
    /// Our file.
    pub ours: Fidelity,
    /// llama.cpp's.
    pub stock: Fidelity,
}

impl QuantizerRow {
    /// The tokens in a window.
    pub const WINDOW: usize = 512;
}
