//! One key on its way through its family's cases.

use std::fmt::Display;
use std::sync::Arc;

use kernel_api::{Error, Family, Kernel, KernelKey, Layout, Operation, Precision, Promise, Scope};
use kernel_measure::Rng;

use super::report::{Failure, TargetReport};
use super::verdict::Stop;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Size {
    Digests,
    Quick,
    Full,
}

/// One key that the provider can run, and what it promises there.
pub(crate) struct Subject {
    pub(crate) key: KernelKey,
    pub(crate) kernel: Arc<dyn Kernel>,
    pub(crate) promises: &'static [Promise],
}

impl Subject {
    pub(crate) fn is_custom(&self) -> bool {
        matches!(self.key.precision(), Precision::Custom(_))
    }
}

/// A family's operations, and the function that puts one of their keys through its cases.
pub(crate) struct Suite {
    pub(crate) operations: &'static [Operation],
    examine: fn(&mut Exam<'_>) -> Result<(), Failure>,
}

impl Suite {
    pub(crate) const fn of<F: Family>(examine: fn(&mut Exam<'_>) -> Result<(), Failure>) -> Self {
        Self { operations: F::OPERATIONS, examine }
    }
}

pub(crate) struct Exam<'a> {
    pub(crate) subject: &'a Subject,
    /// Every key of the family on the same target.
    pub(crate) peers: &'a [Subject],
    pub(crate) size: Size,
    /// It depends on the seed and the key alone, so that a filtered run repeats a failure.
    pub(crate) rng: Rng,
    seed: u64,
    scope: Scope,
    summary: &'a mut TargetReport,
    /// The cases that have passed, or `None` if a peer's cases cover this key.
    passed: Option<usize>,
}

impl<'a> Exam<'a> {
    pub(crate) fn new(
        subject: &'a Subject,
        peers: &'a [Subject],
        size: Size,
        seed: u64,
        summary: &'a mut TargetReport,
    ) -> Self {
        let mix = |seed: u64, byte: u8| Rng::new(seed ^ u64::from(byte)).next_u64();
        let rng = Rng::new(subject.key.to_string().bytes().fold(seed, mix));
        let scope = if size == Size::Digests { Scope::new() } else { dirty_scope() };
        Self { subject, peers, size, rng, seed, scope, summary, passed: Some(0) }
    }

    /// Runs the key's cases, up to the first failure.
    pub(crate) fn run(mut self, suite: &Suite) -> Result<(), Failure> {
        (suite.examine)(&mut self)?;
        let key = self.subject.key;
        let is_prepared = key.operands().iter().any(|operand| operand.layout() == Layout::Prepared);
        match self.passed {
            None => {}
            Some(0) if self.size == Size::Digests => {
                self.summary.add_unavailable(key, "it has no committed digest".into())
            }
            // Another library may reorder a format on some processors only.
            Some(0) if self.subject.is_custom() && is_prepared => {
                self.summary.add_unavailable(key, "no weights were prepared".into());
            }
            Some(0) => return Err(self.failure(&"every case", "the kernel served none".into())),
            Some(passed) => self.summary.add_passed(passed),
        }
        Ok(())
    }

    /// Runs one trial, which gives the number of its cases. Declines are counted under `name`.
    pub(crate) fn attempt(
        &mut self,
        name: &'static str,
        case: &dyn Display,
        trial: impl FnOnce(&mut Scope, &mut Rng) -> Result<usize, Stop>,
    ) -> Result<(), Failure> {
        match Stop::catching(|| trial(&mut self.scope, &mut self.rng)) {
            Ok(cases) => *self.passed.get_or_insert(0) += cases,
            Err(Stop::DoesNotApply) => {}
            Err(Stop::Declined) => *self.summary.declined.entry(name).or_default() += 1,
            Err(Stop::Failed(reason)) => return Err(self.failure(case, reason)),
        }
        Ok(())
    }

    /// Says that this key's kernel runs in the cases of a peer.
    pub(crate) fn leave_to_a_peer(&mut self) {
        self.passed = None;
    }

    fn failure(&self, case: &dyn Display, reason: String) -> Failure {
        Failure { key: Box::new(self.subject.key), case: case.to_string(), seed: self.seed, reason }
    }
}

/// A scope whose first few buffers hold NaNs, as they might after another call.
fn dirty_scope() -> Scope {
    fn soil(scope: &mut Scope, depth: usize) -> Result<(), Error> {
        scope.with_scratch(1 << 16, |bytes: &mut [u8], scope| {
            bytes.fill(0xff);
            if depth > 1 { soil(scope, depth - 1) } else { Ok(()) }
        })
    }
    let mut scope = Scope::new();
    soil(&mut scope, 3).expect("the scope has no limit");
    scope
}
