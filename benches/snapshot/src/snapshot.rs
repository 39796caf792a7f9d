//! All that one file holds.

use std::collections::BTreeMap;
use std::mem::take;

use serde::{Deserialize, Serialize};

use crate::model::ModelRow;
use crate::quantizer::QuantizerRow;
use crate::row::{Case, Row, Suite};

/// Where snapshots are committed, from the root of the repository.
pub const FOLDER: &str = "benches/results";

/// The version of the format that is written.
pub const FORMAT_VERSION: u32 = 1;

/// All that has been measured on one CPU model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The version of this format.
    pub format_version: u32,
    /// When the last whole run began, or else the first filtered one, in seconds since 1970. A file may lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<u64>,
    /// The machine.
    pub cpu: Cpu,
    /// The compiler of the last whole run. Each row names its own as well.
    pub compiler: String,
    /// `ggml`, `faer` and `openblas`, as far as they were there. Each timing names its own version as well.
    pub peers: BTreeMap<String, Peer>,
    /// How the figures were taken, in a paragraph.
    pub method: String,
    /// What the machine can do at most, for each thread count.
    pub limits: Vec<Limits>,
    /// One call through the dispatcher to a kernel that does nothing.
    pub dispatch_nanoseconds: Option<f64>,
    /// Whole models in other programs, one for each case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<ModelRow>,
    /// Whole models by our quantisers and by llama.cpp's, one for each case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quantizers: Vec<QuantizerRow>,
    /// The measurements, one for each case.
    pub rows: Vec<Row>,
}

/// A CPU model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    /// Its name, such as `AMD EPYC (family 25, model 1)`.
    pub model: String,
    /// Its architecture, in Rust's words.
    pub architecture: String,
    /// The threads that the run could use.
    pub threads: usize,
    /// The capabilities that dispatch found.
    pub capabilities: Vec<String>,
}

/// Another library that was measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    /// Its version.
    pub version: String,
    /// What it was built with, in its own words.
    pub features: Vec<String>,
    /// This CPU's vector instructions that it was built without. Unless this is empty, it is no fair yardstick.
    pub missing_features: Vec<String>,
}

/// The machine's measured limits. An operation is a multiplication or an addition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// The threads that ran at once.
    pub threads: usize,
    /// Plain reads from memory, in 10⁹ bytes a second.
    pub read_gb_per_second: f64,
    /// f32 multiply-adds in registers, in 10⁹ operations a second.
    pub f32_gops: f64,
    /// int8 multiply-adds in registers, in 10⁹ operations a second.
    pub int8_gops: f64,
}

impl Snapshot {
    /// The limits on this many threads.
    pub fn limits_on(&self, threads: usize) -> Option<&Limits> {
        self.limits.iter().find(|limits| limits.threads == threads)
    }

    /// The rows of one suite.
    pub fn suite(&self, suite: Suite) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.case.suite == suite)
    }

    /// The row of one case.
    pub fn row(&self, case: &Case) -> Option<&Row> {
        self.rows.iter().find(|row| row.case == *case)
    }

    /// Takes in a whole run of the kernels, which replaces all but the models and the quantisers.
    pub fn replace_kernels(&mut self, run: Self) {
        *self = Self { models: take(&mut self.models), quantizers: take(&mut self.quantizers), ..run };
    }

    /// Takes in a filtered run, or one of models. Its rows replace those of the same cases, and the rest only fills gaps.
    pub fn merge(&mut self, run: Self) {
        merge_rows(&mut self.rows, run.rows, |old, new| old.case == new.case);
        merge_rows(&mut self.models, run.models, |old, new| old.case == new.case);
        merge_rows(&mut self.quantizers, run.quantizers, |old, new| old.case == new.case);
        for (name, peer) in run.peers {
            self.peers.entry(name).or_insert(peer);
        }
        for limits in run.limits {
            if self.limits_on(limits.threads).is_none() {
                self.limits.push(limits);
            }
        }
        self.dispatch_nanoseconds = self.dispatch_nanoseconds.or(run.dispatch_nanoseconds);
    }
}

fn merge_rows<T>(rows: &mut Vec<T>, run: Vec<T>, have_one_case: fn(&T, &T) -> bool) {
    for row in run {
        match rows.iter_mut().find(|old| have_one_case(old, &row)) {
            Some(old) => *old = row,
            None => rows.push(row),
        }
    }
}
