//! Kernels with one deliberate fault each.

use std::sync::Arc;

use kernel_api::{
    Call, Capabilities, Error, Executor, Format, Kernel, KernelDescriptor, KernelKey, Layout, Operation, Precision,
    Promise, Provider, ProviderDescriptor, Scope, Target, TensorView, Variant, WeightsRef,
};
use kernel_scalar::{Reference, Scalar};
use kernel_testkit::{Conformance, Report, formula};

type Run = fn(&dyn Kernel, &mut Call<'_, '_>, &mut Scope, &dyn Executor) -> Result<(), Error>;

/// Serves Q8_0 by `run`, which is given the sound kernel.
struct Faulty {
    run: Run,
    descriptor: &'static ProviderDescriptor,
}

impl Provider for Faulty {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        self.descriptor
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        Ok(Arc::new(Wrapped(self.run, Scalar.kernel(key)?)))
    }
}

struct Wrapped(Run, Arc<dyn Kernel>);

impl Kernel for Wrapped {
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        self.0(&*self.1, call, scope, executor)
    }
}

fn provider(operation: Operation, promises: &'static [Promise], run: Run) -> Faulty {
    const TARGETS: &[Target] = &[Target::new("portable", "any", Capabilities::NONE)];
    const VARIANTS: &[Variant] = &[Variant::new(Layout::Blocked, Precision::Int8)];
    let kernels = vec![KernelDescriptor::new(operation, Format::Q8_0, VARIANTS, file!()).with_promises(promises)];
    Faulty { run, descriptor: Box::leak(Box::new(ProviderDescriptor::new("faulty", 0, TARGETS, kernels.leak()))) }
}

fn check(promises: &'static [Promise], run: Run) -> Report {
    Conformance::new(&provider(Operation::Matmul, promises, run)).full().run()
}

#[track_caller]
pub fn assert_caught(report: Report, words: &str) {
    assert!(!report.passed() && report.to_string().contains(words), "expected \"{words}\" in: {report}");
}

/// A correct kernel, but for what `alter` does to each row of activations and weights.
fn altered(call: &mut Call<'_, '_>, alter: fn(&mut [f32], &mut [u8])) -> Result<(), Error> {
    let (x, w) = (*call.activations(), call.weights().view()?);
    let [.., n, k] = *w.shape() else { unreachable!("weights are matrices") };
    for row in 0..x.shape().iter().rev().skip(1).product() {
        let (matrix, mut values) = (w.matrix(call.matrix_of(row).unwrap())?, vec![0.0; k]);
        let mut bytes: Vec<u8> = (0..n).flat_map(|column| matrix.row(column).unwrap()).copied().collect();
        x.decode_rows(&[row as u32], &mut values)?;
        alter(&mut values, &mut bytes);
        let matrix = TensorView::new(w.format(), &bytes, &[n, k])?;
        call.store(row, 0, &if k == 0 { vec![0.0; n] } else { formula(&values, &matrix, Precision::Int8, false)? })?;
    }
    Ok(())
}

fn check_altered(run: Run) -> Report {
    Conformance::new(&provider(Operation::Matmul, &[Promise::SameBits], run)).run()
}

#[test]
fn sound_kernels_pass() {
    check(Promise::STANDARD, |sound, call, scope, executor| sound.run(call, scope, executor)).assert_passed();
    check_altered(|_, call, _, _| altered(call, |_, _| {})).assert_passed();
}

#[test]
fn a_kernel_is_held_only_to_its_promises() {
    let accurate: Run = |_, call, scope, executor| Reference.run(call, scope, executor);
    check(&[], accurate).assert_passed();
    assert_caught(check(&[Promise::SameBits], accurate), "SameBits requires");
}

#[test]
fn a_digest_differs_for_an_accurate_kernel_with_other_bits() {
    let digests = |run| Conformance::new(&provider(Operation::Matmul, &[Promise::SameBits], run)).digests().run();
    digests(|sound, call, scope, executor| sound.run(call, scope, executor)).assert_passed();
    assert_caught(digests(|_, call, scope, executor| Reference.run(call, scope, executor)), "the committed one is");
}

#[test]
fn a_failure_names_the_key_the_shape_and_the_seed() {
    let report = Conformance::new(&provider(Operation::Matmul, &[], |_, _, _, _| Ok(()))).seed(77).run();
    let failure = report.failures()[0].to_string();
    for words in ["Float32/Q8_0 blocked", "never written", "n = 19, k = 0", "seed 77"] {
        assert!(failure.contains(words), "{failure}");
    }
}

#[test]
fn a_dropped_tail_is_caught() {
    let run: Run = |_, call, _, _| altered(call, |x, _| x.iter_mut().skip(256).for_each(|x| *x = 0.0));
    assert_caught(check_altered(run), "f64 arithmetic gives");
}

#[test]
fn mishandling_the_lowest_code_is_caught() {
    fn negate_runs(_: &mut [f32], w: &mut [u8]) {
        w.chunks_mut(34).filter(|block| block[2..] == [0x80; 32]).for_each(|block| block[2..].fill(0x7f));
    }
    assert_caught(check_altered(|_, call, _, _| altered(call, negate_runs)), "extreme codes");
}

