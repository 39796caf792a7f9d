//! The options that say which model to run, and how.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use kernel_api::{Format, KvCache};
use kernel_gguf::Gguf;

/// The options of every task.
#[derive(clap::Args, Debug)]
pub struct Source {
    /// A GGUF file, or the first shard of a split one.
    pub model: PathBuf,
    /// The most threads to run on [default: the engine's, about one for each physical core].
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Read the model into memory, for files that cannot be mapped or may change.
    #[arg(long)]
    no_map: bool,
    /// The format of the cached keys and values, such as Q8_0.
    #[arg(long, value_name = "FORMAT", default_value = "F16", value_parser = parse_cache)]
    pub cache: Format,
}

impl Source {
    /// Maps or reads the model's file.
    pub fn open(&self) -> anyhow::Result<Gguf> {
        Ok(if self.no_map { Gguf::read(&self.model) } else { Gguf::open(&self.model) }?)
    }
}

fn parse_cache(name: &str) -> Result<Format, String> {
    let format = Format::from_name(name).filter(|format| KvCache::FORMATS.contains(format));
    format.ok_or_else(|| format!("the formats of a cache are {:?}", KvCache::FORMATS))
}
