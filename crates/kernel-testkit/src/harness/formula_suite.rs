//! The suite for families whose formula is written once, in the scalar provider.
//!
//! Every kernel, that one included, is held to f64 arithmetic. One that promises the same bits must also give those of
//! the formula, whether a case is one call or is cut into several.

use std::fmt::Debug;

use kernel_api::{Capabilities, Error, Family, Kernel, KernelKey, OperandKey, Promise, Provider, Scope};
use kernel_measure::Rng;
use kernel_scalar::Scalar;

use super::digest::{Digest, committed, compare, label};
use super::exam::{Exam, Size, Subject};
use super::executors::Threads;
use super::floats::UNWRITTEN;
use super::report::Failure;
use super::verdict::{Stop, check_warm_call, require};

/// The error that results may have, over their size.
const TOLERANCE: f64 = 1e-6;

pub(crate) trait FormulaCase: Debug + Sized {
    /// The family's `digests.txt`.
    const COMMITTED: &'static str;

    /// The key's cases. The digests depend on them.
    fn all(key: &KernelKey) -> Vec<Self>;

    /// Whether every kernel must serve it.
    fn is_ordinary(&self) -> bool {
        true
    }

    /// Draws the operands, and gives the entries of each output after the calls: one, or with `in_pieces` several.
    fn run(&self, rng: &mut Rng, in_pieces: bool, caller: &mut Caller<'_>) -> Result<Vec<Vec<f32>>, Stop>;

    /// The same in f64, from the same draws. NaN stands for an entry that must not be written.
    fn truth(&self, rng: &mut Rng) -> Vec<Vec<f64>>;
}

/// Makes a case's calls on one kernel.
pub(crate) struct Caller<'a> {
    kernel: &'a dyn Kernel,
    scope: &'a mut Scope,
    threads: Threads,
    /// What a second, warm call is held to.
    promises: &'a [Promise],
}

impl Caller<'_> {
    pub(crate) fn call<F: Family>(&mut self, call: &mut F::Call<'_>) -> Result<(), Stop> {
        let accepted = F::accepts(self.kernel, &F::inputs(call)).is_ok();
        match F::run(self.kernel, call, self.scope, &self.threads) {
            Ok(()) => require(accepted, "`accepts` refused inputs that `run` served")?,
            Err(Error::Declined { .. }) if !accepted => return Err(Stop::Declined),
            // The case then shows whether anything was written.
            Err(Error::ScratchLimit { .. }) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        check_warm_call(self.promises, || F::run(self.kernel, call, self.scope, &self.threads))
    }
}

pub(crate) fn examine<C: FormulaCase>(exam: &mut Exam<'_>) -> Result<(), Failure> {
    let subject = exam.subject;
    if subject.key.operands().iter().any(|operand| operand.format() != OperandKey::F32.format()) {
        return exam.attempt("other formats", &"every case", |_, _| Err(Stop::DoesNotApply));
    }
    if exam.size == Size::Digests {
        return exam.attempt("the digest", &"the calls for the digest", |_, _| {
            let committed = committed(C::COMMITTED, &label(&subject.key), subject)?;
            compare(digest::<C>(&subject.key, &*subject.kernel)?, committed)
        });
    }
    let executors = [Threads::One, Threads::Three].into_iter().chain(Threads::MISBEHAVING);
    let rounds = if exam.size == Size::Full { executors.clone().count() } else { 1 };
    for (index, case) in C::all(&subject.key).iter().enumerate() {
        for threads in executors.clone().cycle().skip(index).take(rounds) {
            let described = format!("{case:?} on {threads:?}");
            exam.attempt("unusual sizes", &described, |scope, rng| {
                match trial(subject, case, rng.next_u64(), threads, scope) {
                    Err(Stop::Declined) if case.is_ordinary() && !subject.is_custom() => {
                        Err(Stop::Failed("declined".into()))
                    }
                    outcome => outcome.map(|()| 1),
                }
            })?;
        }
    }
    Ok(())
}