#[test]
fn flushing_subnormal_scales_is_caught() {
    fn flush(_: &mut [f32], w: &mut [u8]) {
        w.chunks_mut(34).filter(|block| block[1] & 0x7c == 0).for_each(|block| block[..2].fill(0));
    }
    assert_caught(check_altered(|_, call, _, _| altered(call, flush)), "extreme scales");
}

#[test]
fn swallowing_a_nan_is_caught() {
    let run: Run = |_, call, _, _| altered(call, |x, _| x.iter_mut().filter(|x| x.is_nan()).for_each(|x| *x = 0.0));
    assert_caught(check_altered(run), "special activations");
}

#[test]
fn rounding_ties_away_from_zero_is_caught() {
    fn round(x: &mut [f32], _: &mut [u8]) {
        x.chunks_mut(32).filter(|span| span[0] == -127.0).flatten().for_each(|x| *x = x.round());
    }
    assert_caught(check_altered(|_, call, _, _| altered(call, round)), "special activations");
}

#[test]
fn relying_on_alignment_is_caught() {
    let run: Run = |sound, call, scope, executor| {
        assert!(call.weights().view()?.bytes().as_ptr().addr() % 64 != 63, "unaligned");
        sound.run(call, scope, executor)
    };
    assert_caught(check(&[], run), "panicked: unaligned");
}

#[test]
fn trusting_the_executor_is_caught() {
    let run: Run = |sound, call, scope, executor| {
        let shared = std::sync::Mutex::new((call, scope, Ok(())));
        executor.run(1, &|_| {
            let (call, scope, result) = &mut *shared.lock().unwrap();
            *result = sound.run(call, scope, &kernel_api::Serial);
        });
        shared.into_inner().unwrap().2
    };
    assert_caught(check(&[], run), "executor SkipsTasks");
}

#[test]
fn storing_twice_is_caught() {
    let run: Run = |sound, call, scope, executor| {
        sound.run(call, scope, executor)?;
        sound.run(call, scope, executor)
    };
    assert_caught(check(&[], run), "accumulating output");
}

#[test]
fn declining_after_writing_is_caught() {
    let run: Run = |sound, call, scope, executor| {
        sound.run(call, scope, executor)?;
        if call.activations().strides()[0] == 0 { Err(Error::Declined { reason: "too late" }) } else { Ok(()) }
    };
    assert_caught(check(&[], run), "wrote to the output, then failed");
}

#[test]
fn declining_what_was_accepted_is_caught() {
    assert_caught(check(&[], |_, _, _, _| Err(Error::Declined { reason: "no" })), "`accepts` agreed");
}

#[test]
fn expecting_clean_scratch_is_caught() {
    let run: Run = |sound, call, scope, executor| {
        let clean = scope.with_scratch(1, |scratch: &mut [f32], _| Ok(scratch[0] == 0.0))?;
        if clean { sound.run(call, scope, executor) } else { Ok(()) }
    };
    assert_caught(check(&[], run), "never written");
}

#[test]
fn allocating_is_caught() {
    let run: Run = |sound, call, _, executor| sound.run(call, &mut Scope::new(), executor);
    assert_caught(check(&[Promise::NoAllocation], run), "a warm call allocated");
}

#[test]
#[cfg(target_os = "linux")]
fn starting_threads_is_caught() {
    let run: Run = |sound, call, scope, executor| {
        // Should the other thread end before it is joined, the caller still waits.
        std::thread::sleep(std::time::Duration::from_micros(200));
        std::thread::scope(|threads| threads.spawn(|| sound.run(call, scope, executor)).join().unwrap())
    };
    assert_caught(check(&[Promise::NoThreads], run), "promises NoThreads");
}

#[test]
fn using_the_wrong_matrix_is_caught() {
    let first_matrix: Run = |_, call, _, _| {
        let (x, w) = (*call.activations(), WeightsRef::view(call.weights())?);
        let [.., n, k] = *w.shape() else { unreachable!("weights are matrices") };
        for row in 0..x.shape().iter().rev().skip(1).product() {
            let mut values = vec![0.0; k];
            x.decode_rows(&[row as u32], &mut values)?;
            let sums = formula(&values, &w.matrix(0)?, Precision::Int8, false);
            call.store(row, 0, &sums.unwrap_or_else(|_| vec![0.0; n]))?;
        }
        Ok(())
    };
    for operation in [Operation::BatchedMatmul, Operation::IndexedMatmul] {
        assert_caught(Conformance::new(&provider(operation, &[], first_matrix)).run(), "f64 arithmetic gives");
    }
}

#[test]
fn a_run_that_tests_nothing_fails() {
    assert_caught(Conformance::new(&Scalar).targets(&["avx9"]).run(), "no target named avx9");
    assert_caught(Conformance::new(&Scalar).formats(&[]).run(), "no kernel ran");
    let only_q8_0 = provider(Operation::Matmul, &[], |sound, call, scope, executor| sound.run(call, scope, executor));
    assert_caught(Conformance::new(&only_q8_0).formats(&[Format::Q4_0]).run(), "no kernel for Q4_0");
}
