//! The suite for kernels of products.

use kernel_api::Scope;
use kernel_measure::Rng;

use super::cases;
use super::trial::Trial;
use crate::harness::digest::{Digest, committed, compare, label};
use crate::harness::exam::{Exam, Size, Subject};
use crate::harness::report::Failure;
use crate::harness::verdict::Stop;

const COMMITTED: &str = include_str!("digests.txt");

pub(crate) fn examine(exam: &mut Exam<'_>) -> Result<(), Failure> {
    let (subject, peers) = (exam.subject, exam.peers);
    if exam.size == Size::Digests {
        return exam.attempt("the digest", &"the products for the digest", |_, _| check_digest(subject, peers));
    }
    for case in &cases::for_key(&subject.key, exam.size == Size::Full, &mut exam.rng) {
        exam.attempt(case.name, case, |scope, rng| Trial { subject, peers, case }.run(scope, rng).map(|()| 1))?;
    }
    Ok(())
}

/// A key's digest, and the number of cases.
fn digest(
    subject: &Subject,
    peers: &[Subject],
    mut output: impl FnMut(&Trial<'_>, &mut Rng) -> Result<Vec<f32>, Stop>,
) -> Result<(String, usize), Stop> {
    let (cases, mut rng, mut hash) = (cases::for_digest(&subject.key), Rng::new(0), Digest::new());
    for case in &cases {
        let values = output(&Trial { subject, peers, case }, &mut rng).map_err(|stop| match stop {
            Stop::Failed(reason) => Stop::Failed(format!("{reason}, in {case}")),
            _ => Stop::Failed(format!("did not serve {case}")),
        })?;
        hash.add(&values);
    }
    Ok((hash.to_string(), cases.len()))
}

/// Gives the number of cases that ran.
fn check_digest(subject: &Subject, peers: &[Subject]) -> Result<usize, Stop> {
    let (committed, mut scope) = (committed(COMMITTED, &label(&subject.key), subject)?, Scope::new());
    compare(digest(subject, peers, |trial, rng| trial.output(&mut scope, rng))?, committed)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use kernel_api::{Capabilities, Family, Format, KernelKey, OperandKey, Precision, ProductFamily, Promise};

    use super::*;

    fn line(key: KernelKey) -> String {
        // The kernel is never run.
        let subject = Subject { key, kernel: Arc::new(kernel_scalar::Reference), promises: &[Promise::SameBits] };
        let Ok((digest, _)) = digest(&subject, &[], |trial, rng| trial.promised(rng)) else { panic!("{key}") };
        format!("{}{digest}\n", label(&key))
    }

    #[test]
    fn the_committed_digests_are_those_of_the_formulas() {
        let mut text = String::new();
        for &operation in ProductFamily::OPERATIONS {
            for &format in Format::ALL {
                let default = KernelKey::new(operation, OperandKey::F32, OperandKey::stored(format));
                let exact = default.with_precision(Precision::Exact);
                let keys = [default, exact, exact.with_capabilities(Capabilities::new(&["fma"]))];
                text.extend(keys.into_iter().skip(usize::from(format.is_dense())).map(line));
                text.extend((format == Format::BF16).then(|| line(default.with_precision(Precision::Bf16))));
            }
        }
        crate::harness::digest::assert_committed(&text, COMMITTED, "product");
    }
}