fn trial<C: FormulaCase>(
    subject: &Subject,
    case: &C,
    seed: u64,
    threads: Threads,
    scope: &mut Scope,
) -> Result<(), Stop> {
    let run = |kernel: &dyn Kernel, scope: &mut Scope, threads, in_pieces, promises| {
        case.run(&mut Rng::new(seed), in_pieces, &mut Caller { kernel, scope, threads, promises })
    };
    let results = run(&*subject.kernel, scope, threads, false, &[])?;
    results
        .iter()
        .zip(case.truth(&mut Rng::new(seed)))
        .try_for_each(|(actual, truth)| check_accuracy(actual, &truth))?;
    if subject.promises.contains(&Promise::SameBits) {
        same_bits(&results, &run(&*formula(&subject.key)?, scope, Threads::One, false, &[])?, "the formula")?;
        same_bits(&results, &run(&*subject.kernel, scope, threads, true, &[])?, "the same work in several calls")?;
    }
    if threads == Threads::One {
        run(&*subject.kernel, scope, threads, false, subject.promises)?;
        let refusing = || Scope::with_limit(0);
        let (refused, untouched) = (
            run(&*subject.kernel, &mut refusing(), threads, false, &[])?,
            run(&*formula(&subject.key)?, &mut refusing(), threads, false, &[])?,
        );
        same_bits(&refused, &untouched, "an output that a call without scratch left alone")
            .or_else(|_| same_bits(&refused, &results, "a call with scratch"))?;
    }
    Ok(())
}

/// The scalar provider's kernel with the same operands and the same kind of multiply-add.
fn formula(key: &KernelKey) -> Result<std::sync::Arc<dyn Kernel>, Error> {
    let fused = key.capabilities().contains("fma");
    Scalar.kernel(&KernelKey::of(*key.signature()).with_capabilities(if fused {
        Capabilities::new(&["fma"])
    } else {
        Capabilities::NONE
    }))
}

fn check_accuracy(actual: &[f32], truth: &[f64]) -> Result<(), Stop> {
    let (mut error, mut size) = (0.0, 0.0);
    assert_eq!(actual.len(), truth.len());
    for (index, (&actual, &truth)) in actual.iter().zip(truth).enumerate() {
        let is_written = actual.to_bits() != UNWRITTEN.to_bits();
        if is_written == truth.is_nan() {
            return Err(Stop::Failed(format!("entry {index} was {}written", if is_written { "" } else { "never " })));
        } else if is_written {
            (error, size) = (error + (f64::from(actual) - truth).powi(2), size + truth * truth);
        }
    }
    let fault = format!("the error against f64 is {:.1e}, over {TOLERANCE:e}", (error / size).sqrt());
    require(error.sqrt() <= TOLERANCE * size.sqrt(), &fault)
}

fn same_bits(actual: &[Vec<f32>], expected: &[Vec<f32>], source: &str) -> Result<(), Stop> {
    let mut pairs = actual.iter().flatten().zip(expected.iter().flatten()).enumerate();
    match pairs.find(|(_, (a, b))| a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan())) {
        Some((index, (a, b))) => Err(Stop::Failed(format!("entry {index} is {a:e} where {source} gives {b:e}"))),
        None => Ok(()),
    }
}

fn digest<C: FormulaCase>(key: &KernelKey, kernel: &dyn Kernel) -> Result<(String, usize), Stop> {
    let (cases, mut digest): (Vec<C>, _) = (C::all(key).into_iter().filter(C::is_ordinary).collect(), Digest::new());
    let caller = &mut Caller { kernel, scope: &mut Scope::new(), threads: Threads::One, promises: &[] };
    for case in &cases {
        case.run(&mut Rng::new(0), false, caller)?.iter().for_each(|entries| digest.add(entries));
    }
    Ok((digest.to_string(), cases.len()))
}

/// Holds a family's `digests.txt` to its formula.
#[cfg(test)]
pub(crate) fn assert_digests<F: Family, C: FormulaCase>(folder: &str) {
    let mut text = String::new();
    for capabilities in [Capabilities::NONE, Capabilities::new(&["fma"])] {
        for &operation in F::OPERATIONS {
            let key = KernelKey::new(operation, OperandKey::F32, OperandKey::F32).with_capabilities(capabilities);
            let Ok((digest, 1..)) = digest::<C>(&key, &*formula(&key).unwrap()) else { panic!("{key} has no digest") };
            text += &format!("{}{digest}\n", label(&key));
        }
    }
    super::digest::assert_committed(&text, C::COMMITTED, folder);
}

/// Values of about this size around a centre.
pub(crate) fn draw(rng: &mut Rng, shape: &[usize], centre: f32, size: f32) -> Vec<f32> {
    (0..shape.iter().product::<usize>()).map(|_| centre + size * rng.normal()).collect()
}
