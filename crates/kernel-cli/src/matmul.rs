//! `kernels matmul`

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use kernel_dispatch::{Dispatcher, Prepared, Scope, TensorView, TensorViewMut, Weights};
use kernel_gguf::Gguf;

use crate::arrays::read;
use crate::npy::{self, Array};
use crate::options::{Arithmetic, Loading, Providers, Tracing};
use crate::{memory, text};

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, or the first shard of one
    model: PathBuf,
    /// The name of the weights: [n, k], or [experts, n, k] with --experts. A .scale beside a .weight is applied
    tensor: String,
    /// The activations, [..., k], as float16, float32 or float64
    #[arg(long, value_name = "X.npy")]
    input: PathBuf,
    /// Where to write the product, [..., n], as float32
    #[arg(long, value_name = "Y.npy")]
    output: PathBuf,
    /// Each token's experts, as integers [tokens, used]. The product is then [tokens, used, n]
    #[arg(long, value_name = "IDS.npy")]
    experts: Option<PathBuf>,
    #[command(flatten)]
    providers: Providers,
    #[command(flatten)]
    arithmetic: Arithmetic,
    /// First copy the weights into the order that their kernel reads fastest
    #[arg(long)]
    prepare: bool,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    tracing: Tracing,
}

/// A shape and its values.
type Product = (Vec<usize>, Vec<f32>);

pub fn run(args: &Args) -> Result<()> {
    args.tracing.start(&args.providers);
    let model = args.loading.open(&args.model)?;
    let weights = weights(&model, &args.tensor, args.experts.is_some())?;
    let x = read(&args.input, npy::read_floats)?;
    let ids = args.experts.as_deref().map(|path| read(path, npy::read_ids)).transpose()?;
    let n = weights.shape()[weights.shape().len() - 2];
    warn_of_other_scale(&model, &args.tensor);

    let dispatcher = args.arithmetic.apply(&args.providers.dispatcher()?, weights.format());
    let weights = if args.prepare { dispatcher.prepare(&weights)? } else { Prepared::unchanged(weights) };
    let (shape, y) = match &ids {
        None => plain(&dispatcher, &x, &weights, n)?,
        Some(ids) => indexed(&dispatcher, &x, &weights, ids, n)?,
    };
    npy::write(&args.output, &shape, &y).with_context(|| format!("cannot write {:?}", args.output))
}

/// A `.scale` of another shape than the weights can carry means what its architecture says.
fn warn_of_other_scale(model: &Gguf, name: &str) {
    let beside = name.strip_suffix(".weight").and_then(|stem| model.info(&format!("{stem}.scale")));
    if let Some(other) = beside.filter(|_| model.scale_of(name).is_none()) {
        let (name, shape) = (other.name(), other.shape());
        text::note(format_args!(
            "warning: the product leaves out {name:?}, of shape {shape:?}, which is not one value for each matrix"
        ));
    }
}

/// The tensor as `[n, k]`, or with `experts` as `[experts, n, k]`.
fn weights(model: &Gguf, name: &str, experts: bool) -> Result<Weights> {
    let stored = model.tensor(name)?;
    match (model.tensor_of_rank(name, 2 + usize::from(experts)), stored.shape()) {
        (Ok(weights), _) => Ok(weights),
        (_, shape) if experts => bail!("{name:?} has shape {shape:?}, but --experts needs [experts, n, k]"),
        (_, shape @ [_, _, _]) => bail!("{name:?} is a stack of matrices, {shape:?}; choose among them with --experts"),
        (_, shape) => bail!("{name:?} has shape {shape:?}, but a product needs a matrix"),
    }
}

fn plain(dispatcher: &Dispatcher, x: &Array<f32>, weights: &Prepared, n: usize) -> Result<Product> {
    let Some((&k, leading)) = x.shape().split_last() else {
        bail!("the activations are a single number, but need at least one dimension");
    };
    // Flattened here because NumPy allows more dimensions than a view has.
    let m = leading.iter().product();
    let x = TensorView::from_slice(x.values(), &[m, k])?;
    let mut y = memory::zeros(&[m, n])?;
    dispatcher.matmul(x, weights, TensorViewMut::from_slice(&mut y, &[m, n])?, &mut Scope::new())?;
    Ok(([leading, &[n]].concat(), y))
}

fn indexed(dispatcher: &Dispatcher, x: &Array<f32>, weights: &Prepared, ids: &Array<u32>, n: usize) -> Result<Product> {
    let (&[tokens, used], x_shape) = (ids.shape(), x.shape()) else {
        bail!("the expert ids have shape {:?}, but must be [tokens, used]", ids.shape());
    };
    match *x_shape {
        [rows, _] | [rows, 1, _] if rows == tokens => {}
        [rows, slots, _] if (rows, slots) == (tokens, used) => {}
        _ => bail!("the activations have shape {x_shape:?}, but the ids need [{tokens}, k] or [{tokens}, {used}, k]"),
    }
    let (x, shape) = (TensorView::from_slice(x.values(), x_shape)?, vec![tokens, used, n]);
    let mut y = memory::zeros(&shape)?;
    let output = TensorViewMut::from_slice(&mut y, &shape)?;
    dispatcher.indexed_matmul(x, weights, ids.values(), output, &mut Scope::new())?;
    Ok((shape, y))
}
