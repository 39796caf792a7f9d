//! Attention through the dispatcher: worked examples, errors, plans, traces and the cache.

use kernel_dispatch::{
    Attention, AttentionCall, AttentionFamily, AttentionInputs, Dispatcher, Error, Executor, FamilyKernel, Format,
    KernelKey, KvCache, OperandKey, Operation, Precision, Rejection, Scope, Serving, Signature, Strictness, TensorView,
    bf16, f16,
};
use kernel_testkit::{activations, count_allocations};

use crate::support::*;
use crate::traces::traced;

const HIDDEN: f32 = f32::NEG_INFINITY;
const KEY: KernelKey = KernelKey::of(
    Signature::new(Operation::Attention, OperandKey::F32, OperandKey::stored(Format::Q8_0))
        .with_operand(2, OperandKey::stored(Format::F16)),
);

/// Attends into an output full of NaN, and checks that an error leaves it so.
fn attend(dispatcher: &Dispatcher, q: TensorView<'_>, attention: Attention<'_>, len: usize) -> Result<Vec<f32>, Error> {
    let shape = [q.shape()[0], q.shape()[1], len];
    let mut y = vec![f32::NAN; shape.iter().product()];
    let result = dispatcher.attention(q, &attention, output(&mut y, &shape), &mut Scope::new());
    assert!(result.is_ok() || y.iter().all(|value| value.is_nan()));
    result.map(|()| y)
}

#[track_caller]
fn assert_near(actual: &[f32], expected: &[f32]) {
    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let near = actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() <= 1e-5 * largest);
    assert!(near && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}

