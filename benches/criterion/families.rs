//! Rows, recurrences and the convolution in the scalar and simd providers, on one thread, at a hybrid model's sizes.
//!
//! Run with `cargo bench -p kernel-bench --bench families`.

use anyhow::Result;
use criterion::{BenchmarkId, Criterion, Throughput};
use kernel_bench::{Floats, dispatcher_of};
use kernel_dispatch::{
    Activation, Convolution, Dispatcher, Error, Pairs, Recurrence, RowStep, Scope, Serial, State, TensorView,
    TensorViewMut,
};

const HEADS: usize = 16;
const LENGTH: usize = 128;
const WIDTH: usize = HEADS * LENGTH;
const PROMPT: usize = 512;

fn main() -> Result<()> {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    // They are small enough for a state to stay bounded.
    let values: Vec<f32> = Floats::seeded(PROMPT * WIDTH, 1).iter().map(|value| value / 16.0).collect();
    let (gates, rates) = (vec![-0.1f32; PROMPT * HEADS], vec![0.5f32; PROMPT * HEADS]);
    for tokens in [1, PROMPT] {
        let view = |values, shape: &[usize]| TensorView::from_slice::<f32>(values, shape);
        let (shape, by_head) = ([tokens, WIDTH], [tokens, HEADS, LENGTH]);
        let (rows, heads) = (view(&values[..tokens * WIDTH], &shape)?, view(&values[..tokens * WIDTH], &by_head)?);
        let (gains, turns) =
            (view(&values[..WIDTH], &[WIDTH])?, view(&values[..tokens * 2 * LENGTH], &[tokens, 1, 2 * LENGTH])?);
        for (name, rows, steps) in [
            ("norm", rows, &[RowStep::RmsNorm(1e-6), RowStep::Multiply(gains.into())][..]),
            ("swiglu", rows, &[RowStep::Activate(Activation::Silu), RowStep::Multiply(rows.into())]),
            ("softmax", rows, &[RowStep::Softmax(None)]),
            ("rotation", heads, &[RowStep::Rotate { turns: turns.into(), pairs: Pairs::Halves, first: 0 }]),
        ] {
            measure(&mut criterion, name, rows.shape(), |dispatcher, _, output, scope| {
                dispatcher.map_rows(rows, steps, output, scope)
            })?;
        }

        let (each_head, each_token) = (view(&gates[..HEADS], &[HEADS, 1])?, [tokens, HEADS, 1]);
        let (gates, rates) =
            (view(&gates[..tokens * HEADS], &each_token)?, view(&rates[..tokens * HEADS], &each_token)?);
        for (name, recurrence) in [
            ("delta-rule", Recurrence::delta_rule(heads, heads, heads, gates, rates)?),
            ("selective-scan", Recurrence::selective_scan(heads, rates, each_head, heads, heads)?),
        ] {
            measure(&mut criterion, name, &by_head, |dispatcher, state, output, scope| {
                dispatcher.recur(
                    &recurrence,
                    State::in_place(TensorViewMut::from_slice(state, &[HEADS, LENGTH, LENGTH])?),
                    output,
                    scope,
                )
            })?;
        }

        let convolution = Convolution::new(rows, view(&values[..WIDTH * 4], &[WIDTH, 4])?)?.then(Activation::Silu);
        measure(&mut criterion, "convolution", &shape, |dispatcher, state, output, scope| {
            let state = State::in_place(TensorViewMut::from_slice(&mut state[..WIDTH * 3], &[WIDTH, 3])?);
            dispatcher.convolve(&convolution, state, output, scope)
        })?;
    }
    criterion.final_summary();
    Ok(())
}

/// `call` gets room for a state, and an output of this shape, whose first axis is the tokens.
fn measure(
    criterion: &mut Criterion,
    name: &str,
    shape: &[usize],
    call: impl Fn(&Dispatcher, &mut [f32], TensorViewMut<'_>, &mut Scope) -> Result<(), Error>,
) -> Result<()> {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(shape[0] as u64));
    for provider in ["scalar", "simd"] {
        let (dispatcher, mut scope) = (dispatcher_of(provider)?.executor(Serial).build()?, Scope::new());
        let (mut state, mut output) = (vec![0.0; WIDTH * LENGTH], Floats::unwritten(shape.iter().product()));
        let mut once = || call(&dispatcher, &mut state, TensorViewMut::from_slice(&mut output, shape)?, &mut scope);
        once()?;
        group.bench_function(BenchmarkId::new(provider, shape[0]), |bencher| bencher.iter(&mut once));
    }
    group.finish();
    Ok(())
}
