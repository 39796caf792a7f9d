//! The suite: every key of a provider's descriptor, through every case that applies to it.

mod attention;
mod cases;
mod digests;
mod executors;
mod operand;
mod product;
mod report;
mod trial;
mod values;

use std::sync::Arc;

use kernel_api::{Error, Format, Kernel, KernelKey, Layout, Operation, Precision, Promise, Provider, Scope, Target};
use kernel_measure::Rng;

use report::TargetReport;
pub use report::{Failure, Report};
use trial::{Stop, Trial};

/// Holds a provider to the contracts, and to the [`Promise`]s in its descriptor, on each target that it can run.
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
/// [`Kernel::accepts`] agrees. One with a [`Precision::Custom`] gets moderate values, and may decline anything.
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

#[derive(Clone, Copy, PartialEq)]
enum Size {
    Digests,
    Quick,
    Full,
}

/// One key that the provider can run, and what it promises there.
struct Subject {
    key: KernelKey,
    kernel: Arc<dyn Kernel>,
    promises: &'static [Promise],
}

impl Subject {
    fn is_custom(&self) -> bool {
        matches!(self.key.precision(), Precision::Custom(_))
    }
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
            if !descriptor.all_kernels().any(|kernel| kernel.format() == format) {
                report.faults.push(format!("the provider has no kernel for {format}"));
            }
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
        let (mut subjects, mut attending) = (Vec::new(), Vec::new());
        for descriptor in self.provider.descriptor().all_kernels() {
            for key in descriptor.keys(target) {
                let promises = descriptor.promises();
                let supplied = if key.operation() == Operation::Attention {
                    let kernel = self.provider.attention_kernel(&key);
                    kernel.map(|kernel| attending.push(attention::Subject { key, kernel, promises }))
                } else {
                    self.provider.kernel(&key).map(|kernel| subjects.push(Subject { key, kernel, promises }))
                };
                match supplied {
                    Ok(()) => {}
                    Err(_) if !self.selects(&key) => {}
                    Err(Error::Unavailable { reason, .. }) => summary.add_unavailable(key, reason),
                    Err(error) => report.faults.push(format!("asking for {key} gave: {error}")),
                }
            }
        }
        for subject in subjects.iter().filter(|subject| self.selects(&subject.key)) {
            report.failures.extend(self.run_key(subject, &subjects, &mut summary).err());
        }
        for subject in attending.iter().filter(|subject| self.selects(&subject.key)) {
            report.failures.extend(self.run_attention(subject, &mut summary).err());
        }
        report.targets.push(summary);
    }

    fn selects(&self, key: &KernelKey) -> bool {
        self.formats.as_ref().is_none_or(|formats| formats.contains(&key.weights().format()))
    }

    fn failure(&self, key: KernelKey, case: String, reason: String) -> Failure {
        Failure { key: Box::new(key), case, seed: self.seed, reason }
    }

    /// It depends on the seed and the key alone, so that a filtered run repeats a failure.
    fn rng_for(&self, key: &KernelKey) -> Rng {
        let mix = |seed: u64, byte: u8| Rng::new(seed ^ u64::from(byte)).next_u64();
        Rng::new(key.to_string().bytes().fold(self.seed, mix))
    }

    fn run_key(&self, subject: &Subject, peers: &[Subject], summary: &mut TargetReport) -> Result<(), Failure> {
        let key = subject.key;
        let failure = |case, reason| self.failure(key, case, reason);
        if self.size == Size::Digests {
            match Stop::catching(|| digests::check(subject, peers)) {
                Ok(cases) => summary.add_passed(cases),
                Err(Stop::Failed(reason)) => return Err(failure("the products for the digest".to_owned(), reason)),
                Err(_) => summary.add_unavailable(key, "it has no committed digest".to_owned()),
            }
            return Ok(());
        }
        let (mut rng, mut scope, mut passed) = (self.rng_for(&key), dirty_scope(), 0);
        for case in cases::for_key(&key, self.size == Size::Full, &mut rng) {
            let trial = Trial { subject, peers, case: &case };
            match Stop::catching(|| trial.run(&mut scope, &mut rng)) {
                Ok(()) => passed += 1,
                Err(Stop::DoesNotApply) => {}
                Err(Stop::Declined) => *summary.declined.entry(case.name).or_default() += 1,
                Err(Stop::Failed(reason)) => return Err(failure(case.to_string(), reason)),
            }
        }
        match passed {
            // Another library may reorder a format on some processors only.
            0 if subject.is_custom() && key.weights().layout() == Layout::Prepared => {
                summary.add_unavailable(key, "no weights were prepared".to_owned());
            }
            0 => return Err(failure("every case".to_owned(), "the kernel served none".to_owned())),
            _ => summary.add_passed(passed),
        }
        Ok(())
    }
}

impl std::fmt::Debug for Conformance<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Conformance({}, seed {})", self.provider.descriptor().name(), self.seed)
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
