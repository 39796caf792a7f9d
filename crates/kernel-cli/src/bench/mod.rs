//! `kernels bench`: chooses what to time, and prints the results.

mod args;
mod attention;
mod timing;

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use kernel_dispatch::{Dispatcher, Format};

pub use self::args::Args;
use self::timing::{Bench, Matrix, Timing};
use crate::text;

/// One token, a small batch and a prompt.
const BATCHES: [usize; 3] = [1, 32, 512];
const FORMATS: [Format; 4] = [Format::Q4_K, Format::Q6_K, Format::Q8_0, Format::F16];
/// The attention and feed-forward matrices of Llama 3.2 1B, as `(n, k)`.
const LLAMA_SHAPES: [(usize, usize); 2] = [(2048, 2048), (8192, 2048)];

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    if let Some(shape) = args.attention {
        return attention::run(args, shape, out);
    }
    let (matrices, dispatcher) = (matrices(args)?, args.providers.dispatcher()?);
    let batches = args.shape.map_or(BATCHES.to_vec(), |[m, ..]| vec![m]);
    args.warn_if_slow()?;
    if !args.json {
        heading(args, &dispatcher, out)?;
    }
    let mut timings = Vec::new();
    for (index, &matrix) in matrices.iter().enumerate() {
        if args.json && matrices.len() > 1 && io::stderr().is_terminal() {
            text::note(format_args!(
                "{} of {}: {} {}x{}",
                index + 1,
                matrices.len(),
                matrix.format,
                matrix.n,
                matrix.k
            ));
        }
        let bench = Bench::new(args.arithmetic.apply(&dispatcher, matrix.format), matrix, args.prepare, args.cold)?;
        if !args.json && index > 0 && batches.len() > 1 {
            writeln!(out)?;
        }
        for &m in &batches {
            let timing = bench.time(m)?;
            if !args.json {
                row(&timing, out)?;
            }
            timings.push(timing);
        }
    }
    match args.json {
        true if args.format.is_some() && args.shape.is_some() => text::json(out, &timings[0]),
        true => text::json(out, &timings),
        false => Ok(()),
    }
}

/// Each distinct matrix to time. A stack of experts counts as one of its matrices.
fn matrices(args: &Args) -> Result<Vec<Matrix>> {
    let Some(path) = &args.model else {
        let shapes = args.shape.map_or(LLAMA_SHAPES.to_vec(), |[_, n, k]| vec![(n, k)]);
        let formats = args.format.map_or(FORMATS.to_vec(), |format| vec![format]);
        let all = formats.into_iter().flat_map(|format| shapes.iter().map(move |&(n, k)| Matrix { format, n, k }));
        // Of the default formats, only those whose blocks fit the shape.
        let matrices: Vec<_> = all.filter(|matrix| args.format.is_some() || matrix.bytes().is_ok()).collect();
        ensure!(!matrices.is_empty(), "weights of this shape overflow this machine's addresses");
        matrices.iter().try_for_each(|matrix| matrix.bytes().map(drop))?;
        return Ok(matrices);
    };
    let mut matrices = Vec::new();
    for tensor in args.loading.open(path)?.tensors() {
        if let (Some(format), Some(1..), &[.., n, k]) = (tensor.format(), tensor.byte_len(), tensor.shape()) {
            matrices.push(Matrix { format, n, k });
        }
    }
    ensure!(!matrices.is_empty(), "{path:?} has no matrix in a known format");
    matrices.sort_by_key(|matrix| (matrix.format.name(), matrix.n, matrix.k));
    matrices.dedup();
    Ok(matrices)
}

fn heading(args: &Args, dispatcher: &Dispatcher, out: &mut impl Write) -> io::Result<()> {
    let shapes = if args.model.is_none() && args.shape.is_none() { " in the shapes of Llama 3.2 1B" } else { "" };
    let threads = text::count(dispatcher.executor().threads(), "thread");
    let order = if args.prepare { "prepared" } else { "in file order" };
    let source = if args.cold { "from memory" } else { "and stay in the cache if they fit (see --cold)" };
    writeln!(
        out,
        "y[m, n] = x[m, k] · w[n, k]ᵀ on seeded data{shapes}, on {threads}. Results are checked against f64."
    )?;
    writeln!(out, "Weights are read {order} {source}.\n")?;
    writeln!(out, "format        n       k      m     per call     GOPS  weights GB/s  kernel")
}

fn row(timing: &Timing, out: &mut impl Write) -> io::Result<()> {
    let Timing { format, m, n, k, seconds, gops, gb_per_second, provider, precision, .. } = timing;
    let time = text::duration(*seconds);
    let kernel = [Some(*provider), timing.tier, Some(precision)].into_iter().flatten().collect::<Vec<_>>().join(" ");
    writeln!(out, "{format:7} {n:>7} {k:>7} {m:>6} {time:>12} {gops:>8.1} {gb_per_second:>13.1}  {kernel}")
}
