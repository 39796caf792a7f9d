//! One case, and the times of all who ran it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A group of cases that answer one question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Suite {
    /// Every format on 4096 × 4096 weights, by `m` and threads: simd, native and ggml.
    Formats,
    /// Every format on one small shape: scalar and simd.
    Scalar,
    /// F32 on square shapes and on 8 × 4096 × 4096: scalar, simd, ggml, faer and OpenBLAS.
    F32,
    /// Exact precision in every quantised format at `m` = 512: simd, beside our own F32 as `simd-f32`.
    Exact,
    /// The two products of unfused attention: simd and ggml.
    Batched,
    /// A mixture of experts: simd, native and ggml.
    Indexed,
    /// Fused causal attention over F16 and Q8_0 keys and values: simd and ggml.
    Attention,
}

impl Suite {
    /// Every suite, in the order of a run.
    pub const ALL: [Self; 7] =
        [Self::Formats, Self::Scalar, Self::F32, Self::Exact, Self::Batched, Self::Indexed, Self::Attention];

    /// The name in files and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Formats => "formats",
            Self::Scalar => "scalar",
            Self::F32 => "f32",
            Self::Exact => "exact",
            Self::Batched => "batched",
            Self::Indexed => "indexed",
            Self::Attention => "attention",
        }
    }
}

/// What was computed: `batch` products of `[m, k]` activations and `[n, k]` weights. It identifies a row.
///
/// In the attention suite, `m` tokens are the last of `n` positions, and `batch` heads share `matrices` key heads of
/// length `k`. The keys and values stand for the weights.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// The group that it belongs to.
    pub suite: Suite,
    /// The operation, as keys print it.
    pub operation: String,
    /// The weights' format.
    pub format: String,
    /// The precision of our kernels: `int8` or `exact`. ggml always runs its own.
    pub precision: String,
    /// Rows of activations, which are tokens.
    pub m: usize,
    /// Rows of weights.
    pub n: usize,
    /// The length of a row.
    pub k: usize,
    /// Products for each token: 1, or the query heads, or the experts used.
    pub batch: usize,
    /// Matrices of weights: 1, or the cache's heads, or all the experts.
    pub matrices: usize,
    /// Whether our kernels read the weights transposed, as attention reads its values.
    pub transposed: bool,
    /// The threads that each contender had.
    pub threads: usize,
    /// Whether the weights came from memory, and not from a cache.
    pub cold: bool,
}

impl Case {
    /// The multiplications and additions in one call. Attention has two products, over the positions that a token sees.
    pub fn operations(&self) -> f64 {
        let [batch, m, n, k] = [self.batch, self.m, self.n, self.k].map(|len| len as f64);
        let rows = if self.suite == Suite::Attention { 2.0 * n - (m - 1.0) } else { n };
        2.0 * batch * m * rows * k
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { format, precision, m, n, k, batch, matrices, threads, .. } = self;
        if self.suite == Suite::Attention {
            return write!(f, "attention {format} {precision} {m}x{n}x{batch}x{matrices}x{k} t{threads}");
        }
        write!(f, "{} {format} {precision} {m}x{n}x{k}", self.suite.name())?;
        if (*batch, *matrices) != (1, 1) {
            write!(f, " x{batch} of {matrices}")?;
        }
        let mark = |on: bool, word| if on { word } else { "" };
        write!(f, "{}{} t{threads}", mark(self.transposed, " transposed"), mark(self.cold, " cold"))
    }
}

/// One contender's time, in one layout of the weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// A provider's name, a peer's, or `simd-f32`. `native` is the provider, and `ggml` the bare library.
    pub name: String,
    /// The name of a provider's target, or a peer's version.
    pub build: String,
    /// Whether the weights were prepared or repacked, and not in file order. In the attention suite, it marks our
    /// `KvCache`, and the transposed values of ggml's unfused attention, as against `[positions, key heads, length]`.
    pub prepared: bool,
    /// The fastest call.
    pub seconds: f64,
    /// How much slower the median round's fastest call was: 0.03 is 3%.
    pub spread: f64,
    /// Whether this is a ggml that was built without some of this CPU's vector instructions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untuned: bool,
}

impl Timing {
    /// By how much the two timings of ggml may differ before one of them is taken to have met a slow moment.
    pub const GGML_TOLERANCE: f64 = 0.15;

    /// Whether one case's two timings of ggml, bare and through the native provider, differ by over
    /// [`GGML_TOLERANCE`](Self::GGML_TOLERANCE). They run the same kernels, and each counts in its faster layout.
    pub fn ggml_disagrees(timings: &[Self]) -> bool {
        let [bare, native] = GGML.map(|name| Some(fastest(timings, &[name])?.seconds));
        bare.zip(native).is_some_and(|(a, b)| a.max(b) > a.min(b) * (1.0 + Self::GGML_TOLERANCE))
    }
}

/// The contenders that run ggml's kernels.
const GGML: [&str; 2] = ["ggml", "native"];

fn fastest<'a>(timings: &'a [Timing], names: &[&str]) -> Option<&'a Timing> {
    timings.iter().filter(|timing| names.contains(&timing.name.as_str())).min_by(|a, b| a.seconds.total_cmp(&b.seconds))
}

/// A resource that bounds a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// Reading the weights from memory.
    Memory,
    /// The f32 multipliers.
    F32,
    /// The int8 multipliers.
    Int8,
}

/// The least time that the machine's limits allow a case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    /// Which limit is the tighter.
    pub bound: Bound,
    /// The time at that limit.
    pub seconds: f64,
}

/// One case, with its contenders timed in alternation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// What was computed.
    #[serde(flatten)]
    pub case: Case,
    /// The bytes of weights that one call reads.
    pub weight_bytes: u64,
    /// The machine's limit, as measured in the same run.
    pub limit: Limit,
    /// How often each contender had its turn.
    pub rounds: usize,
    /// The compiler of our kernels.
    pub compiler: String,
    /// One for each contender and layout.
    pub timings: Vec<Timing>,
}

impl Row {
    /// The names that our kernels are held against.
    pub const YARDSTICKS: [&str; 5] = ["ggml", "faer", "openblas", "simd-f32", "scalar"];

    /// A contender's timing in its faster layout.
    pub fn best(&self, name: &str) -> Option<&Timing> {
        fastest(&self.timings, &[name])
    }

    /// The fastest that ggml ran, bare or through the native provider, so that a slow moment of one flatters nobody.
    pub fn ggml(&self) -> Option<&Timing> {
        fastest(&self.timings, &GGML)
    }

    /// The timing of `other` that `name` is held against: its faster layout's, and for ggml [its fastest](Self::ggml).
    pub fn rival(&self, name: &str, other: &str) -> Option<&Timing> {
        if other == "ggml" && !GGML.contains(&name) { self.ggml() } else { self.best(other) }
    }

    /// How many times as fast `name` is, in its faster layout, as its [rival](Self::rival) `other`.
    pub fn ratio(&self, name: &str, other: &str) -> Option<f64> {
        Some(self.rival(name, other)?.seconds / self.best(name)?.seconds)
    }

    /// A timing in 10⁹ operations a second.
    pub fn gops(&self, timing: &Timing) -> f64 {
        self.case.operations() / timing.seconds / 1e9
    }

    /// A timing in 10⁹ bytes of weights a second.
    pub fn gb_per_second(&self, timing: &Timing) -> f64 {
        self.weight_bytes as f64 / timing.seconds / 1e9
    }

    /// A timing's speed as a share of the machine's limit: 0.8 is 80%.
    pub fn share(&self, timing: &Timing) -> f64 {
        self.limit.seconds / timing.seconds
    }
}
