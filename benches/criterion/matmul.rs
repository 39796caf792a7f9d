//! F32 products in the scalar and simd providers, called directly and through the dispatcher, and the cost of dispatch.
//!
//! Run with `cargo bench -p kernel-bench`. The ratios of simd to scalar are printed at the end.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use kernel_bench::{Floats, IdleCall, dispatcher_of};
use kernel_dispatch::{
    Call, Operation, Precision, Projection, Provider, Scalar, Scope, Serial, Simd, TensorView, TensorViewMut,
};

const ROUTES: [&str; 2] = ["direct", "dispatched"];

fn main() -> Result<()> {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let mut ratios = Vec::new();
    for size in [256, 512, 1024] {
        for route in ROUTES {
            let [scalar, simd] = ["scalar", "simd"].map(|provider| square(&mut criterion, provider, route, size));
            if let (Some(scalar), Some(simd)) = (scalar?, simd?) {
                ratios.push(format!("F32 {size}³, {route}: simd is {:.1}x scalar", scalar.div_duration_f64(simd)));
            }
        }
    }
    let mut idle = IdleCall::new()?;
    idle.run()?;
    criterion.bench_function("dispatch/idle-kernel", |bencher| bencher.iter(|| idle.run()));
    criterion.final_summary();
    ratios.iter().for_each(|ratio| println!("{ratio}"));
    Ok(())
}

/// Benchmarks one product on one thread, and gives its time in the fastest sample, unless a filter left it out.
fn square(criterion: &mut Criterion, provider: &str, route: &str, size: usize) -> Result<Option<Duration>> {
    let (shape, [values, weights]) = ([size, size], [1, 2].map(|seed| Floats::seeded(size * size, seed)));
    let (x, w) = (TensorView::from_slice(&values, &shape)?, TensorView::from_slice(&weights, &shape)?);
    let dispatcher = dispatcher_of(provider)?.executor(Serial).build()?;
    let plan = dispatcher.plan(Operation::Matmul, x, w);
    let chosen = plan.kernel().map_err(Clone::clone)?;
    ensure!(chosen.provider() == provider, "{provider} has no kernel for this CPU");
    let kernel = if provider == "scalar" { Scalar.kernel(chosen.key()) } else { Simd.kernel(chosen.key()) }?;

    let (mut y, mut scope) = (Floats::unwritten(size * size), Scope::new());
    let mut multiply = |y: &mut [f32]| {
        let y = TensorViewMut::from_slice(y, &shape)?;
        match route {
            "direct" => kernel.run(&mut Call::matmul(x, &mut [Projection::new(w, y)])?, &mut scope, &Serial),
            _ => dispatcher.matmul(x, w, y, &mut scope),
        }
    };
    multiply(&mut y)?;
    kernel_measure::check_sample(&values, &w, &y, Precision::Exact).with_context(|| format!("{provider} is wrong"))?;

    let (mut group, mut samples) = (criterion.benchmark_group(format!("f32/{size}")), Vec::new());
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(2 * (size as u64).pow(3)));
    group.bench_function(BenchmarkId::new(provider, route), |bencher| {
        bencher.iter_custom(|calls| {
            let start = Instant::now();
            (0..calls).for_each(|_| multiply(&mut y).expect("it worked before"));
            let elapsed = start.elapsed();
            samples.push(elapsed.div_f64(calls as f64));
            elapsed
        });
    });
    group.finish();
    Ok(samples.into_iter().min())
}
