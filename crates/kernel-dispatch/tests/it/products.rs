//! The numbers of each operation, and the options of a call.

use kernel_dispatch::{
    Call, Dispatcher, Error, Executor, Format, Kernel, KernelKey, Layout, OperandKey, Operation, Pool, Precision,
    Prepared, Scalar, Scope, Strictness, TensorView, TensorViewMut, WeightsRef,
};
use kernel_testkit::{Rng, activations};

use crate::support::*;
use crate::traces::traced;

#[test]
fn rank_one_activation_reaches_the_fast_kernel_in_every_format() {
    let (dispatcher, x) = (standard().build().unwrap(), activations(256, 1));
    for &format in Format::ALL {
        let w = seeded(format, &[3, 256], 2);
        let (y, traces) = traced(|| multiply(&dispatcher, view(&x, &[256]), &w).unwrap());
        assert_eq!((traces.names(), traces.providers()), (vec!["KernelRun"], vec![fastest()]), "{format}");
        assert_formula(&dispatcher, view(&x, &[256]), w.view(), &y);
    }
}

#[test]
fn leading_dimensions_are_flattened_into_one_traced_run() {
    let (dispatcher, x, w) = (standard().build().unwrap(), activations(6 * 512, 1), seeded(Format::Q4_K, &[5, 512], 2));
    let x = view(&x, &[2, 3, 512]);
    let (y, traces) = traced(|| multiply(&dispatcher, x, &w).unwrap());
    assert_formula(&dispatcher, x, w.view(), &y);
    let key = dispatcher.plan(Operation::Matmul, x, &w).kernel().unwrap().key().to_string();
    assert_eq!(
        traces.only("KernelRun").get(["key", "provider", "shape", "bytes"]),
        [&key, fastest(), "6x5x512", "1440"]
    );
    assert_eq!(traces.names().len(), 1);
}

#[test]
fn every_tier_gives_the_scalar_bits_under_the_same_capabilities() {
    let all = standard().build().unwrap();
    let mut tiers: Vec<_> = all.kernels().map(|kernel| (kernel.provider(), kernel.target().unwrap())).collect();
    tiers.dedup_by_key(|(_, target)| target.name());
    const PRECISIONS: [Precision; 3] = [Precision::Int8, Precision::Exact, Precision::Bf16];
    let x = activations(5 * 256, 1);
    assert_eq!(tiers[0].0, fastest());
    for (provider, target) in tiers {
        println!("{provider} {}", target.name());
        let extra = || all.device().capabilities().iter().filter(|name| !target.capabilities().contains(name));
        let [tier, scalar] = [standard(), bare().install(Scalar)]
            .map(|builder| extra().fold(builder, |builder, name| builder.mask(name)).build().unwrap());
        for (&format, precision) in Format::ALL.iter().flat_map(|f| PRECISIONS.map(|each| (f, each))) {
            let (x, w) = (view(&x, &[5, 256]), seeded(format, &[19, 256], 2));
            let [tier, scalar] = [&tier, &scalar].map(|dispatcher| dispatcher.with_precision(precision));
            assert_eq!(tier.plan(Operation::Matmul, x, &w).kernel().unwrap().target().unwrap().name(), target.name());
            let [ours, theirs] = [&tier, &scalar].map(|dispatcher| bits(&multiply(dispatcher, x, &w).unwrap()));
            assert_eq!(ours, theirs, "{format} {precision} on {}", target.name());
        }
    }
}

#[test]
fn empty_dimensions_work_and_an_empty_sum_is_zero() {
    for dispatcher in [bare().build().unwrap(), standard().build().unwrap()] {
        for (format, [m, n, k]) in
            [Format::F32, Format::Q8_0].into_iter().flat_map(|f| [[0, 3, 32], [2, 0, 32], [2, 3, 0]].map(|s| (f, s)))
        {
            let w = seeded(format, &[n, k], 1);
            for x in [seeded(Format::F32, &[m, k], 2), seeded(Format::F16, &[m, k], 2)] {
                assert_eq!(bits(&multiply(&dispatcher, x.view(), &w).unwrap()), vec![0; m * n]);
                assert_eq!(multiply(&dispatcher, x.view(), &dispatcher.prepare(&w).unwrap()), Ok(vec![0.0; m * n]));
            }
        }
    }
}

