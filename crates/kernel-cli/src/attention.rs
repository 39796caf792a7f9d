//! `kernels attention`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kernel_dispatch::{Attention, AttentionInputs, Scope, TensorView, TensorViewMut};

use crate::npy::{self, Array};
use crate::options::{Arithmetic, Loading, Providers, Tracing};
use crate::{arrays, memory};

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, or the first shard of one
    file: PathBuf,
    /// The name of the keys: [positions, key heads, length]
    keys: String,
    /// The name of the values: [positions, key heads, value length]
    values: String,
    /// The queries, [tokens, heads, length], as float16, float32 or float64. The tokens are the last of the positions
    #[arg(long, value_name = "Q.npy")]
    input: PathBuf,
    /// Where to write the result, [tokens, heads, value length], as float32
    #[arg(long, value_name = "O.npy")]
    output: PathBuf,
    /// Hide from each token the positions after its own
    #[arg(long)]
    causal: bool,
    /// Hide the positions that are N or more from a token's own
    #[arg(long, value_name = "N")]
    window: Option<usize>,
    /// Multiply the queries by this [default: 1 / √length]
    #[arg(long, value_name = "S", allow_negative_numbers = true)]
    scale: Option<f32>,
    /// Replace each scaled score s with C · tanh(s / C)
    #[arg(long, value_name = "C", allow_negative_numbers = true)]
    softcap: Option<f32>,
    /// Floats [tokens, positions] to add to the scores. -inf hides a position
    #[arg(long, value_name = "M.npy")]
    mask: Option<PathBuf>,
    /// Floats of shape `[heads]`: for each head one more score, which has no value
    #[arg(long, value_name = "S.npy")]
    sinks: Option<PathBuf>,
    #[command(flatten)]
    providers: Providers,
    #[command(flatten)]
    _arithmetic: Arithmetic,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    tracing: Tracing,
}

pub fn run(args: &Args) -> Result<()> {
    args.tracing.start(&args.providers);
    let file = args.loading.open(&args.file)?;
    let (keys, values) = (file.tensor_of_rank(&args.keys, 3)?, file.tensor_of_rank(&args.values, 3)?);
    let queries = read(&args.input, &["tokens", "heads", "length"])?;
    let mask = args.mask.as_deref().map(|path| read_scores(path, &["tokens", "positions"])).transpose()?;
    let sinks = args.sinks.as_deref().map(|path| read_scores(path, &["heads"])).transpose()?;

    let mut attention = Attention::new(keys.view(), values.view());
    if args.causal {
        attention = attention.causal();
    }
    attention = args.window.into_iter().fold(attention, Attention::window);
    attention = args.scale.into_iter().fold(attention, Attention::scale);
    attention = args.softcap.into_iter().fold(attention, Attention::soft_cap);
    attention = mask.as_ref().map(view).transpose()?.into_iter().fold(attention, Attention::mask);
    attention = sinks.iter().map(Array::values).fold(attention, Attention::sinks);

    let inputs = AttentionInputs::new(view(&queries)?, &attention)?;
    let shape = [inputs.tokens(), inputs.heads(), inputs.value_length()];
    let mut result = memory::zeros(&shape)?;
    let output = TensorViewMut::from_slice(&mut result, &shape)?;
    args.providers.dispatcher()?.attention(view(&queries)?, &attention, output, &mut Scope::new())?;
    npy::write(&args.output, &shape, &result).with_context(|| format!("cannot write {:?}", args.output))
}

fn view(array: &Array<f32>) -> Result<TensorView<'_>> {
    Ok(TensorView::from_slice(array.values(), array.shape())?)
}

fn read(path: &Path, axes: &[&str]) -> Result<Array<f32>> {
    let array = arrays::read(path, npy::read_floats)?;
    let shape = array.shape();
    ensure!(shape.len() == axes.len(), "{path:?} has shape {shape:?}, but must be [{}]", axes.join(", "));
    Ok(array)
}

/// Reads numbers that go into the softmax, where NaN or +∞ would turn whole rows into NaN.
fn read_scores(path: &Path, axes: &[&str]) -> Result<Array<f32>> {
    let array = read(path, axes)?;
    match array.values().iter().find(|&&score| score.is_nan() || score == f32::INFINITY) {
        Some(score) => bail!("{path:?} holds {score}, but each value must be finite or -inf"),
        None => Ok(array),
    }
}
