//! Attention at the sizes where the simd provider cuts its work: into blocks of queries, or by position and in rounds.

use std::sync::Mutex;

use kernel_api::{
    Attention, AttentionCall, AttentionFamily, AttentionInputs, Capabilities, Executor, Family, Format, KernelKey,
    OperandKey, Operation, Precision, Provider, Scope, TensorView, TensorViewMut,
};
use kernel_scalar::Scalar;
use kernel_simd::{DESCRIPTOR, Simd};
use kernel_testkit::{activations, weights};

/// Runs each task on a thread of its own, and notes how many each stage has.
struct Threads {
    threads: usize,
    stages: Mutex<Vec<usize>>,
}

impl Executor for Threads {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.stages.lock().unwrap().push(tasks);
        std::thread::scope(|scope| (0..tasks).for_each(|index| drop(scope.spawn(move || task(index)))));
    }
}

struct Outcome {
    bits: Vec<u32>,
    stages: Vec<usize>,
    scratch: usize,
}

/// Causal attention with sinks, for tokens, positions, heads, key heads and length.
fn attend(provider: &dyn Provider, key: &KernelKey, shape: [usize; 5], threads: usize) -> Outcome {
    let ([tokens, positions, heads, key_heads, length], format) = (shape, key.format());
    let [keys, values] = [1, 2].map(|seed| weights(format, positions * key_heads, length, seed));
    let view = |bytes| TensorView::new(format, bytes, &[positions, key_heads, length]).unwrap();
    let (queries, sinks) = (activations(tokens * heads * length, 3), activations(heads, 4));
    let attention = Attention::new(view(&keys), view(&values)).causal().sinks(&sinks).scale(4.0);
    let (shape, mut out) = ([tokens, heads, length], vec![f32::NAN; queries.len()]);
    let inputs = AttentionInputs::new(TensorView::from_slice(&queries, &shape).unwrap(), &attention).unwrap();
    let mut call = AttentionCall::new(inputs, TensorViewMut::from_slice(&mut out, &shape).unwrap()).unwrap();
    let (mut scope, executor) = (Scope::new(), Threads { threads, stages: Mutex::default() });
    AttentionFamily::run(&*provider.kernel(key).unwrap(), &mut call, &mut scope, &executor).unwrap();
    // The first token sees one value, which in a quantised format has some zeros.
    assert!(out.iter().all(|value| value.is_finite()));
    assert!(out[out.len() - length..].iter().all(|value| value.is_normal()));
    let (bits, stages) = (out.into_iter().map(f32::to_bits).collect(), executor.stages.into_inner().unwrap());
    Outcome { bits, stages, scratch: scope.capacity() }
}

/// Runs on the best tier, and holds the bits to the scalar provider's.
fn checked(format: Format, shape: [usize; 5], threads: usize) -> Outcome {
    let key = KernelKey::new(Operation::Attention, OperandKey::F32, OperandKey::stored(format));
    let key = key.with_precision(Precision::Exact);
    let mut keys = DESCRIPTOR.targets().iter().rev().map(|tier| key.with_capabilities(tier.capabilities()));
    let best = keys.find(|key| Simd.kernel(key).is_ok()).unwrap();
    let class = if best.capabilities().contains("fma") { Capabilities::new(&["fma"]) } else { Capabilities::NONE };
    let outcome = attend(&Simd, &best, shape, threads);
    assert!(outcome.bits == attend(&Scalar, &key.with_capabilities(class), shape, 1).bits, "{best} at {shape:?}");
    outcome
}

#[test]
fn one_token_with_one_key_head_has_work_for_16_threads() {
    assert_eq!(checked(Format::F16, [1, 8200, 2, 1, 64], 16).stages, [16]);
    assert_eq!(checked(Format::Q8_0, [1, 4100, 16, 1, 64], 16).stages, [16]);
}

#[test]
fn a_long_context_goes_in_rounds_whose_scratch_does_not_grow() {
    // Each has twice or more the partial results that two threads keep at once.
    let [short, long] = [40, 80].map(|segments| checked(Format::F16, [1, 128 * segments, 32, 1, 96], 2));
    assert_eq!([short.stages.len(), long.stages.len()], [3, 6]);
    assert_eq!(short.scratch, long.scratch);
}

#[test]
fn a_prompt_of_several_blocks_has_the_bits_of_the_scalar_provider() {
    assert_eq!(checked(Format::F16, [150, 300, 5, 1, 32], 3).stages, [3]);
    assert_eq!(checked(Format::Q4_0, [140, 140, 8, 2, 32], 1).stages, []);
}

#[test]
fn a_short_context_stays_on_the_calling_thread() {
    assert_eq!(checked(Format::F16, [1, 130, 9, 3, 64], 16).stages, []);
}
