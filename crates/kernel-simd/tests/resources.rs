//! The threads and the scratch that a call asks for, counted on the best tier.

use std::sync::Mutex;

use kernel_api::{
    Call, Executor, Format, KernelKey, OperandKey, Operation, Precision, Projection, Provider, Scope, TensorView,
    TensorViewMut,
};
use kernel_simd::{DESCRIPTOR, Simd};
use kernel_testkit::{activations, weights};

/// Notes the tasks of each parallel stage, and leaves them to the calling thread.
struct Stages {
    threads: usize,
    tasks: Mutex<Vec<usize>>,
}

impl Executor for Stages {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, _: &(dyn Fn(usize) + Sync)) {
        self.tasks.lock().unwrap().push(tasks);
    }
}

/// The tasks of each stage, and the bytes of scratch.
fn resources(format: Format, precision: Precision, [m, n, k]: [usize; 3], threads: usize) -> (Vec<usize>, usize) {
    let key = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(format)).with_precision(precision);
    let mut tiers = DESCRIPTOR.targets().iter().rev();
    let kernel = tiers.find_map(|tier| Simd.kernel(&key.with_capabilities(tier.capabilities())).ok()).unwrap();
    let (x, w, mut y) = (activations(m * k, 1), weights(format, n, k, 2), vec![0.0; m * n]);
    let w = TensorView::new(format, &w, &[n, k]).unwrap();
    let mut projections = [Projection::new(w, TensorViewMut::from_slice(&mut y, &[m, n]).unwrap())];
    let mut call = Call::matmul(TensorView::from_slice(&x, &[m, k]).unwrap(), &mut projections).unwrap();
    let (mut scope, stages) = (Scope::new(), Stages { threads, tasks: Mutex::default() });
    kernel.run(&mut call, &mut scope, &stages).unwrap();
    (stages.tasks.into_inner().unwrap(), scope.capacity())
}

#[test]
fn rounding_and_multiplying_both_have_work_for_64_threads() {
    assert_eq!(resources(Format::Q4_K, Precision::Int8, [8, 2048, 4096], 64).0, [64, 64]);
}

#[test]
fn a_small_call_and_the_rounding_of_one_token_stay_on_the_calling_thread() {
    assert_eq!(resources(Format::Q4_K, Precision::Int8, [8, 16, 2048], 64).0, []);
    assert_eq!(resources(Format::F16, Precision::Exact, [4, 64, 256], 64).0, []);
    assert_eq!(resources(Format::Q4_K, Precision::Int8, [1, 1024, 4096], 2).0, [2]);
}

#[test]
fn scratch_is_under_4_mb_a_thread_and_does_not_grow_with_the_weights() {
    for (format, precision) in
        [(Format::Q8_0, Precision::Int8), (Format::Q6_K, Precision::Exact), (Format::F16, Precision::Exact)]
    {
        let scratch = |shape| resources(format, precision, shape, 1).1;
        // Rounded activations take less room than the f32 that they come from.
        let rounded = |m: usize, k: usize| if precision == Precision::Int8 { 4 * m * k } else { 0 };
        assert!(scratch([4000, 8, 256]) < 4_000_000 + rounded(4000, 256), "{format}");
        assert!(scratch([4, 1024, 2048]) <= scratch([4, 8, 256]) + rounded(4, 2048), "{format}");
    }
}