#[test]
fn a_bad_shape_is_reported_before_any_gather_or_run() {
    let (dispatcher, x, w) =
        (standard().build().unwrap(), seeded(Format::F16, &[32], 1), seeded(Format::Q8_0, &[3, 32], 2));
    let (result, traces) = traced(|| dispatcher.matmul(x.view(), &w, &mut [0.0; 4], &mut Scope::new()));
    assert_eq!((result, traces.names()), (Err(Error::OutputShape { expected: vec![3], actual: vec![4] }), vec![]));
}

/// Any format, with rows that are whole blocks.
fn random_format(rng: &mut Rng) -> (Format, usize) {
    let format = if rng.below(3) == 0 {
        [Format::F32, Format::F16, Format::BF16][rng.below(3)]
    } else {
        Format::ALL[rng.below(Format::ALL.len())]
    };
    (format, if format.is_dense() { 1 + rng.below(70) } else { format.block_len() * (1 + rng.below(2)) })
}

/// Dispatchers on one to three threads, in both precisions.
fn dispatchers() -> Vec<Dispatcher> {
    let build = |threads| standard().executor(Pool::new(threads)).strictness(Strictness::NoFallback).build().unwrap();
    (1..=3).map(build).flat_map(|dispatcher| [dispatcher.with_precision(Precision::Exact), dispatcher]).collect()
}

#[test]
fn random_shapes_strides_formats_and_threads_give_the_formulas_bits() {
    let (dispatchers, mut rng) = (dispatchers(), Rng::new(1));
    for seed in 0..120 {
        let (dispatcher, (format, k)) = (&dispatchers[rng.below(6)], random_format(&mut rng));
        // Weights are reordered only if their rows nearly fill whole panels.
        let choice = rng.below(4);
        let n = if choice == 0 { 64 - rng.below(7) } else { 1 + rng.below(50) };
        let (m, gap) = (1 + rng.below(9), rng.below(3));
        let (values, strides) =
            (activations(3 * (m + 1) * (k + 2), seed), [[k, 1], [k + 2, 1], [1, m], [3 * k, 2], [0, 1]]);
        let x = TensorView::from_slice_strided(&values, &[m, k], &strides[rng.below(5)]).unwrap();
        let (packed, wide, turned) =
            (seeded(format, &[n, k], seed), seeded(format, &[n, 2 * k], seed), seeded(Format::F16, &[k, n], seed));
        let prepared = dispatcher.prepare(&packed).unwrap();
        let plain = [
            packed.view(),
            packed.view(),
            wide.view().slice(1, k..2 * k).unwrap(),
            turned.view().transpose(0, 1).unwrap(),
        ][choice];
        let w = if choice == 0 { WeightsRef::from(&prepared) } else { plain.into() };

        let (before, accumulate) = (activations(m * (n + gap), seed + 1), rng.below(2) == 0);
        let (mut y, mut expected) = (before.clone(), before);
        let out = TensorViewMut::from_slice_strided(&mut y, &[m, n], &[n + gap, 1]).unwrap();
        dispatcher.matmul(x, w, if accumulate { out.accumulating() } else { out }, &mut Scope::new()).unwrap();
        for (index, sum) in formula(dispatcher, &decoded(&x), &plain).into_iter().enumerate() {
            let entry = &mut expected[index / n * (n + gap) + index % n];
            *entry = if accumulate { *entry + sum } else { sum };
        }
        assert_eq!(bits(&y), bits(&expected), "case {seed}: {x:?} by {w:?} on {dispatcher:?}");
    }
}

#[test]
fn grouped_heads_read_a_strided_cache_in_place_for_scores_and_values() {
    let dispatcher = standard().executor(Pool::new(2)).strictness(Strictness::NoGather).build().unwrap();
    for (format, values) in [(Format::F16, false), (Format::F16, true), (Format::BF16, true), (Format::Q8_0, false)] {
        // [positions, heads, head size], of which 11 positions are filled.
        let cache = seeded(format, &[16, 2, 32], 1);
        let keys = cache.view().slice(0, 0..11).unwrap().transpose(0, 1).unwrap();
        let w = if values { keys.transpose(1, 2).unwrap() } else { keys };
        let (n, k) = (w.shape()[1], w.shape()[2]);
        let (x, mut y) = (activations(6 * 3 * k, 2), vec![f32::NAN; 6 * 3 * n]);
        dispatcher.batched_matmul(view(&x, &[6, 3, k]), w, output(&mut y, &[6, 3, n]), &mut Scope::new()).unwrap();
        for (head, (x, y)) in x.chunks(3 * k).zip(y.chunks(3 * n)).enumerate() {
            assert_formula(&dispatcher, x.into(), w.matrix(head / 3).unwrap(), y);
        }
    }
}

