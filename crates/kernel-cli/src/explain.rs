//! `kernels explain`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use kernel_dispatch::{Attention, Dispatcher, KernelInfo, Operation, TensorView};
use serde::Serialize;

use crate::options::{Arithmetic, Loading, Providers};
use crate::{memory, text};

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, or the first shard of one
    model: PathBuf,
    #[command(flatten)]
    providers: Providers,
    #[command(flatten)]
    arithmetic: Arithmetic,
    #[command(flatten)]
    loading: Loading,
    /// Show the kernel that would attend to each tensor, as keys and values [positions, key heads, length]
    #[arg(long)]
    attention: bool,
    /// Print a JSON array, with an object for each tensor
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    format: Option<&'static str>,
    shape: &'a [usize],
    provider: Option<&'static str>,
    key: Option<String>,
    /// Why there is no provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let (model, dispatcher) = (args.loading.open(&args.model)?, args.providers.dispatcher()?);
    let rows = model.tensors().iter().map(|tensor| {
        let kernel = model.stored_tensor(tensor.name()).map_err(anyhow::Error::from);
        let kernel = kernel.and_then(|stored| match (stored.view(), args.attention) {
            (stored, _) if stored.bytes().is_empty() => bail!("empty"),
            (stored, true) => attention_kernel_for(&dispatcher, stored),
            (stored, false) => kernel_for(&args.arithmetic.apply(&dispatcher, stored.format()), stored),
        });
        Row {
            name: tensor.name(),
            format: tensor.type_name(),
            shape: tensor.shape(),
            provider: kernel.as_ref().ok().map(KernelInfo::provider),
            key: kernel.as_ref().ok().map(|kernel| kernel.key().to_string()),
            reason: kernel.err().map(|reason| reason.to_string()),
        }
    });
    if args.json {
        return text::json(out, &rows.collect::<Vec<_>>());
    }
    let cells = rows.map(|row| {
        [
            row.name.escape_debug().to_string(),
            row.format.unwrap_or("?").into(),
            format!("{:?}", row.shape),
            row.provider.unwrap_or("-").into(),
            row.key.or(row.reason).unwrap_or_default(),
        ]
    });
    let heading = ["name", "format", "shape", "provider", "key"].map(String::from);
    Ok(text::table(out, &[heading].into_iter().chain(cells).collect::<Vec<_>>())?)
}

/// The kernel that would multiply a row of f32 by these weights: as a matrix, as experts or as a batch.
fn kernel_for(dispatcher: &Dispatcher, weights: TensorView<'_>) -> Result<KernelInfo> {
    let (operation, k) = match *weights.shape() {
        [_, k] => (Operation::Matmul, k),
        [_, _, k] => (Operation::IndexedMatmul, k),
        [.., _, k] => (Operation::BatchedMatmul, k),
        _ => bail!("not a matrix, unless of one row"),
    };
    let row = memory::zeros::<f32>(&[k])?;
    let plan = dispatcher.plan(operation, TensorView::from_slice(&row, &[1, k])?, weights);
    Ok(plan.kernel().map_err(Clone::clone)?.clone())
}

/// The kernel that would attend one token to this tensor, as both its keys and its values.
fn attention_kernel_for(dispatcher: &Dispatcher, cache: TensorView<'_>) -> Result<KernelInfo> {
    let &[_, key_heads, length] = cache.shape() else { bail!("not [positions, key heads, length]") };
    let (shape, queries) = ([1, key_heads, length], memory::zeros::<f32>(&[key_heads, length])?);
    let plan = dispatcher.plan_attention(TensorView::from_slice(&queries, &shape)?, &Attention::new(cache, cache));
    Ok(plan.kernel().map_err(Clone::clone)?.clone())
}
