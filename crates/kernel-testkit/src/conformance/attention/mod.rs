//! The suite for kernels of attention.

mod cases;
mod operands;
#[cfg(test)]
mod tests;
mod trial;

use std::sync::Arc;

use kernel_api::{AttentionKernel, KernelKey, OperandKey, Precision, Promise, Scope};
use kernel_measure::Rng;

use super::digests::{self, Digest};
use super::report::{Failure, TargetReport};
use super::trial::Stop;
use super::{Conformance, Size, dirty_scope};
use cases::Case;
use trial::Trial;

/// Written like the products' digests: from the formula, by `KERNELS_UPDATE_DIGESTS=1 cargo test -p kernel-testkit --lib`.
const COMMITTED: &str = include_str!("digests.txt");

/// A key has one digest for values in its own format and one for the others, which a kernel may decline.
const DIGESTS: [(&str, bool); 2] = [("same-values", false), ("other-values", true)];

/// One key that the provider can run, and what it promises there.
pub(super) struct Subject {
    pub(super) key: KernelKey,
    pub(super) kernel: Arc<dyn AttentionKernel>,
    pub(super) promises: &'static [Promise],
}

impl Subject {
    fn is_custom(&self) -> bool {
        matches!(self.key.precision(), Precision::Custom(_))
    }

    /// One of the key's digests, and the number of its cases.
    fn digest(
        &self,
        mixed: bool,
        mut output: impl FnMut(&Trial<'_>, &mut Rng) -> Result<Vec<f32>, Stop>,
    ) -> Result<(String, usize), Stop> {
        let cases: Vec<Case> =
            cases::for_digest(&self.key).into_iter().filter(|case| case.value_format.is_some() == mixed).collect();
        let (mut rng, mut digest) = (Rng::new(0), Digest::new());
        for case in &cases {
            digest.add(&output(&Trial { subject: self, case }, &mut rng).map_err(|stop| match stop {
                Stop::Failed(reason) => Stop::Failed(format!("{reason}, in {case:?}")),
                stop => stop,
            })?);
        }
        Ok((digest.to_string(), cases.len()))
    }

    fn check_digest(&self, name: &str, mixed: bool) -> Result<usize, Stop> {
        let (label, mut scope) = (format!("{}{name} ", digests::label(&self.key)), Scope::new());
        let applies = self.promises.contains(&Promise::SameBits) && self.key.activations() == OperandKey::F32;
        let committed = COMMITTED.lines().find_map(|line| line.strip_prefix(&label)).filter(|_| applies);
        let committed = committed.ok_or(Stop::DoesNotApply)?;
        digests::compare(self.digest(mixed, |trial, rng| trial.output(&mut scope, rng))?, committed)
    }
}

impl Conformance<'_> {
    pub(super) fn run_attention(&self, subject: &Subject, summary: &mut TargetReport) -> Result<(), Failure> {
        let (key, mut passed) = (subject.key, 0);
        let mut record = |name, case: &dyn Fn() -> String, outcome| {
            match outcome {
                Ok(cases) => passed += cases,
                Err(Stop::DoesNotApply) => {}
                Err(Stop::Declined) => *summary.declined.entry(name).or_default() += 1,
                Err(Stop::Failed(reason)) => return Err(self.failure(key, case(), reason)),
            }
            Ok(())
        };
        if self.size == Size::Digests {
            for (name, mixed) in DIGESTS {
                let outcome = Stop::catching(|| subject.check_digest(name, mixed));
                record(name, &|| format!("the calls for the {name} digest"), outcome)?;
            }
        } else {
            let (mut rng, mut scope) = (self.rng_for(&key), dirty_scope());
            for case in cases::for_key(&key, self.size == Size::Full, &mut rng) {
                let outcome = Stop::catching(|| Trial { subject, case: &case }.run(&mut scope, &mut rng));
                record(case.name, &|| format!("{case:?}"), outcome.map(|()| 1))?;
            }
        }
        match passed {
            0 if self.size == Size::Digests => summary.add_unavailable(key, "it served no committed digest".to_owned()),
            0 => return Err(self.failure(key, "every case".to_owned(), "the kernel served none".to_owned())),
            _ => summary.add_passed(passed),
        }
        Ok(())
    }
}
