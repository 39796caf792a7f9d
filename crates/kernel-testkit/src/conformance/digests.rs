//! Digests of fixed products, which every target must reproduce.
//!
//! `digests.txt` comes from the formulas, not from a kernel. After a change to the cases or the seeded data, write it
//! again with `KERNELS_UPDATE_DIGESTS=1 cargo test -p kernel-testkit --lib`.

use kernel_api::{KernelKey, OperandKey, Precision, Promise, Scope};
use kernel_measure::Rng;

use super::trial::{Stop, Trial, require};
use super::{Subject, cases};

const COMMITTED: &str = include_str!("digests.txt");

/// The start of a key's line. It leaves out the layout and the target, on which no bit may depend.
pub(super) fn label(key: &KernelKey) -> String {
    let class = match key.precision() {
        Precision::Exact if key.capabilities().contains("fma") => "-fused",
        Precision::Exact => "-unfused",
        _ => "",
    };
    format!("{} {} {}{class} ", key.operation(), key.weights().format(), key.precision())
}

/// FNV-1a over the outputs' bits, with all NaNs alike.
pub(super) struct Digest(u64);

impl Digest {
    pub(super) fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    pub(super) fn add(&mut self, values: &[f32]) {
        let bits = values.iter().map(|value| if value.is_nan() { u32::MAX } else { value.to_bits() });
        for byte in bits.flat_map(u32::to_le_bytes) {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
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
pub(super) fn check(subject: &Subject, peers: &[Subject]) -> Result<usize, Stop> {
    let (label, mut scope) = (label(&subject.key), Scope::new());
    let applies = subject.promises.contains(&Promise::SameBits) && subject.key.activations() == OperandKey::F32;
    let Some(committed) = COMMITTED.lines().find_map(|line| line.strip_prefix(&label)).filter(|_| applies) else {
        return Err(Stop::DoesNotApply);
    };
    compare(digest(subject, peers, |trial, rng| trial.output(&mut scope, rng))?, committed)
}

/// Gives the number of cases, if their digest is the committed one.
pub(super) fn compare((digest, cases): (String, usize), committed: &str) -> Result<usize, Stop> {
    require(digest == committed, &format!("the digest is {digest}, but the committed one is {committed}"))?;
    Ok(cases)
}

/// Holds a file in this folder to `text`, or writes it if the environment asks.
#[cfg(test)]
pub(super) fn assert_committed(text: &str, committed: &str, file: &str) {
    if std::env::var_os("KERNELS_UPDATE_DIGESTS").is_some() {
        return std::fs::write(format!("{}/src/conformance/{file}", env!("CARGO_MANIFEST_DIR")), text).unwrap();
    }
    assert_eq!(text.lines().collect::<Vec<_>>(), committed.lines().collect::<Vec<_>>());
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use kernel_api::{Capabilities, Format, Operation};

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
        for &operation in Operation::ALL {
            for &format in Format::ALL {
                let default = KernelKey::new(operation, OperandKey::F32, OperandKey::stored(format));
                let exact = default.with_precision(Precision::Exact);
                let keys = [default, exact, exact.with_capabilities(Capabilities::new(&["fma"]))];
                text.extend(keys.into_iter().skip(usize::from(format.is_dense())).map(line));
                text.extend((format == Format::BF16).then(|| line(default.with_precision(Precision::Bf16))));
            }
        }
        assert_committed(&text, COMMITTED, "digests.txt");
    }
}
