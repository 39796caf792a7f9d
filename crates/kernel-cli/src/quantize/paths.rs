//! Keeps the output off the inputs: the original weights cannot be had back from quantised ones.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use kernel_gguf::Gguf;

use super::Args;

pub fn refuse_inputs(output: &Path, args: &Args, model: &Gguf) -> Result<()> {
    let count = model.metadata().optional::<u32>("split.count")?.unwrap_or(1);
    let shards = (2..=count).filter_map(|number| shard(&args.input, number, count));
    let mut inputs = [args.input.clone()].into_iter().chain(shards).chain(args.importance.clone());
    match inputs.find(|input| is_same_file(input, output)) {
        Some(input) => bail!("the output would replace the input {input:?}: give it another name"),
        None => Ok(()),
    }
}

fn shard(first: &Path, number: u32, count: u32) -> Option<PathBuf> {
    let stem = first.file_name()?.to_str()?.strip_suffix(&format!("00001-of-{count:05}.gguf"))?;
    Some(first.with_file_name(format!("{stem}{number:05}-of-{count:05}.gguf")))
}

/// Neither is opened, since opening a pipe would wait for its other end.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    #[cfg(unix)]
    let identity = |path| {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(path).ok().map(|facts| (facts.dev(), facts.ino()))
    };
    #[cfg(not(unix))]
    let identity = |path| fs::canonicalize(path).ok();
    identity(one).is_some_and(|one| Some(one) == identity(other))
}
