//! What the suite found.

use std::collections::BTreeMap;
use std::fmt;

use kernel_api::KernelKey;

/// Failures that a report prints in full.
const PRINTED: usize = 20;

/// One kernel's breach of a contract or a promise. It prints the key, the case with its shapes, and the seed.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(crate) key: Box<KernelKey>,
    pub(crate) case: String,
    pub(crate) seed: u64,
    pub(crate) reason: String,
}

impl Failure {
    /// The key of the kernel that failed.
    pub fn key(&self) -> &KernelKey {
        &self.key
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\n    in {}, seed {}", self.key, self.reason, self.case, self.seed)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TargetReport {
    name: &'static str,
    /// Keys that passed, and the cases that they ran.
    keys: usize,
    cases: usize,
    /// By the name of the case.
    pub(crate) declined: BTreeMap<&'static str, usize>,
    unavailable: Vec<(KernelKey, String)>,
}

impl TargetReport {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    pub(crate) fn add_passed(&mut self, cases: usize) {
        self.keys += 1;
        self.cases += cases;
    }

    pub(crate) fn add_unavailable(&mut self, key: KernelKey, reason: String) {
        self.unavailable.push((key, reason));
    }
}

impl fmt::Display for TargetReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (0, Some((_, reason))) = (self.keys, self.unavailable.first()) {
            return write!(f, "{}: did not run: {reason}", self.name);
        }
        write!(f, "{}: {} keys passed {} cases", self.name, self.keys, self.cases)?;
        self.declined.iter().try_for_each(|(case, count)| write!(f, "; {count} × \"{case}\" declined"))?;
        match self.unavailable.first() {
            Some((_, reason)) => write!(f, "; {} keys unavailable: {reason}", self.unavailable.len()),
            None => Ok(()),
        }
    }
}

/// What ran, what was declined or unavailable, and what failed. It prints as one line for each target.
#[derive(Clone, Debug)]
#[must_use = "call `assert_passed`"]
pub struct Report {
    provider: &'static str,
    seed: u64,
    pub(crate) targets: Vec<TargetReport>,
    pub(crate) failures: Vec<Failure>,
    /// Problems of the provider or the filters, which belong to no case.
    pub(crate) faults: Vec<String>,
}

impl Report {
    pub(crate) fn new(provider: &'static str, seed: u64) -> Self {
        Self { provider, seed, targets: Vec::new(), failures: Vec::new(), faults: Vec::new() }
    }

    /// Whether at least one kernel ran, and nothing failed.
    pub fn passed(&self) -> bool {
        self.failures.is_empty() && self.faults.is_empty()
    }

    /// Prints the report.
    ///
    /// # Panics
    ///
    /// Unless the suite [`passed`](Self::passed).
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "{self}");
        println!("{self}");
    }

    /// The targets on which a kernel passed its cases.
    pub fn targets_run(&self) -> Vec<&'static str> {
        self.targets.iter().filter(|target| target.keys > 0).map(|target| target.name).collect()
    }

    /// The names of the cases that a kernel was allowed to decline, and did.
    pub fn declined(&self) -> Vec<&'static str> {
        let mut names: Vec<_> = self.targets.iter().flat_map(|target| target.declined.keys().copied()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The keys that this machine or this build cannot run, each with the provider's reason.
    pub fn unavailable(&self) -> impl Iterator<Item = (&KernelKey, &str)> {
        self.targets.iter().flat_map(|target| &target.unavailable).map(|(key, reason)| (key, reason.as_str()))
    }

    /// The first failure of each key that has one.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "conformance of the {} provider, seed {}", self.provider, self.seed)?;
        self.targets.iter().try_for_each(|target| write!(f, "\n  {target}"))?;
        self.failures.iter().take(PRINTED).try_for_each(|failure| write!(f, "\n  FAILED {failure}"))?;
        if self.failures.len() > PRINTED {
            write!(f, "\n  and {} more keys failed", self.failures.len() - PRINTED)?;
        }
        self.faults.iter().try_for_each(|fault| write!(f, "\n  FAILED: {fault}"))
    }
}
