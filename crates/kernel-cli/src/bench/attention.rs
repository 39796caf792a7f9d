//! `kernels bench --attention`: times causal attention, and prints the results.

use std::io::{self, Write};

use anyhow::{Context, Result};
use kernel_dispatch::{Attention, Dispatcher, Format, Scope, TensorView, TensorViewMut};
use kernel_measure::{AttentionShape, Fastest, SeededAttention};
use serde::Serialize;

use super::args::Args;
use super::timing::fastest_cycle;
use crate::{memory, text};

const FORMATS: [Format; 2] = [Format::F16, Format::Q8_0];

#[derive(Serialize)]
struct Timing {
    format: &'static str,
    tokens: usize,
    positions: usize,
    heads: usize,
    key_heads: usize,
    length: usize,
    threads: usize,
    views: bool,
    provider: &'static str,
    tier: Option<&'static str>,
    key: String,
    calls: usize,
    seconds: f64,
    gops: f64,
    /// Of keys and values.
    gb_per_second: f64,
}

pub fn run(args: &Args, shape: AttentionShape, out: &mut impl Write) -> Result<()> {
    // Of the default formats, only those whose blocks fit the shape.
    let fitting = FORMATS.into_iter().filter(|format| shape.length.is_multiple_of(format.block_len()));
    let formats = args.format.map_or_else(|| fitting.collect(), |format| vec![format]);
    let dispatcher = args.providers.dispatcher()?;
    args.warn_if_slow()?;
    let timings = formats.into_iter().map(|format| time(&dispatcher, shape, format, args.views));
    let timings = timings.collect::<Result<Vec<_>>>()?;
    match (args.json, args.format) {
        (true, Some(_)) => text::json(out, &timings[0]),
        (true, None) => text::json(out, &timings),
        (false, _) => Ok(print(shape, &timings, out)?),
    }
}

fn time(dispatcher: &Dispatcher, shape: AttentionShape, format: Format, views: bool) -> Result<Timing> {
    let (seeded, tensors, cache) = (SeededAttention::new(shape, format)?, &mut None, &mut None);
    let attention = if views {
        let [keys, values] = &*tensors.insert(seeded.tensors()?);
        Attention::new(keys.view(), values.view()).causal()
    } else {
        Attention::cached(cache.insert(seeded.cache()?)).causal()
    };
    let queries = TensorView::from_slice(seeded.queries(), &shape.queries())?;
    let plan = dispatcher.plan_attention(queries, &attention);
    let kernel = plan.kernel().map_err(Clone::clone)?;

    let (mut result, mut scope) = (memory::zeros(&shape.queries())?, Scope::new());
    result.fill(f32::NAN);
    let mut output = TensorViewMut::from_slice(&mut result, &shape.queries())?;
    let Fastest { calls, seconds } =
        fastest_cycle(|| dispatcher.attention(queries, &attention, &mut output, &mut scope))?;
    seeded.check(&result).with_context(|| format!("{kernel} gave a wrong result"))?;

    let AttentionShape { tokens, positions, heads, key_heads, length } = shape;
    Ok(Timing {
        format: format.name(),
        tokens,
        positions,
        heads,
        key_heads,
        length,
        threads: dispatcher.executor().threads(),
        views,
        provider: kernel.provider(),
        tier: kernel.target().map(|target| target.name()),
        key: kernel.key().to_string(),
        calls,
        seconds,
        gops: 1e-9 * shape.operations() / seconds,
        gb_per_second: 1e-9 * shape.cache_bytes(format)? as f64 / seconds,
    })
}

fn print(shape: AttentionShape, timings: &[Timing], out: &mut impl Write) -> io::Result<()> {
    let threads = text::count(timings[0].threads, "thread");
    let store = if timings[0].views { "[positions, key heads, length] views" } else { "a KvCache" };
    writeln!(out, "Causal attention of {shape} on seeded data, on {threads}. Results are checked against f64.")?;
    writeln!(out, "Keys and values are read from {store}.\n")?;
    writeln!(out, "format      per call     GOPS  cache GB/s  kernel")?;
    for Timing { format, seconds, gops, gb_per_second, provider, tier, .. } in timings {
        let kernel = [Some(*provider), *tier].into_iter().flatten().collect::<Vec<_>>().join(" ");
        writeln!(out, "{format:7} {:>12} {gops:>8.1} {gb_per_second:>11.1}  {kernel}", text::duration(*seconds))?;
    }
    Ok(())
}
