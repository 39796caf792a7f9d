//! The scale of weights reaches every product once, whichever kernel serves it.

use kernel_dispatch::{
    AlignedBytes, Call, Dispatcher, Error, Executor, Format, Kernel, KernelKey, Layout, OperandKey, Operation,
    Prepared, Projection, Scope, TensorView, TensorViewMut, Weights, WeightsRef, f16,
};

use crate::support::{F32, bare, bits, decoded, formula, multiply, output, seeded, standard, view};

const N: usize = 64;
const K: usize = 64;
const FACTORS: [f32; 3] = [0.3, -7.1, 1e-3];

fn times(values: &[f32], factor: f32) -> Vec<f32> {
    values.iter().map(|value| value * factor).collect()
}

/// In file order, prepared, and prepared in the caller's memory.
fn forms(dispatcher: &Dispatcher, weights: &Weights) -> [Prepared; 3] {
    let memory = AlignedBytes::zeroed(dispatcher.prepared_size(weights.format(), weights.shape()).unwrap()).unwrap();
    let own = dispatcher.prepare_into(weights.view(), memory).unwrap();
    [Prepared::unchanged(weights.clone()), dispatcher.prepare(weights).unwrap(), own]
}

fn dispatchers() -> [Dispatcher; 2] {
    [standard(), bare().install(kernel_dispatch::Scalar)].map(|builder| builder.build().unwrap())
}

#[test]
fn a_product_is_that_of_the_stored_values_times_the_scale() {
    let x = kernel_testkit::activations(5 * K, 1);
    for (dispatcher, format) in dispatchers().iter().flat_map(|each| [(each, Format::NVFP4), (each, Format::F16)]) {
        let stored = seeded(format, &[N, K], 2);
        let expected = times(&formula(dispatcher, &x, &stored.view()), FACTORS[0]);
        for w in forms(dispatcher, &stored.with_scale([FACTORS[0]]).unwrap()) {
            assert_eq!(bits(&multiply(dispatcher, view(&x, &[5, K]), &w).unwrap()), bits(&expected), "{w:?}");
            assert_eq!(bits(&multiply(dispatcher, view(&x[..K], &[K]), &w).unwrap()), bits(&expected[..N]), "{w:?}");
        }
    }
}

#[test]
fn each_expert_has_its_own_factor_in_products_and_lookups() {
    let (x, stored, ids) = (kernel_testkit::activations(K, 1), seeded(Format::NVFP4, &[3, N, K], 2), [2, 0, 2, 1]);
    for dispatcher in dispatchers() {
        let expert = |id: u32| stored.view().matrix(id as usize).unwrap();
        let product = |id: u32| times(&formula(&dispatcher, &x, &expert(id)), FACTORS[id as usize]);
        for w in forms(&dispatcher, &stored.clone().with_scale(FACTORS).unwrap()) {
            let (mut y, scope) = (vec![0.0; 4 * N], &mut Scope::new());
            dispatcher.indexed_matmul(view(&x, &[1, K]), &w, &ids, output(&mut y, &[1, 4, N]), scope).unwrap();
            assert_eq!(bits(&y), bits(&ids.map(product).concat()));
            dispatcher.batched_matmul(view(&x, &[1, K]), &w, output(&mut y[..3 * N], &[3, 1, N]), scope).unwrap();
            assert_eq!(bits(&y[..3 * N]), bits(&[0, 1, 2].map(product).concat()));
            w.decode_rows(&[N as u32], &mut y[..K]).unwrap();
            assert_eq!(bits(&y[..K]), bits(&times(&decoded(&expert(1))[..K], FACTORS[1])));
        }
    }
}

#[test]
fn shared_products_scale_then_add_the_bias_then_accumulate_then_narrow() {
    let w = |factor| view(&[1.0, 2.0], &[2, 1]).with_scale(factor).unwrap();
    let (mut plain, mut all) = ([0.0; 2], [f16::from_f32_const(100.0); 2]);
    let last = TensorViewMut::from_slice(&mut all, &[2]).unwrap().with_bias(&[0.5, 0.01]).unwrap().accumulating();
    let projections = &mut [Projection::new(w(&[2.0]), &mut plain), Projection::new(w(&[10.0]), last)];
    standard().build().unwrap().matmul_shared(&[3.0f32], projections, &mut Scope::new()).unwrap();
    assert_eq!((plain, all.map(f16::to_f32_const)), ([6.0, 12.0], [130.5, 160.0]));
}

#[test]
fn the_reference_kernel_and_gathered_weights_apply_it_once() {
    let values = [1.0f32, 0.0, 2.0, 0.0, 0.0, 3.0, 0.0, 4.0];
    let w = TensorView::from_slice_strided(&values, &[2, 2], &[5, 2]).unwrap().with_scale(&[0.5]).unwrap();
    let after_a_gather = bare().register(F32, 0, kernel_scalar::Reference).build().unwrap();
    assert_eq!(after_a_gather.plan(Operation::Matmul, &[10.0f32, 1.0], w).adapters()[0].operand(), "weights");
    for dispatcher in [bare().build().unwrap(), after_a_gather] {
        assert_eq!(multiply(&dispatcher, view(&[10.0, 1.0], &[2]), w).unwrap(), [6.0, 17.0]);
    }
}

/// Prepares one weight by decoding it, and knows nothing of scales.
struct Decodes;

impl Kernel for Decodes {
    fn run(&self, call: &mut Call<'_, '_>, _: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
        let sum = call.weights().prepared::<f32>().unwrap() * call.activations().get(&[0, 0])?;
        call.store(0, 0, &[sum])
    }

    fn prepare(&self, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
        Ok(Some(Prepared::new(weights, weights.get(&[0, 0])?)))
    }
}

#[test]
fn a_kernel_that_decodes_its_weights_needs_to_know_nothing_of_scales() {
    let prepared = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::new(Format::F32, Layout::Prepared));
    let dispatcher = bare().register(F32, 0, Decodes).register(prepared, 0, Decodes).build().unwrap();
    let weights = Weights::new(Format::F32, 3f32.to_le_bytes(), &[1, 1]).unwrap().with_scale([10.0]).unwrap();
    let w = dispatcher.prepare(&weights).unwrap();
    assert_eq!(WeightsRef::from(&w).key().layout(), Layout::Prepared);
    assert_eq!(multiply(&dispatcher, view(&[2.0], &[1]), &w).unwrap(), [60.0]);
}
