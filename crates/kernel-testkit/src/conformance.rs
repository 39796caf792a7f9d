//! The suite: every key of a provider's descriptor, through every case that applies to it.

use kernel_api::{Error, Format, KernelKey, Provider, Target};

use crate::harness::exam::{Exam, Size, Subject, Suite};
use crate::harness::report::{Report, TargetReport};
use crate::ops::SUITES;

/// Holds a provider to the contracts, and to the [`Promise`](kernel_api::Promise)s in its descriptor, on each target that it can run.
///
/// | Cases | What they vary |
/// |---|---|
/// | Shapes | Row and column counts around every tile size, tails in `k`, and empty dimensions |
/// | Operations | Broadcast and grouped batches; repeated and unused experts; projections that share activations |
/// | Layouts | Row gaps, stride 0, interleaved heads, transposed and prepared weights, byte offsets 0 to 63 |
/// | Outputs | Filled with NaN, strided, and accumulating |
/// | Values | Extreme codes and scales against ±127; NaN, infinite, tiny and huge activations; ties |
/// | Resources | Dirty or refused scratch; executors that skip, repeat or reverse tasks, or misstate their threads |
///
/// Every buffer lies beside a guard page, so a stray access ends the process. Results must be accurate, as in
/// [`check_sample`](crate::check_sample), and nothing else may be written. A kernel may decline unusual strides, if
/// its `accepts` agrees. One with a precision of its own gets moderate values, and may decline anything.
///
/// Kernels of attention get cases of their own, on the same guarded buffers and executors: head lengths and groups,
/// every option and pair of formats, NaN at hidden positions, the paged cache, and scratch that must not grow as tokens
/// × positions. Each row must be within 1e-5 of f64. Such a kernel may decline any case, if its `accepts` agrees.
///
/// | Promise | How it is checked |
/// |---|---|
/// | `SameBits` | Against [`formula`](crate::formula), or attention's formula in the manual's guarantees |
/// | `NoAllocation` | By [`CountingAllocator`](crate::CountingAllocator), which must be the global allocator |
/// | `NoThreads` | On Linux, a serial call must be able to finish without blocking. Threads that spin go unnoticed. |
#[must_use]
pub struct Conformance<'a> {
    provider: &'a dyn Provider,
    targets: Option<Vec<String>>,
    formats: Option<Vec<Format>>,
    size: Size,
    seed: u64,
}

impl<'a> Conformance<'a> {
    /// The quick suite, on all targets and formats.
    pub fn new(provider: &'a dyn Provider) -> Self {
        Self { provider, targets: None, formats: None, size: Size::Quick, seed: 0 }
    }

    /// Gives every key all the cases that the quick suite shares out among keys, and more random shapes.
    pub fn full(self) -> Self {
        Self { size: Size::Full, ..self }
    }

    /// Runs only a few fixed calls for each key that promises `SameBits`, and compares their digest with the one
    /// that is committed in this crate. Agreement on two machines shows that they give the same bits. This suits slow
    /// emulators, and ignores the seed.
    pub fn digests(self) -> Self {
        Self { size: Size::Digests, ..self }
    }

    /// Tests only the targets with these names. A name that the provider lacks is a failure.
    pub fn targets(self, names: &[&str]) -> Self {
        Self { targets: Some(names.iter().map(|&name| name.to_owned()).collect()), ..self }
    }

    /// Tests only weights, and keys of attention, in these formats. A format that the provider lacks is a failure.
    pub fn formats(self, formats: &[Format]) -> Self {
        Self { formats: Some(formats.to_vec()), ..self }
    }

    /// Draws other data and other random shapes. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Runs the suite. A kernel's first failure ends that key's cases, and the other keys go on.
    pub fn run(&self) -> Report {
        let descriptor = self.provider.descriptor();
        let mut report = Report::new(descriptor.name(), self.seed);
        for name in self.targets.iter().flatten() {
            if !descriptor.targets().iter().any(|target| target.name() == name) {
                report.faults.push(format!("the provider has no target named {name}"));
            }
        }
        for &format in self.formats.iter().flatten() {
            if !descriptor.kernels().iter().any(|kernel| kernel.format() == format) {
                report.faults.push(format!("the provider has no kernel for {format}"));
            }
        }
        for operation in descriptor.kernels().iter().map(|kernel| kernel.operation()) {
            assert!(SUITES.iter().any(|suite| suite.operations.contains(&operation)), "{operation} has no suite");
        }
        for target in descriptor.targets() {
            if self.targets.as_ref().is_none_or(|names| names.iter().any(|name| name == target.name())) {
                self.run_target(target, &mut report);
            }
        }
        if report.targets_run().is_empty() {
            report.faults.push("no kernel ran".to_owned());
        }
        report
    }

    fn run_target(&self, target: &Target, report: &mut Report) {
        let mut summary = TargetReport::new(target.name());
        for suite in SUITES {
            let subjects = self.subjects(suite, target, &mut summary, &mut report.faults);
            for subject in subjects.iter().filter(|subject| self.selects(&subject.key)) {
                report
                    .failures
                    .extend(Exam::new(subject, &subjects, self.size, self.seed, &mut summary).run(suite).err());
            }
        }
        report.targets.push(summary);
    }

    /// The family's keys that the provider can run on this target.
    fn subjects(
        &self,
        suite: &Suite,
        target: &Target,
        summary: &mut TargetReport,
        faults: &mut Vec<String>,
    ) -> Vec<Subject> {
        let mut subjects = Vec::new();
        let descriptors = self.provider.descriptor().kernels().iter();
        for descriptor in descriptors.filter(|descriptor| suite.operations.contains(&descriptor.operation())) {
            for key in descriptor.keys(target) {
                match self.provider.kernel(&key) {
                    Ok(kernel) if kernel.can_compute(key.operation()) => {
                        subjects.push(Subject { key, kernel, promises: descriptor.promises() });
                    }
                    _ if !self.selects(&key) => {}
                    Ok(_) => faults.push(format!("the kernel for {key} is of another family")),
                    Err(Error::Unavailable { reason, .. }) => summary.add_unavailable(key, reason),
                    Err(error) => faults.push(format!("asking for {key} gave: {error}")),
                }
            }
        }
        subjects
    }

    fn selects(&self, key: &KernelKey) -> bool {
        self.formats.as_ref().is_none_or(|formats| formats.contains(&key.format()))
    }
}

impl std::fmt::Debug for Conformance<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Conformance({}, seed {})", self.provider.descriptor().name(), self.seed)
    }
}
