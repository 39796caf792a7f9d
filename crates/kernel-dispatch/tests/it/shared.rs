//! Several weights by the same activations.

use std::sync::Arc;

use kernel_dispatch::{
    Call, Dispatcher, Error, Executor, Format, Kernel, KernelKey, OperandKey, Operation, Pool, Projection, Provider,
    ProviderDescriptor, Scalar, Scope, Strictness, TensorView, Weights,
};
use kernel_scalar::Reference;
use kernel_testkit::activations;

use crate::support::*;
use crate::traces::{Traces, traced};

fn matrices(formats: &[Format]) -> Vec<Weights> {
    formats.iter().enumerate().map(|(index, &format)| seeded(format, &[3 + index, 256], index as u64)).collect()
}

/// Multiplies two rows by each of `weights`. The outputs start as NaN.
fn share(
    dispatcher: &Dispatcher,
    x: TensorView<'_>,
    weights: &[Weights],
) -> (Result<(), Error>, Vec<Vec<f32>>, Traces) {
    let mut outputs: Vec<_> = weights.iter().map(|w| vec![f32::NAN; 2 * w.shape()[0]]).collect();
    let mut all: Vec<_> =
        weights.iter().zip(&mut outputs).map(|(w, y)| Projection::new(w, output(y, &[2, w.shape()[0]]))).collect();
    let (result, traces) = traced(|| dispatcher.matmul_shared(x, &mut all, &mut Scope::new()));
    (result, outputs, traces)
}

/// Checks the bits against separate products, and gives the number of projections in each run.
#[track_caller]
fn groups(dispatcher: &Dispatcher, x: TensorView<'_>, formats: &[Format]) -> (Vec<usize>, Traces) {
    let weights = matrices(formats);
    let (result, outputs, traces) = share(dispatcher, x, &weights);
    result.unwrap();
    for (w, y) in weights.iter().zip(outputs) {
        assert_eq!(bits(&y), bits(&multiply(dispatcher, x, w).unwrap()), "{w:?}");
    }
    (traces.named("KernelRun").iter().map(|run| run.get(["projections"])[0].parse().unwrap()).collect(), traces)
}

#[test]
fn neighbours_in_one_precision_share_a_run_of_at_most_eight() {
    let (dispatcher, x) = (standard().executor(Pool::new(2)).build().unwrap(), activations(512, 1));
    let groups = |formats: &[Format]| groups(&dispatcher, view(&x, &[2, 256]), formats);
    let (sizes, traces) = groups(&[Format::Q4_K, Format::Q6_K, Format::Q8_0]);
    assert_eq!((sizes, traces.only("KernelRun").get(["shape", "bytes"])), (vec![3], ["2x12x256", "2632"]));
    assert_eq!(groups(&[Format::Q4_0; 11]).0, [8, 3]);
    assert_eq!(groups(&[Format::Q4_0, Format::Q8_0, Format::F16, Format::Q4_0]).0, [2, 1, 1]);
    assert_eq!(groups(&[]).0, []);
}

#[test]
fn activations_are_gathered_once_for_all_the_weights_that_need_it() {
    let halves = KernelKey::new(Operation::Matmul, OperandKey::stored(Format::F16), Q8_0.weights());
    let dispatcher = standard().register(halves, 0, Fill(7.0)).build().unwrap();
    let x = seeded(Format::F16, &[2, 256], 1);
    let (sizes, traces) = groups(&dispatcher, x.view(), &[Format::Q8_0, Format::Q4_0, Format::Q4_K, Format::F32]);
    assert_eq!((sizes, traces.only("AdapterInserted").get(["bytes"])), (vec![1, 2, 1], ["2048"]));
    assert_eq!(groups(&dispatcher, x.view(), &[Format::Q8_0]).1.names(), ["KernelRun"]);
    assert!(groups(&bare().build().unwrap(), x.view(), &[Format::Q8_0]).1.named("AdapterInserted").is_empty());
}

/// The reference kernel, claiming to share activations. It declines every group.
struct Boastful;

impl Kernel for Boastful {
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        Reference.run(call, scope, executor)
    }

    fn shares_activations(&self) -> bool {
        true
    }
}

/// Scalar's keys, with a kernel that shares activations for Q8_0 only.
struct Patchy;

impl Provider for Patchy {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        Scalar.descriptor()
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        Ok(if key.weights().format() == Format::Q8_0 { Arc::new(Boastful) } else { Arc::new(Reference) })
    }
}

#[test]
fn only_related_kernels_that_offer_it_get_a_group_and_may_decline_it() {
    let x = activations(512, 1);
    let sizes = |builder: kernel_dispatch::Builder, formats: &[Format]| {
        groups(&builder.build().unwrap(), view(&x, &[2, 256]), formats).0
    };
    let (q4_0, mixed) = (
        KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::Q4_0)),
        [Format::Q8_0, Format::Q4_0, Format::Q8_0],
    );
    assert_eq!(sizes(bare().register(Q8_0, 0, Boastful), &[Format::Q8_0; 2]), [2, 1, 1]);
    assert_eq!(sizes(bare().register(Q8_0, 0, Fill(7.0)), &[Format::Q8_0; 2]), [1, 1]);
    assert_eq!(sizes(bare().register(Q8_0, 0, Boastful).register(q4_0, 0, Boastful), &mixed), [1, 1, 1]);
    assert_eq!(sizes(standard().register(q4_0, 100, Boastful), &mixed), [1, 1, 1]);
    assert_eq!(sizes(bare().install(Patchy), &mixed), [1, 1, 1]);
}

#[test]
fn a_late_bad_shape_or_missing_kernel_leaves_every_output_untouched() {
    let dispatcher = bare().register(Q8_0, 0, Fill(7.0)).strictness(Strictness::NoFallback).build().unwrap();
    let error = |last| {
        let weights = [matrices(&[Format::Q8_0; 9]), vec![last]].concat();
        let (result, outputs, _) = share(&dispatcher, view(&[1.0; 512], &[2, 256]), &weights);
        assert!(outputs.concat().iter().all(|value| value.is_nan()));
        result.unwrap_err()
    };
    assert!(matches!(error(seeded(Format::Q8_0, &[3, 32], 1)), Error::RowLength { .. }));
    assert!(matches!(error(seeded(Format::Q4_0, &[3, 256], 1)), Error::NoKernel { .. }));
}

#[test]
fn strict_mode_refuses_a_shared_gather() {
    let (dispatcher, x) =
        (standard().strictness(Strictness::NoGather).build().unwrap(), seeded(Format::F16, &[2, 256], 1));
    assert!(matches!(share(&dispatcher, x.view(), &matrices(&[Format::Q8_0; 2])).0, Err(Error::GatherRefused { .. })));
}
