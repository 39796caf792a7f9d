//! The attention suite's contenders: ours on a cache and on views, and ggml's fused and unfused attention.

use anyhow::{Context, Result, ensure};
use kernel_dispatch::{Attention, Pool, Scope, TensorView, TensorViewMut};
use kernel_measure::{AttentionShape, SeededAttention};
use kernel_native::{Native, tools};
use kernel_snapshot::{Case, Timing};

use crate::cases::Job;
use crate::contender::Run;
use crate::operands::Floats;
use crate::providers::dispatcher_of;
use crate::timing::{self, Measured};

/// ggml rounds the queries to the keys' precision, and may sum F16 values in f16.
const GGML_TOLERANCE: f64 = 1e-2;

/// Checks each contender's result against f64, then times them in alternation.
pub(crate) fn measure(job: &Job, ggml: Option<&Native>, rounds: usize) -> Result<Measured> {
    let Case { m: tokens, n: positions, k: length, batch: heads, matrices: key_heads, threads, .. } = job.case;
    let shape = AttentionShape { tokens, positions, heads, key_heads, length };
    let seeded = SeededAttention::new(shape, job.format)?;
    let (cache, [keys, values], mut queries) =
        (seeded.cache()?, seeded.tensors()?, Floats::unwritten(seeded.queries().len()));
    queries.copy_from_slice(seeded.queries());
    let operands = [TensorView::from_slice(&queries, &shape.queries())?, keys.view(), values.view()];

    let mut contenders = Vec::new();
    for (attention, prepared) in [(Attention::new(operands[1], operands[2]), false), (Attention::cached(&cache), true)]
    {
        contenders.push(ours(&seeded, operands[0], attention.causal(), prepared, threads)?);
    }
    if let Some(native) = ggml {
        contenders.push(theirs(&seeded, native, operands, true, threads)?);
        if job.format.is_dense() {
            contenders.push(theirs(&seeded, native, operands, false, threads)?);
        }
    }
    let (mut timings, mut runs): (Vec<_>, Vec<_>) = contenders.into_iter().unzip();
    let rounds = timing::take_turns(&mut timings, rounds, |contender| timing::turn(threads, &mut runs[contender]))?;
    Ok(Measured { timings, rounds, weight_bytes: shape.cache_bytes(job.format)? as u64 })
}

fn ours<'a>(
    seeded: &SeededAttention,
    queries: TensorView<'a>,
    attention: Attention<'a>,
    prepared: bool,
    threads: usize,
) -> Result<(Timing, Run<'a>)> {
    let dispatcher = dispatcher_of("simd")?.executor(Pool::new(threads)).build()?;
    let kernel = dispatcher.plan_attention(queries, &attention).kernel().map_err(Clone::clone)?.clone();
    let (mut output, mut scope) = (Floats::unwritten(seeded.queries().len()), Scope::new());
    let mut call = move |output: &mut [f32]| {
        dispatcher.attention(queries, &attention, TensorViewMut::from_slice(output, queries.shape())?, &mut scope)
    };
    call(&mut output)?;
    seeded.check(&output).with_context(|| format!("{kernel} gave a wrong result"))?;
    let build = kernel.target().map_or("", |target| target.name());
    Ok((timing::untimed(kernel.provider(), build, prepared, false), Box::new(move || Ok(call(&mut output)?))))
}

fn theirs<'a>(
    seeded: &SeededAttention,
    native: &Native,
    operands: [TensorView<'a>; 3],
    fused: bool,
    threads: usize,
) -> Result<(Timing, Run<'a>)> {
    let (mut graph, mut scope) = (tools::attention(native, operands, fused)?, Scope::new());
    let error = seeded.error(graph.compute(threads, &mut scope)?).context("ggml gave a wrong result")?;
    ensure!(error <= GGML_TOLERANCE, "ggml gave a wrong result: its error against f64 is {error:.1e}");
    let timing = timing::untimed("ggml", native.version(), !fused, !native.missing_features().is_empty());
    Ok((timing, Box::new(move || Ok(graph.compute(threads, &mut scope).map(drop)?))))
}

#[cfg(test)]
mod tests {
    use kernel_dispatch::Format;

    use super::*;

    /// Whether each timing is ggml's, and whether it is prepared.
    fn contenders(format: Format, shape: [usize; 5], ggml: Option<&Native>) -> (Vec<(bool, bool)>, u64) {
        let Measured { timings, weight_bytes, .. } = measure(&Job::attention(format, shape), ggml, 1).unwrap();
        assert!(timings.iter().all(|timing| timing.seconds.is_normal()), "{timings:?}");
        (timings.iter().map(|timing| (timing.name == "ggml", timing.prepared)).collect(), weight_bytes)
    }

    #[test]
    fn ours_is_timed_on_views_and_on_a_cache() {
        let expected = (vec![(false, false), (false, true)], 2 * 140 * 2 * 34);
        assert_eq!(contenders(Format::Q8_0, [3, 140, 4, 2, 32], None), expected);
    }

    #[test]
    #[ignore = "needs ggml: KERNELS_GGML=DIR cargo test -p kernel-bench --lib -- --ignored"]
    fn ggml_matches_f64_fused_and_for_dense_values_also_unfused() {
        let native = Native::load().unwrap();
        for shape in [[1, 32768, 2, 1, 64], [5, 37, 3, 3, 32], [70, 128, 2, 1, 32]] {
            assert_eq!(contenders(Format::F16, shape, Some(&native)).0[2..], [(true, false), (true, true)]);
            assert_eq!(contenders(Format::Q8_0, shape, Some(&native)).0[2..], [(true, false)]);
        }
    }

    #[test]
    #[ignore = "needs ggml: KERNELS_GGML=DIR cargo test -p kernel-bench --lib -- --ignored"]
    fn operands_on_which_ggml_would_abort_are_errors() {
        let (native, floats) = (Native::load().unwrap(), Floats::seeded(256, 1));
        let dense = |shape: [usize; 3]| TensorView::from_slice(&floats[..shape.iter().product()], &shape).unwrap();
        let quantised = TensorView::new(Format::Q8_0, &[0; 68], &[1, 2, 32]).unwrap();
        for (operands, words) in [
            ([dense([1, 3, 32]), dense([1, 2, 32]), dense([1, 2, 32])], "a multiple of 2 heads"),
            ([dense([0, 2, 32]), dense([1, 2, 32]), dense([1, 2, 32])], "empty"),
            ([quantised, dense([1, 2, 32]), dense([1, 2, 32])], "f32"),
            ([dense([1, 2, 32]), quantised, quantised], "dense values"),
        ] {
            let message = tools::attention(&native, operands, false).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
