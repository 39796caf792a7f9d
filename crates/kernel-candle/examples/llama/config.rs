//! A model's sizes.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, ensure};
use kernel_gguf::Metadata;

/// The keys under `llama.` that this example reads, or that the tensors' shapes repeat. Any other may change the logits.
const KNOWN: [&str; 12] = [
    "attention.head_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.layer_norm_rms_epsilon",
    "attention.value_length",
    "block_count",
    "context_length",
    "embedding_length",
    "feed_forward_length",
    "rope.dimension_count",
    "rope.freq_base",
    "vocab_size",
];

pub struct Config {
    pub layers: usize,
    pub context: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_len: usize,
    pub epsilon: f32,
    pub rotary_base: f64,
}

impl Config {
    pub fn read(metadata: Metadata<'_>) -> Result<Self> {
        let architecture: &str = metadata.get("general.architecture")?;
        ensure!(architecture == "llama", "this example runs the architecture \"llama\", not {architecture:?}");
        for (key, _) in metadata.iter() {
            let is_known = key.strip_prefix("llama.").is_none_or(|name| KNOWN.contains(&name));
            let is_off = matches!(metadata.get(key), Ok(0usize)) || matches!(metadata.get(key), Ok("none"));
            ensure!(is_known || is_off, "this example runs only a plain Llama, which has no {key:?}");
        }
        let size = |name: &str, default: Option<usize>| {
            let size = metadata.optional(&format!("llama.{name}"))?.or(default).and_then(NonZeroUsize::new);
            size.map(usize::from).with_context(|| format!("llama.{name} is missing or 0"))
        };
        let (width, heads) = (size("embedding_length", None)?, size("attention.head_count", None)?);
        let head_len = size("attention.key_length", Some(width / heads))?;
        let rotated = size("rope.dimension_count", Some(head_len))?;
        let is_whole = rotated == head_len && head_len.is_multiple_of(2);
        ensure!(is_whole, "this example rotates whole heads in pairs, not {rotated} of {head_len} values");
        let epsilon = metadata.get("llama.attention.layer_norm_rms_epsilon")?;
        ensure!((0.0..f32::INFINITY).contains(&epsilon), "the norms' epsilon is {epsilon}");
        Ok(Self {
            layers: size("block_count", None)?,
            context: size("context_length", None)?,
            width,
            hidden: size("feed_forward_length", None)?,
            heads,
            key_heads: size("attention.head_count_kv", Some(heads))?,
            head_len,
            epsilon,
            rotary_base: metadata.optional::<f32>("llama.rope.freq_base")?.map_or(10_000.0, f64::from),
        })
    }
}
