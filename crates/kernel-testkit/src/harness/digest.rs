//! Digests of fixed calls, which every target must reproduce.
//!
//! Each family's `digests.txt` comes from its formula, not from a kernel. After a change to the cases or the seeded
//! data, write them again with `KERNELS_UPDATE_DIGESTS=1 cargo test -p kernel-testkit --lib`.

use kernel_api::{Format, KernelKey, Precision, Promise};

use super::exam::Subject;
use super::verdict::{Stop, require};

/// The start of a key's line. It leaves out the layout and the target, on which no bit may depend.
pub(crate) fn label(key: &KernelKey) -> String {
    let class = match key.precision() {
        Precision::Exact if key.capabilities().contains("fma") => "-fused",
        Precision::Exact => "-unfused",
        _ => "",
    };
    format!("{} {} {}{class} ", key.operation(), key.format(), key.precision())
}

/// FNV-1a over the outputs' bits, with all NaNs alike.
pub(crate) struct Digest(u64);

impl Digest {
    pub(crate) fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    pub(crate) fn add(&mut self, values: &[f32]) {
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

/// The digest on the line of `committed` that starts with `label`, if the subject must give it.
pub(crate) fn committed<'a>(committed: &'a str, label: &str, subject: &Subject) -> Result<&'a str, Stop> {
    let applies = subject.promises.contains(&Promise::SameBits) && subject.key.operands()[0].format() == Format::F32;
    committed.lines().find_map(|line| line.strip_prefix(label)).filter(|_| applies).ok_or(Stop::DoesNotApply)
}

/// Gives the number of cases, if their digest is the committed one.
pub(crate) fn compare((digest, cases): (String, usize), committed: &str) -> Result<usize, Stop> {
    require(digest == committed, &format!("the digest is {digest}, but the committed one is {committed}"))?;
    Ok(cases)
}

/// Holds a family's file to `text`, or writes it if the environment asks.
#[cfg(test)]
pub(crate) fn assert_committed(text: &str, committed: &str, family: &str) {
    if std::env::var_os("KERNELS_UPDATE_DIGESTS").is_some() {
        return std::fs::write(format!("{}/src/ops/{family}/digests.txt", env!("CARGO_MANIFEST_DIR")), text).unwrap();
    }
    assert_eq!(text.lines().collect::<Vec<_>>(), committed.lines().collect::<Vec<_>>());
}
