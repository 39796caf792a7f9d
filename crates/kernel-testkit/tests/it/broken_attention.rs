//! Kernels of attention with one deliberate fault each.

use std::sync::Arc;

use kernel_api::{
    AttentionCall, AttentionFamily, AttentionInputs, Capabilities, Error, Executor, Family, FamilyKernel, Format,
    Kernel, KernelDescriptor, KernelKey, Layout, Operation, Precision, Promise, Provider, ProviderDescriptor, Scope,
    Serving, Target, Variant,
};
use kernel_scalar::{Scalar, reference};
use kernel_testkit::{Conformance, Report};

use crate::broken::assert_caught;

type Run = fn(&Sound, &mut AttentionCall<'_>, &mut Scope, &dyn Executor) -> Result<(), Error>;

/// Serves F16 keys by the function, which is given the sound kernel.
struct Faulty(Run, &'static ProviderDescriptor);

impl Provider for Faulty {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        self.1
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        Ok(Arc::new(Serving::new(Wrapped(self.0, Sound(Scalar.kernel(key)?)))))
    }
}

struct Sound(Arc<dyn Kernel>);

impl Sound {
    fn run(&self, call: &mut AttentionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        AttentionFamily::run(&*self.0, call, scope, executor)
    }
}

struct Wrapped(Run, Sound);

impl FamilyKernel<AttentionFamily> for Wrapped {
    fn run(&self, call: &mut AttentionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        self.0(&self.1, call, scope, executor)
    }

    fn accepts(&self, inputs: &AttentionInputs<'_>) -> Result<(), Error> {
        inputs.require_rows()
    }
}

fn provider(promises: &'static [Promise], run: Run) -> Faulty {
    const TARGETS: &[Target] = &[Target::new("portable", "any", Capabilities::NONE)];
    const VARIANTS: &[Variant] = &[Variant::new(Layout::Contiguous, Precision::Exact)];
    let kernel = KernelDescriptor::new(Operation::Attention, Format::F16, VARIANTS, file!()).with_promises(promises);
    let descriptor = ProviderDescriptor::new("faulty", 0, TARGETS, vec![kernel].leak());
    Faulty(run, Box::leak(Box::new(descriptor)))
}

fn check(promises: &'static [Promise], run: Run) -> Report {
    Conformance::new(&provider(promises, run)).full().run()
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    WeighsHiddenValuesByZero,
    DividesNothingByZero,
    ForgetsTheSink,
    ReadsTheFirstKeyHead,
    StoresTwice,
}

/// Softmax in two passes. It leaves to the sound kernel the calls that would not show the fault, as it is slow.
fn textbook(
    sound: &Sound,
    call: &mut AttentionCall<'_>,
    executor: &dyn Executor,
    fault: Option<Fault>,
) -> Result<(), Error> {
    let (inputs, scope) = (call.inputs(), &mut Scope::new());
    let has = |other| fault == Some(other);
    let plain = inputs.soft_cap().is_none() && (0..inputs.heads()).all(|head| inputs.slope(head).is_none());
    if !plain || inputs.tokens() * inputs.heads() > 12 || inputs.length() > 32 {
        return sound.run(call, scope, executor);
    }
    call.for_each_block(1, 1, 0, scope, executor, |block, _| {
        let query = block.queries().start;
        let key_head = if has(Fault::ReadsTheFirstKeyHead) { 0 } else { block.key_head() };
        let (token, head) = inputs.token_and_head(block.key_head(), query);
        let scores = scores(&inputs, token, head, key_head);
        let sink = inputs.sink(head).filter(|_| !has(Fault::ForgetsTheSink)).unwrap_or(f32::NEG_INFINITY);
        let most = scores.iter().flatten().fold(sink.max(f32::MIN), |most, &score| most.max(score));
        let (mut total, mut row) = ((sink - most).exp(), vec![0.0; inputs.value_length()]);
        let mut value = row.clone();
        for (position, score) in scores.into_iter().enumerate() {
            if let Some(weight) =
                score.map(|score| (score - most).exp()).or(has(Fault::WeighsHiddenValuesByZero).then_some(0.0))
            {
                inputs.decode_value(key_head, position, &mut value).unwrap();
                row.iter_mut().zip(&value).for_each(|(sum, value)| *sum += weight * value);
                total += weight;
            }
        }
        if total != 0.0 || has(Fault::DividesNothingByZero) {
            row.iter_mut().for_each(|sum| *sum /= total);
        }
        (0..1 + usize::from(has(Fault::StoresTwice))).for_each(|_| block.store(query, &row));
    })
}

/// `None` where a position is hidden.
fn scores(inputs: &AttentionInputs<'_>, token: usize, head: usize, key_head: usize) -> Vec<Option<f32>> {
    let (mut mask, mut key) = (vec![0.0; inputs.positions()], vec![0.0; inputs.length()]);
    inputs.decode_mask(token, 0, &mut mask).unwrap();
    let score = |(position, mask): (usize, f32)| {
        (inputs.visible(token).contains(&position) && mask != f32::NEG_INFINITY).then(|| {
            inputs.decode_key(key_head, position, &mut key).unwrap();
            let dot: f32 = inputs.query(token, head).iter().zip(&key).map(|(q, k)| q * k).sum();
            inputs.scale() * dot + inputs.mask_factor(head) * mask
        })
    };
    mask.into_iter().enumerate().map(score).collect()
}

#[test]
fn an_accurate_kernel_passes_unless_it_promises_the_same_bits() {
    let run: Run = |sound, call, _, executor| textbook(sound, call, executor, None);
    check(&[], run).assert_passed();
    assert_caught(check(&[Promise::SameBits], run), "where the formula gives");
}

#[test]
fn wrong_numbers_are_caught_by_the_case_that_is_meant_for_them() {
    let faults: [(Run, &str); 5] = [
        (
            |sound, call, _, threads| textbook(sound, call, threads, Some(Fault::WeighsHiddenValuesByZero)),
            "NaN and infinity",
        ),
        (|sound, call, _, threads| textbook(sound, call, threads, Some(Fault::DividesNothingByZero)), "error of NaN"),
        (|sound, call, _, threads| textbook(sound, call, threads, Some(Fault::ForgetsTheSink)), "sinks: true"),
        (|sound, call, _, threads| textbook(sound, call, threads, Some(Fault::ReadsTheFirstKeyHead)), "key_heads: 2"),
        (|sound, call, _, threads| textbook(sound, call, threads, Some(Fault::StoresTwice)), "accumulate: true"),
    ];
    faults.into_iter().for_each(|(run, words)| assert_caught(check(&[], run), words));
}

#[test]
fn other_bits_are_caught_by_the_digests() {
    let digests = |run| Conformance::new(&provider(&[Promise::SameBits], run)).digests().run();
    digests(|sound, call, scope, executor| sound.run(call, scope, executor)).assert_passed();
    let report =
        digests(|_, call, scope, executor| Sound(reference(Operation::Attention).unwrap()).run(call, scope, executor));
    assert_caught(report, "but the committed one is");
}

#[test]
fn scratch_for_each_token_and_segment_is_caught() {
    let report = check(&[], |sound, call, scope, executor| {
        let len = call.inputs().tokens() * call.inputs().positions().div_ceil(AttentionInputs::SEGMENT);
        scope.with_scratch(len, |_: &mut [f32], scope| sound.run(call, scope, executor))
    });
    assert_caught(report, "scratch grows as tokens × positions");
}

#[test]
fn an_allocation_is_caught() {
    let report =
        check(&[Promise::NoAllocation], |sound, call, _, executor| sound.run(call, &mut Scope::new(), executor));
    assert_caught(report, "a warm call allocated");
}

#[test]
fn trusting_the_executor_is_caught() {
    let report = check(&[], |sound, call, scope, executor| {
        let ran = std::sync::atomic::AtomicBool::new(false);
        executor.run(1, &|_| ran.store(true, std::sync::atomic::Ordering::Relaxed));
        if ran.into_inner() { sound.run(call, scope, executor) } else { Ok(()) }
    });
    assert_caught(report, "SkipsTasks");
}

#[test]
fn declining_after_accepting_or_after_writing_is_caught() {
    const DECLINED: Error = Error::Declined { reason: "never" };
    assert_caught(check(&[], |_, _, _, _| Err(DECLINED)), "`accepts` agreed");
    let report = check(&[], |sound, call, scope, executor| sound.run(call, scope, executor).and(Err(DECLINED)));
    assert_caught(report, "wrote to the output");
}
