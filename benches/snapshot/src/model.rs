//! A whole model in one engine, on our kernels and without them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What was run. It identifies a row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelCase {
    /// The program that ran on our kernels, such as `candle`.
    pub engine: String,
    /// The name of the model's file, without `.gguf`.
    pub model: String,
    /// The positions that were already in the cache.
    pub depth: usize,
    /// The threads that each side had.
    pub threads: usize,
}

impl fmt::Display for ModelCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} d{} t{}", self.engine, self.model, self.depth, self.threads)
    }
}

/// Tokens a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    /// In one batch of [`PROMPT`](Self::PROMPT) tokens.
    pub prompt_tokens_per_second: f64,
    /// In [`GENERATED`](Self::GENERATED) batches of one token.
    pub generated_tokens_per_second: f64,
}

impl Rates {
    /// The tokens of the prompt.
    pub const PROMPT: usize = 512;
    /// The tokens that are generated.
    pub const GENERATED: usize = 128;

    /// The prompt's rate, then that of generation.
    pub fn both(&self) -> [f64; 2] {
        [self.prompt_tokens_per_second, self.generated_tokens_per_second]
    }

    /// Each of [`both`](Self::both) as a multiple of the other's.
    pub fn over(&self, other: &Self) -> [f64; 2] {
        [0, 1].map(|at| self.both()[at] / other.both()[at])
    }

    /// Whether both are finite and above zero.
    pub fn are_speeds(&self) -> bool {
        self.both().iter().all(|&rate| rate.is_finite() && rate > 0.0)
    }
}

/// One side's figures, each the highest of any round.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelRun {
    /// Its speed.
    #[serde(flatten)]
    pub rates: Rates,
    /// The process's largest resident set, which includes the mapped model.
    pub peak_bytes: u64,
}

/// One case, with its two sides run in alternation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelRow {
    /// What was run.
    #[serde(flatten)]
    pub case: ModelCase,
    /// What the engine is held against, with its version.
    pub baseline: String,
    /// How often each side had its turn.
    pub rounds: usize,
    /// What the machine's limits, as measured in the same run, allow if only the products with weights take time.
    pub limit: Rates,
    /// The engine on our kernels.
    pub ours: ModelRun,
    /// The baseline.
    pub stock: ModelRun,
}

impl ModelRow {
    /// How many times as fast ours is, for the prompt and for generation.
    pub fn ratios(&self) -> [f64; 2] {
        self.ours.rates.over(&self.stock.rates)
    }

    /// Our speed as a share of the machine's limit, for the prompt and for generation: 0.8 is 80%.
    pub fn shares(&self) -> [f64; 2] {
        self.ours.rates.over(&self.limit)
    }

    /// Our peak memory as a multiple of the baseline's.
    pub fn memory_ratio(&self) -> f64 {
        self.ours.peak_bytes as f64 / self.stock.peak_bytes as f64
    }
}
