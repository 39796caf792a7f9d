//! The options of `kernels bench`.

use std::path::PathBuf;

use anyhow::Result;
use kernel_dispatch::Format;
use kernel_measure::AttentionShape;

use crate::options::{Arithmetic, Loading, Providers, parse_format};
use crate::text;

const PRODUCT_ONLY: [&str; 4] = ["model", "shape", "prepare", "cold"];

#[derive(clap::Args)]
pub struct Args {
    /// Time the formats and shapes of this GGUF file's matrices [default: those of Llama 3.2 1B]
    #[arg(conflicts_with_all = ["format", "shape"])]
    pub(super) model: Option<PathBuf>,
    /// The format of the weights, such as Q4_K, or of the keys and values
    #[arg(long, value_parser = parse_format)]
    pub(super) format: Option<Format>,
    /// M rows of activations times N rows of weights, each of K values
    #[arg(long, value_name = "MxNxK", value_parser = parse_shape)]
    pub(super) shape: Option<[usize; 3]>,
    /// Time causal attention: T tokens, the last of P positions, with H heads over K key heads of length L
    #[arg(long, value_name = "TxPxHxKxL", conflicts_with_all = PRODUCT_ONLY)]
    pub(super) attention: Option<AttentionShape>,
    /// Hold keys and values as [positions, key heads, length], as llama.cpp does [default: in a KvCache]
    #[arg(long, requires = "attention", conflicts_with_all = PRODUCT_ONLY)]
    pub(super) views: bool,
    #[command(flatten)]
    pub(super) providers: Providers,
    #[command(flatten)]
    pub(super) arithmetic: Arithmetic,
    #[command(flatten)]
    pub(super) loading: Loading,
    /// First copy the weights into the order that their kernel reads fastest
    #[arg(long)]
    pub(super) prepare: bool,
    /// Cycle through 400 MB of weights, so that they come from memory and not from the cache
    #[arg(long)]
    pub(super) cold: bool,
    /// Print JSON: one object with --format and either --shape or --attention, else an array of them
    #[arg(long)]
    pub(super) json: bool,
}

fn parse_shape(text: &str) -> Result<[usize; 3], &'static str> {
    let sizes: Option<Vec<usize>> =
        text.split(['x', 'X']).map(|size| size.parse().ok().filter(|&size| size > 0)).collect();
    sizes.and_then(|sizes| sizes.try_into().ok()).ok_or("give three positive sizes, such as 32x4096x4096")
}

impl Args {
    pub(super) fn warn_if_slow(&self) -> Result<()> {
        if cfg!(debug_assertions) {
            text::note("warning: this is a debug build, far below its real speed; build with --release");
        }
        let missing = self.providers.native()?.map(|native| native.missing_features()).unwrap_or_default();
        if !missing.is_empty() {
            text::note(format_args!(
                "warning: this ggml was built without {}, far below its real speed",
                missing.join(", ")
            ));
        }
        Ok(())
    }
}