#[test]
fn each_option_gives_its_worked_example_on_the_fast_and_the_reference_kernel() {
    // Two tokens at positions 1 and 2. Their weights are 1 : 2 : 4, and the values pick each weight out.
    let ln2 = std::f32::consts::LN_2;
    let (keys, values) = ([0.0, ln2, 2.0 * ln2], [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
    let all = Attention::new(view(&keys, &[3, 1, 1]), view(&values, &[3, 1, 3]));
    let (mask, one_ln2) = ([ln2, HIDDEN, 0.0, HIDDEN, HIDDEN, HIDDEN], [ln2]);
    let masked = all.mask(view(&mask, &[2, 3]));
    let listed = Attention::listed(view(&keys, &[3, 1, 1]), view(&values, &[3, 1, 3]), &[2, 0, 2]);
    let capped = keys.map(|key| (0.5 * (key / 0.5).tanh()).exp());
    // Each token's weights, and then that of the sink.
    let examples = [
        (all, [[1.0, 2.0, 4.0], [1.0, 2.0, 4.0]], 0.0),
        (all.scale(2.0), [[1.0, 4.0, 16.0], [1.0, 4.0, 16.0]], 0.0),
        (all.causal(), [[1.0, 2.0, 0.0], [1.0, 2.0, 4.0]], 0.0),
        (all.window(2), [[1.0, 2.0, 4.0], [0.0, 2.0, 4.0]], 0.0),
        (all.window(2).causal(), [[1.0, 2.0, 0.0], [0.0, 2.0, 4.0]], 0.0),
        (masked, [[2.0, 0.0, 4.0], [0.0; 3]], 0.0),
        (masked.mask_factors(&[-1.0]), [[0.5, 0.0, 4.0], [0.0; 3]], 0.0),
        (all.alibi(&one_ln2), [[0.5, 2.0, 2.0], [0.25, 1.0, 4.0]], 0.0),
        (all.sinks(&one_ln2), [[1.0, 2.0, 4.0], [1.0, 2.0, 4.0]], 2.0),
        (all.soft_cap(0.5), [capped; 2], 0.0),
        (all.up_to(2).causal(), [[1.0, 0.0, 0.0], [1.0, 2.0, 0.0]], 0.0),
        (listed.up_to(1), [[0.0, 0.0, 4.0]; 2], 0.0),
        (listed.causal(), [[1.0, 0.0, 4.0], [1.0, 0.0, 8.0]], 0.0),
        (listed.first_position(127).window(2), [[1.0, 0.0, 8.0], [1.0, 0.0, 4.0]], 0.0),
        (listed.first_position(5).mask(view(&mask, &[2, 3])), [[0.0, 0.0, 12.0], [0.0; 3]], 0.0),
    ];
    for dispatcher in [standard(), bare()].map(|builder| builder.build().unwrap()) {
        for (attention, weights, sink) in examples {
            let shares = weights.map(|row| row.map(|weight| weight / (row.iter().sum::<f32>() + sink).max(1e-9)));
            assert_near(
                &attend(&dispatcher, view(&[1.0; 2], &[2, 1, 1]), attention, 3).unwrap(),
                shares.as_flattened(),
            );
        }
    }
}

#[test]
fn what_does_not_fit_is_a_typed_error_in_the_call_and_in_its_plan() {
    let (dispatcher, zeros) = (standard().build().unwrap(), [0.0; 1024]);
    let of = |shape: &[usize]| view(&zeros[..shape.iter().product()], shape);
    let (q, kv) = (of(&[3, 4, 8]), of(&[5, 2, 8]));
    let (good, short) = (Attention::new(kv, kv), Attention::new(of(&[2, 2, 8]), of(&[2, 2, 8])));
    let brain = TensorView::from_slice(&[bf16::ZERO; 15], &[3, 5]).unwrap();
    let cases = [
        (of(&[3, 3, 8]), good, "queries"),
        (of(&[3, 4, 7]), good, "queries"),
        (of(&[3, 8]), good, "queries"),
        (q, Attention::new(of(&[5, 0, 8]), of(&[5, 0, 8])), "queries"),
        (q, Attention::new(of(&[5, 16]), kv), "keys"),
        (q, Attention::new(kv, of(&[4, 2, 8])), "values"),
        (q, Attention::new(kv, of(&[5, 1, 8])), "values"),
        (q, Attention::new(kv, of(&[5])), "values"),
        (q, good.mask(of(&[5, 3])), "mask"),
        (q, good.mask(brain), "mask"),
        (q, good.mask(of(&[3, 5])).mask_factors(&[1.0; 2]), "mask factors"),
        (q, good.mask_factors(&[1.0; 4]), "mask factors"),
        (q, good.sinks(&[0.0; 2]), "sinks"),
        (q, good.alibi(&[0.0; 5]), "slopes"),
        (q, good.scale(f32::NAN), "scale"),
        (q, good.scale(f32::INFINITY), "scale"),
        (q, good.window(0), "window"),
        (q, good.first_position(1), "first position"),
        (q, Attention::listed(kv, kv, &[4, 0, 1, 2]).mask(of(&[3, 5])), "mask"),
        (q, Attention::listed(kv, kv, &[4, 0]).first_position(9).causal(), "causal masking"),
        (q, short.causal(), "causal masking"),
        (q, short.window(9), "window"),
        (q, short.alibi(&[0.0; 4]), "ALiBi"),
    ];
    let caps = [0.0, -1.0, 1e-40, f32::INFINITY, f32::NAN].map(|cap| (q, good.soft_cap(cap), "soft cap"));
    for (q, attention, culprit) in cases.into_iter().chain(caps) {
        let error = attend(&dispatcher, q, attention, 8).unwrap_err();
        let (Error::OperandShape { operand: named, .. } | Error::InvalidOption { option: named, .. }) = error else {
            panic!("{error}")
        };
        assert_eq!(named, culprit);
        assert_eq!(dispatcher.plan_attention(q, &attention).kernel().unwrap_err(), &error);
    }
    assert_eq!(
        attend(&dispatcher, q, Attention::listed(kv, kv, &[0, 5, 1]), 8),
        Err(Error::OutOfRange { what: "listed row", index: 5, len: 5 })
    );
    assert_eq!(
        attend(&dispatcher, q, good, 9).unwrap_err().to_string(),
        "the shape of the output is [3, 4, 9], but attention needs [tokens, heads, value length] = [3, 4, 8]"
    );
}

#[test]
fn a_call_is_exact_and_traced_whatever_the_precision_for_weights() {
    let (q, k, v) =
        (activations(3 * 4 * 32, 1), seeded(Format::Q8_0, &[5, 2, 32], 2), seeded(Format::F16, &[5, 2, 8], 3));
    let (q, attention) = (view(&q, &[3, 4, 32]), Attention::new(k.view(), v.view()));
    for precision in [Precision::Int8, Precision::Exact, Precision::Custom("other")] {
        let dispatcher = standard().precision(precision).strictness(Strictness::NoGather).build().unwrap();
        let plan = dispatcher.plan_attention(q, &attention);
        let kernel = plan.kernel().unwrap();
        assert_eq!((plan.request(), kernel.key().precision()), (&KEY, Precision::Exact));
        assert_eq!(kernel.key().signature(), KEY.signature());
        assert!(plan.rejected().iter().all(|(_, why)| !matches!(why, Rejection::Precision | Rejection::Operands)));

        let (result, traces) = traced(|| attend(&dispatcher, q, attention, 8));
        assert_eq!((result.is_ok(), traces.names()), (true, vec!["KernelRun"]));
        let fields = traces.only("KernelRun").get(["key", "provider", "shape", "bytes"]);
        assert_eq!(fields, [&kernel.key().to_string(), kernel.provider(), "3x5x4x2x32", "500"]);
    }
}

#[test]
fn queries_that_are_not_aligned_f32_are_gathered() {
    let (dispatcher, strict) =
        (standard().build().unwrap(), standard().strictness(Strictness::NoGather).build().unwrap());
    let (halves, kv) = (seeded(Format::F16, &[3, 4, 32], 1), seeded(Format::Q8_0, &[5, 2, 32], 2));
    let (plain, attention) = (decoded(&halves.view()), Attention::new(kv.view(), kv.view()).causal());
    let expected = attend(&strict, view(&plain, &[3, 4, 32]), attention, 32).unwrap();
    let bytes = kernel_testkit::Guarded::at_start(view(&plain, &[plain.len()]).bytes(), 1);
    for (q, kind) in
        [(halves.view(), "convert"), (TensorView::new(Format::F32, &bytes, &[3, 4, 32]).unwrap(), "gather")]
    {
        let (result, traces) = traced(|| attend(&dispatcher, q, attention, 32));
        assert_eq!(bits(&result.unwrap()), bits(&expected));
        assert_eq!(traces.only("AdapterInserted").get(["kind", "operand", "bytes"]), [kind, "queries", "1536"]);
        assert_eq!(dispatcher.plan_attention(q, &attention).adapters()[0].kind(), kind);
        assert!(matches!(attend(&strict, q, attention, 32), Err(Error::GatherRefused { operand: "queries", .. })));
    }
}

#[test]
fn other_formats_and_strides_fall_to_the_reference_kernel() {
    let (dispatcher, strict) =
        (standard().build().unwrap(), standard().strictness(Strictness::NoFallback).build().unwrap());
    let (q, mask) = (activations(2 * 4 * 256, 1), activations(2 * 7, 2));
    let (q, mask) = (view(&q, &[2, 4, 256]), view(&mask, &[7, 2]).transpose(0, 1).unwrap());
    let (rows, other) = (seeded(Format::F16, &[7, 2, 256], 3), seeded(Format::Q6_K, &[7, 2, 256], 4));
    let columns = seeded(Format::F16, &[256, 2, 7], 5);
    let (rows, other, columns) = (rows.view(), other.view(), columns.view().transpose(0, 2).unwrap());
    let plain_mask = decoded(&mask);
    let packed = view(&plain_mask, &[2, 7]);
    for (k, v, mask) in [
        (other, rows, packed),
        (rows, other, packed),
        (columns, rows, packed),
        (rows, columns, packed),
        (rows, rows, mask),
    ] {
        let attention = Attention::new(k, v).mask(mask).causal();
        let (result, traces) = traced(|| attend(&dispatcher, q, attention, 256));
        assert_eq!((traces.providers(), traces.named("ReferenceFallback").len()), (vec!["reference"], 1));
        assert_eq!(dispatcher.plan_attention(q, &attention).kernel().unwrap().provider(), "reference");
        assert!(matches!(attend(&strict, q, attention, 256), Err(Error::NoKernel { .. })));

        let (k, v) = (decoded(&k), decoded(&v));
        let plain = Attention::new(view(&k, &[7, 2, 256]), view(&v, &[7, 2, 256])).mask(packed).causal();
        assert_near(&result.unwrap(), &attend(&strict, q, plain, 256).unwrap());
    }
}

/// Stores each query's number and its key head's.
struct Numbers;

impl FamilyKernel<AttentionFamily> for Numbers {
    fn accepts(&self, _: &AttentionInputs<'_>) -> Result<(), Error> {
        Ok(())
    }

    fn run(&self, call: &mut AttentionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        call.for_each_block(3, 1, 0, scope, executor, |block, _| {
            block.queries().for_each(|query| block.store(query, &[(10 * block.key_head() + query) as f32]));
        })
    }
}

#[test]
fn a_kernel_of_the_callers_own_can_be_registered() {
    let dispatcher = standard().register(KEY, 100, Serving::new(Numbers)).build().unwrap();
    let (k, v) = (seeded(Format::Q8_0, &[2, 2, 32], 1), seeded(Format::F16, &[2, 2, 1], 2));
    let result = attend(&dispatcher, view(&[0.0; 256], &[2, 4, 32]), Attention::new(k.view(), v.view()), 1);
    assert_eq!(result.unwrap(), [0.0, 1.0, 10.0, 11.0, 2.0, 3.0, 12.0, 13.0]);
}

#[test]
fn one_list_has_the_kernels_of_all_families_and_none_serves_another() {
    let dispatcher = standard().build().unwrap();
    let plan = dispatcher.plan(Operation::Attention, &[0.0f32; 32], &seeded(Format::Q8_0, &[1, 32], 1));
    assert!(matches!(plan.kernel(), Err(Error::Operands { operation: Operation::Attention, .. })));
    for builder in [bare().register(KEY, 0, Fill(1.0)), bare().register(Q8_0, 0, Serving::new(Numbers))] {
        assert!(builder.build().unwrap_err().to_string().contains("is of another family"));
    }
    assert!(dispatcher.kernels().any(|info| info.key() == &KEY));
    assert!(Operation::ALL.iter().all(|&each| dispatcher.kernels().any(|info| info.key().operation() == each)));
}

/// What a cache of one head and 32 values holds: with a window of 1, each token gets its own value.
fn contents(cache: &KvCache) -> Vec<f32> {
    let q = vec![0.0; cache.len() * 32];
    attend(&standard().build().unwrap(), view(&q, &[cache.len(), 1, 32]), Attention::cached(cache).window(1), 32)
        .unwrap()
}

#[test]
fn a_cache_holds_what_was_appended_across_pages_and_truncations() {
    let rows = activations(600 * 32, 1);
    let part = |range| view(&rows, &[600, 1, 32]).slice(0, range).unwrap();
    for &format in KvCache::FORMATS {
        let mut cache = KvCache::new(Format::F16, format, 1, 32, 32).unwrap();
        assert!(cache.is_empty());
        for (keep, range) in [(9, 0..255), (usize::MAX, 255..257), (250, 300..600), (550, 0..0)] {
            cache.truncate(keep);
            cache.append(part(range.clone()), part(range)).unwrap();
        }
        let kept = [&rows[..250 * 32], &rows[300 * 32..]].concat();
        let mut bytes = vec![0; format.row_bytes(kept.len()).unwrap()];
        format.encode(&kept, &mut bytes).unwrap();
        assert_eq!(contents(&cache), decoded(&TensorView::new(format, &bytes, &[550, 32]).unwrap()), "{format}");
    }
}

#[test]
fn a_refused_append_changes_nothing() {
    let (mut cache, ones) = (KvCache::new(Format::Q8_0, Format::F16, 1, 32, 32).unwrap(), [f16::ONE; 128]);
    let of = |shape: &[usize]| TensorView::from_slice(&ones[..shape.iter().product()], shape).unwrap();
    cache.append(of(&[2, 1, 32]), of(&[2, 1, 32])).unwrap();
    let shapes: [[&[usize]; 2]; 4] =
        [[&[1, 1, 32], &[2, 1, 32]], [&[1, 2, 32], &[1, 2, 32]], [&[1, 1, 32], &[1, 1, 64]], [&[32], &[32]]];
    for [keys, values] in shapes {
        assert!(matches!(cache.append(of(keys), of(values)), Err(Error::OperandShape { .. })));
        assert_eq!(contents(&cache), [1.0; 64]);
    }
}

#[test]
fn a_cache_needs_encoders_whole_blocks_and_pages_that_fit_memory() {
    assert!(matches!(KvCache::new(Format::F16, Format::IQ1_S, 1, 256, 256), Err(Error::Format(_))));
    assert!(matches!(KvCache::new(Format::Q4_0, Format::F16, 1, 80, 80), Err(Error::PartialBlock { values: 80, .. })));
    assert!(matches!(KvCache::new(Format::F16, Format::F16, usize::MAX / 64, 64, 64), Err(Error::Overflow { .. })));

    // A page of these values is larger than any allocation can be.
    let huge = usize::MAX / 1500;
    let mut cache = KvCache::new(Format::F32, Format::F32, 1, 1, huge).unwrap();
    let values = TensorView::from_slice_strided(&[0.0f32], &[1, 1, huge], &[0; 3]).unwrap();
    assert!(matches!(cache.append(view(&[0.0], &[1, 1, 1]), values), Err(Error::OutOfMemory { .. })));
    assert!(cache.is_empty());
}

#[test]
fn a_warm_token_loop_allocates_only_for_a_new_page() {
    let (dispatcher, mut scope, row) = (standard().build().unwrap(), Scope::new(), activations(64, 1));
    let (row, mut y) = (view(&row, &[1, 2, 32]), [0.0; 64]);
    let mut cache = KvCache::new(Format::IQ4_NL, Format::F16, 2, 32, 32).unwrap();
    let mut tokens = |keep, count| {
        cache.truncate(keep);
        count_allocations(|| {
            for _ in 0..count {
                cache.append(row, row).unwrap();
                let attention = Attention::cached(&cache).causal().window(4);
                dispatcher.attention(row, &attention, output(&mut y, &[1, 2, 32]), &mut scope).unwrap();
            }
        })
    };
    assert!(tokens(0, 256) > 0);
    assert_eq!((tokens(0, 256), tokens(256, 1) > 0, tokens(250, 7)), (0, true, 0));
}

#[test]
fn a_cache_of_many_megabytes_keeps_every_row() {
    // Pages of 768 KB, which come one at a time at first and then in threes.
    let (positions, shape) = (2800, [1, 3, 256]);
    let row = |position: usize| -> Vec<f32> { (0..3 * 256).map(|at| (position * 1000 + at) as f32).collect() };
    let mut cache = KvCache::new(Format::F32, Format::F32, 3, 256, 256).unwrap();
    for position in 0..positions {
        let row = row(position);
        let view = TensorView::from_slice(&row, &shape).unwrap();
        cache.append(view, view).unwrap();
    }
    let (attention, queries, mut found) = (Attention::cached(&cache), row(0), row(0));
    let inputs = AttentionInputs::new(TensorView::from_slice(&queries, &shape).unwrap(), &attention).unwrap();
    for position in 0..positions {
        for (key_head, out) in found.chunks_mut(256).enumerate() {
            inputs.decode_value(key_head, position, out).unwrap();
        }
        assert!(found == row(position), "position {position}");
    }
}
