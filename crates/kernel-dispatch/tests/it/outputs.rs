//! Outputs in f16 and bf16, with a bias, and not initialised.

use kernel_dispatch::{
    Attention, Element, Error, Format, OutputVec, Pool, Projection, Scope, Strictness, TensorViewMut, bf16, f16,
};
use kernel_testkit::{activations, count_allocations};

use crate::support::*;
use crate::traces::traced;

/// More columns than are rounded at a time.
const N: usize = 300;
const K: usize = 64;

fn check_against_the_formula<T: Element + PartialEq + std::fmt::Debug>(round: fn(f32) -> T, widen: fn(T) -> f32) {
    let (w, bias) = (seeded(Format::Q8_0, &[N, K], 1), activations(N, 2));
    for (builder, m) in [(standard(), 1), (standard().executor(Pool::new(3)), 9)] {
        let (dispatcher, x, mut scope) = (builder.build().unwrap(), activations(m * K, 3), Scope::new());
        let sums = formula(&dispatcher, &x, &w.view());
        let biased = || sums.iter().zip(bias.iter().cycle()).map(|(sum, bias)| sum + bias);
        let x = view(&x, &[m, K]);

        let mut y = OutputVec::<T>::new(&[m, N]).unwrap();
        dispatcher.matmul(x, &w, &mut y, &mut scope).unwrap();
        let old = y.into_vec();
        assert_eq!(old, Vec::from_iter(sums.iter().copied().map(round)));

        let mut y = OutputVec::<T>::new(&[m, N]).unwrap();
        dispatcher.matmul(x, &w, TensorViewMut::from(&mut y).with_bias(&bias).unwrap(), &mut scope).unwrap();
        assert_eq!(y.into_vec(), Vec::from_iter(biased().map(round)));

        let gap = round(7.0);
        let mut y = Vec::from_iter(old.chunks(N).flat_map(|row| [row, &[gap]].concat()));
        let output = TensorViewMut::from_slice_strided(&mut y, &[m, N], &[N + 1, 1]).unwrap();
        dispatcher.matmul(x, &w, output.with_bias(&bias).unwrap().accumulating(), &mut scope).unwrap();
        let expected = Vec::from_iter(biased().zip(&old).map(|(new, &old)| round(widen(old) + new)));
        assert_eq!(y, Vec::from_iter(expected.chunks(N).flat_map(|row| [row, &[gap]].concat())));
    }
}

#[test]
fn an_entry_is_the_old_value_plus_the_biased_sum_rounded_once() {
    check_against_the_formula(|value| value, |value| value);
    check_against_the_formula(f16::from_f32_const, f16::to_f32_const);
    check_against_the_formula(bf16::from_f32, bf16::to_f32);
}

#[test]
fn halves_round_ties_to_even_and_overflow_to_infinity_on_any_kernel() {
    let w = [2049.0, 2051.0, 65520.0, 2048.0];
    let fills = bare().register(F32, 0, Fill(2051.0)).build().unwrap();
    let rounded = [2048.0, 2052.0, f32::INFINITY, 2050.0];
    for (dispatcher, expected) in
        [(standard().build().unwrap(), rounded), (bare().build().unwrap(), rounded), (fills, [2052.0; 4])]
    {
        let mut y = OutputVec::<f16>::new(&[4]).unwrap();
        let output = TensorViewMut::from(&mut y).with_bias(&[0.0, 0.0, 0.0, 1.25]).unwrap();
        dispatcher.matmul(&[1.0f32], view(&w, &[4, 1]), output, &mut Scope::new()).unwrap();
        assert_eq!(y.into_vec(), expected.map(f16::from_f32_const));
    }
}

#[test]
fn each_shared_output_has_its_own_type_and_bias_and_each_conversion_is_traced() {
    let dispatcher = standard().strictness(Strictness::NoGather).build().unwrap();
    let (x, w, bias) = (activations(2 * K, 1), seeded(Format::Q4_0, &[N, K], 2), [0.5; N]);
    let (mut plain, mut brain) = (OutputVec::<f32>::new(&[2, N]).unwrap(), [bf16::NAN; 2 * N]);
    let halves = TensorViewMut::from_slice(&mut brain, &[2, N]).unwrap().with_bias(&bias).unwrap();
    let (mut both, mut scope) = ([Projection::new(&w, &mut plain), Projection::new(&w, halves)], Scope::new());
    let mut call = || dispatcher.matmul_shared(view(&x, &[2, K]), &mut both, &mut scope).unwrap();
    assert_eq!(traced(&mut call).1.only("OutputConverted").get(["to", "bytes"]), ["BF16", "1200"]);
    assert_eq!(count_allocations(call), 0);
    let sums = formula(&dispatcher, &x, &w.view());
    assert_eq!(brain[..], Vec::from_iter(sums.iter().map(|sum| bf16::from_f32(sum + 0.5))));
    assert_eq!(plain.into_vec(), sums);
}

#[test]
fn experts_and_attention_fill_a_new_output_of_halves() {
    let (dispatcher, mut scope) = (standard().build().unwrap(), Scope::new());
    let mut y = OutputVec::<f16>::new(&[2, 2, 1]).unwrap();
    let (x, experts) = (view(&[1.0, 10.0], &[2, 1]), view(&[2.0, 3.0], &[2, 1, 1]));
    let ((), traces) = traced(|| dispatcher.indexed_matmul(x, experts, &[1, 0, 0, 1], &mut y, &mut scope).unwrap());
    assert_eq!(y.into_vec(), [3.0, 2.0, 20.0, 30.0].map(f16::from_f32_const));
    assert_eq!(traces.only("OutputConverted").get(["to", "bytes"]), ["F16", "8"]);

    // The keys are equal, so a token gets the mean of the values that it sees.
    let attention = Attention::new(view(&[1.0; 2], &[2, 1, 1]), view(&[10.0, 20.0, 30.0, 60.0], &[2, 1, 2])).causal();
    let (mut y, queries) = (OutputVec::<bf16>::new(&[2, 1, 2]).unwrap(), view(&[0.5; 2], &[2, 1, 1]));
    let ((), traces) = traced(|| dispatcher.attention(queries, &attention, &mut y, &mut scope).unwrap());
    assert_eq!(y.into_vec(), [10.0, 20.0, 20.0, 40.0].map(bf16::from_f32));
    assert_eq!(traces.only("OutputConverted").get(["to", "bytes"]), ["BF16", "8"]);
}

#[test]
fn a_bias_needs_a_value_for_each_column() {
    let error = output(&mut [0.0; 6], &[2, 3]).with_bias(&[0.0; 6]).unwrap_err();
    assert_eq!(error, Error::BiasLength { bias: 6, columns: 3 });
}

#[test]
fn a_batch_passed_as_a_flat_slice_is_told_how_to_give_its_shape() {
    let (dispatcher, w) = (standard().build().unwrap(), seeded(Format::Q8_0, &[5, 32], 1).named("up"));
    let (x, mut y) = ([0.0f32; 96], [0.0; 15]);
    assert_eq!(
        dispatcher.matmul(&x, &w, &mut y, &mut Scope::new()).unwrap_err().to_string(),
        "up has rows of 32 values, but the activations have 96; if that is a batch of 3 rows, give its shape, as in \
         `TensorView::from_slice(x, &[3, 32])`"
    );
    assert_eq!(
        dispatcher.matmul(view(&x, &[3, 32]), &w, &mut y, &mut Scope::new()).unwrap_err().to_string(),
        "the output has shape [15], but the product has shape [3, 5]; a slice is one row, so give its shape, as in \
         `TensorViewMut::from_slice(y, &[3, 5])`"
    );
}
