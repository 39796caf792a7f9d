//! The suite for kernels of attention.
//!
//! Keys that differ only in the format of their values share one list of cases. Each takes those with its own values.

use kernel_api::{Format, KernelKey, Scope};
use kernel_measure::Rng;

use super::cases::{self, Case, value_format};
use super::trial::Trial;
use crate::harness::digest::{Digest, committed, compare, label};
use crate::harness::exam::{Exam, Size};
use crate::harness::report::Failure;
use crate::harness::verdict::Stop;

pub(super) const COMMITTED: &str = include_str!("digests.txt");

/// Each format of the keys has one digest for values in that format, and one for values in the others.
pub(super) const DIGESTS: [(&str, bool); 2] = [("same-values", false), ("other-values", true)];

pub(crate) fn examine(exam: &mut Exam<'_>) -> Result<(), Failure> {
    let (subject, key) = (exam.subject, &exam.subject.key);
    let siblings: Vec<_> = exam.peers.iter().filter(|peer| differ_only_in_values(&peer.key, key)).collect();
    let with_values = |format: Format| siblings.iter().copied().find(|each| value_format(&each.key) == format);
    let is_first = std::ptr::eq(with_values(key.format()).unwrap_or(siblings[0]), subject);
    if exam.size != Size::Digests {
        // The first also takes the cases whose values the provider has no key for.
        let takes = |values: Format| values == value_format(key) || (is_first && with_values(values).is_none());
        for case in &cases::for_key(key, takes, exam.size == Size::Full, &mut exam.rng) {
            let trial = |scope: &mut Scope, rng: &mut Rng| Trial { subject, case }.run(scope, rng).map(|()| 1);
            exam.attempt(case.name, &format_args!("{case:?}"), trial)?;
        }
    } else if is_first {
        for (name, mixed) in DIGESTS {
            exam.attempt(name, &format_args!("the calls for the {name} digest"), |scope, _| {
                let committed = committed(COMMITTED, &format!("{}{name} ", label(key)), subject)?;
                let output = |case: &Case, rng: &mut Rng| {
                    let subject = with_values(case.value_format.unwrap_or(key.format())).ok_or(Stop::DoesNotApply)?;
                    Trial { subject, case }.output(scope, rng)
                };
                compare(digest(key, mixed, output)?, committed)
            })?;
        }
    } else {
        exam.leave_to_a_peer();
    }
    Ok(())
}

fn differ_only_in_values(a: &KernelKey, b: &KernelKey) -> bool {
    a.operands()[..2] == b.operands()[..2] && a.precision() == b.precision()
}

/// One of the digests for the key's format of keys, and the number of its cases.
pub(super) fn digest(
    key: &KernelKey,
    mixed: bool,
    mut output: impl FnMut(&Case, &mut Rng) -> Result<Vec<f32>, Stop>,
) -> Result<(String, usize), Stop> {
    let cases: Vec<Case> =
        cases::for_digest(key).into_iter().filter(|case| case.value_format.is_some() == mixed).collect();
    let (mut rng, mut digest) = (Rng::new(0), Digest::new());
    for case in &cases {
        digest.add(&output(case, &mut rng).map_err(|stop| match stop {
            Stop::Failed(reason) => Stop::Failed(format!("{reason}, in {case:?}")),
            stop => stop,
        })?);
    }
    Ok((digest.to_string(), cases.len()))
}