#[test]
fn indexed_products_have_the_bits_of_plain_ones() {
    let (dispatchers, mut rng) = (dispatchers(), Rng::new(2));
    for seed in 0..40 {
        let (dispatcher, (format, k)) = (&dispatchers[rng.below(6)], random_format(&mut rng));
        let n = if seed % 2 == 0 { 1 + rng.below(20) } else { 64 - rng.below(7) };
        let (tokens, used) = (1 + rng.below(6), 1 + rng.below(3));
        let shape = if rng.below(2) == 0 { vec![tokens, k] } else { vec![tokens, used, k] };
        let (x, experts) = (seeded(Format::ALL[rng.below(2)], &shape, seed), seeded(format, &[5, n, k], seed));
        let ids: Vec<_> = (0..tokens * used).map(|_| rng.below(5) as u32).collect();
        let (prepared, mut y) = (dispatcher.prepare(&experts).unwrap(), vec![f32::NAN; tokens * used * n]);
        let w = if seed % 2 == 0 { WeightsRef::from(&experts) } else { WeightsRef::from(&prepared) };
        dispatcher.indexed_matmul(x.view(), w, &ids, output(&mut y, &[tokens, used, n]), &mut Scope::new()).unwrap();
        let x = decoded(&x.view());
        for (slot, y) in y.chunks(n).enumerate() {
            let row = if shape.len() == 2 { slot / used } else { slot };
            assert_formula(dispatcher, x[row * k..][..k].into(), experts.view().matrix(ids[slot] as usize).unwrap(), y);
        }
    }
}

#[test]
fn an_id_out_of_range_is_an_error_before_anything_is_written() {
    let (w, mut y) = (seeded(Format::Q8_0, &[2, 1, 32], 1), [7.0; 2]);
    let (dispatcher, x) = (standard().build().unwrap(), view(&[1.0; 32], &[1, 32]));
    let result = dispatcher.indexed_matmul(x, &w, &[0, 2], output(&mut y, &[1, 2, 1]), &mut Scope::new());
    assert_eq!((result, y), (Err(Error::OutOfRange { what: "expert", index: 2, len: 2 }), [7.0; 2]));
}

/// Prepares weights as the operation that it is registered for.
struct Tags(Operation);

impl Kernel for Tags {
    fn run(&self, _: &mut Call<'_, '_>, _: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
        unreachable!("preparing runs no kernel")
    }

    fn prepare(&self, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
        Ok(Some(Prepared::new(weights, self.0)))
    }
}

#[test]
fn prepare_asks_the_kernel_that_would_serve_and_otherwise_changes_nothing() {
    let key = |operation| KernelKey::new(operation, OperandKey::F32, Q8_0.weights());
    let builder = <kernel_dispatch::ProductFamily as kernel_dispatch::Family>::OPERATIONS
        .iter()
        .fold(standard(), |builder, &op| builder.register(key(op), 100, Tags(op)));
    let dispatcher = builder.build().unwrap();
    let tag = |shape: &[usize]| {
        WeightsRef::from(&dispatcher.prepare(&seeded(Format::Q8_0, shape, 1)).unwrap()).prepared::<Operation>().copied()
    };
    assert_eq!([tag(&[32]), tag(&[0, 32]), tag(&[2, 32])], [None, None, Some(Operation::Matmul)]);
    assert_eq!(
        [tag(&[2, 2, 32]), tag(&[2, 2, 2, 32])],
        [Some(Operation::IndexedMatmul), Some(Operation::BatchedMatmul)]
    );

    let w = seeded(Format::Q8_0, &[2, 32], 1).named("up");
    let (_, traces) = traced(|| dispatcher.prepare(&w));
    let fields = traces.only("WeightsPrepared").get(["tensor", "format", "provider", "reordered", "bytes"]);
    assert_eq!(fields, ["up", "Q8_0", "custom", "true", "68"]);
    assert_eq!(WeightsRef::from(&bare().build().unwrap().prepare(&w).unwrap()).key().layout(), Layout::Blocked);
}
