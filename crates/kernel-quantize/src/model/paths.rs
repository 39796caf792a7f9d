//! The names of a split model's files, and keeping the output off the inputs.

use std::fs;
use std::path::{Path, PathBuf};

/// `NAME-00001-of-0000N.gguf` and onwards, for `NAME` or `NAME.gguf`.
pub(super) fn output_shards(path: &Path, count: usize) -> Vec<PathBuf> {
    let stem = if path.extension().is_some_and(|it| it == "gguf") { path.with_extension("") } else { path.into() };
    let name = |number: usize| {
        let mut name = stem.clone().into_os_string();
        name.push(format!("-{number:05}-of-{count:05}.gguf"));
        name.into()
    };
    (1..=count).map(name).collect()
}

/// The files of a model that was opened from `first`.
pub(super) fn input_shards(first: &Path, count: usize) -> Vec<PathBuf> {
    let stem = first.to_str().and_then(|name| name.strip_suffix(&format!("00001-of-{count:05}.gguf")));
    let later =
        stem.into_iter().flat_map(|stem| (2..=count).map(move |at| format!("{stem}{at:05}-of-{count:05}.gguf")));
    [first.into()].into_iter().chain(later.map(PathBuf::from)).collect()
}

/// What two names of one file share. The file is not opened, since opening a pipe would wait for its other end.
#[cfg(unix)]
pub(super) fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|facts| (facts.dev(), facts.ino()))
}

#[cfg(not(unix))]
pub(super) fn identity(path: &Path) -> Option<PathBuf> {
    fs::canonicalize(path).ok()
}
