//! The set of generated files, and how it is compared with a checkout and written to one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::util;

/// The manual's Antora module, from the repository's root.
pub const MODULE: &str = "docs/modules/ROOT";

/// The folders of the module that hold nothing but generated files.
const OWNED: &[&str] =
    &["attachments", "images/generated", "pages/reference/kernels", "partials/generated", "partials/kernels"];

const NOTICE: &str = "// Written by `cargo xtask docs`. Do not edit.\n";

/// All that the generator writes. Paths are from the repository's root, with `/` between their parts.
#[derive(Default)]
pub struct Generated {
    pub files: BTreeMap<String, String>,
}

enum Change<'a> {
    Write(&'a str),
    Remove,
}

impl Generated {
    /// Adds a file at `path` inside the module.
    pub fn add(&mut self, path: &str, contents: String) -> Result<()> {
        let contents = if path.ends_with(".adoc") { format!("{NOTICE}{contents}") } else { contents };
        let earlier = self.files.insert(format!("{MODULE}/{path}"), contents);
        ensure!(earlier.is_none(), "two providers or formats would both be written to {path}; rename one");
        Ok(())
    }

    /// Says how the checkout differs, one file to an entry.
    pub fn differences(&self, root: &Path) -> Result<Vec<String>> {
        let describe = |(path, change): (String, Change<'_>)| match change {
            Change::Remove => format!("{path} is orphaned"),
            _ if !root.join(&path).exists() => format!("{path} is missing"),
            _ => format!("{path} is stale or edited"),
        };
        Ok(self.changes(root)?.into_iter().map(describe).collect())
    }

    /// Brings the checkout up to date, and counts the files that changed.
    pub fn write(&self, root: &Path) -> Result<usize> {
        let changes = self.changes(root)?;
        for (path, change) in &changes {
            let path = root.join(path);
            match change {
                Change::Write(contents) => util::write_atomically(&path, contents)?,
                Change::Remove => {
                    fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?
                }
            }
        }
        Ok(changes.len())
    }

    fn changes(&self, root: &Path) -> Result<Vec<(String, Change<'_>)>> {
        let mut orphans = BTreeSet::new();
        for folder in OWNED {
            orphans.extend(list(root, &format!("{MODULE}/{folder}"))?);
        }
        let mut changes = Vec::new();
        for (path, contents) in &self.files {
            orphans.remove(path);
            if !fs::read(root.join(path)).is_ok_and(|bytes| bytes == contents.as_bytes()) {
                changes.push((path.clone(), Change::Write(contents)));
            }
        }
        changes.extend(orphans.into_iter().map(|path| (path, Change::Remove)));
        Ok(changes)
    }
}

/// The files under `folder` at any depth, sorted, as paths from `root`. A missing folder has none.
pub fn list(root: &Path, folder: &str) -> Result<Vec<String>> {
    let mut files = Vec::new();
    if root.join(folder).is_dir() {
        for entry in fs::read_dir(root.join(folder)).with_context(|| format!("cannot list {folder}"))? {
            let entry = entry?;
            let path = format!("{folder}/{}", entry.file_name().display());
            if entry.file_type()?.is_dir() {
                files.extend(list(root, &path)?);
            } else {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}

/// The text of the file at `path` from `root`.
pub fn read(root: &Path, path: &str) -> Result<String> {
    fs::read_to_string(root.join(path)).with_context(|| format!("cannot read {path}"))
}

/// The pages that the generator does not own, as paths from `root`.
pub fn written_pages(root: &Path) -> Result<Vec<String>> {
    let owned = |path: &str| OWNED.iter().any(|folder| path.starts_with(&format!("{MODULE}/{folder}/")));
    let mut pages = list(root, &format!("{MODULE}/pages"))?;
    pages.retain(|path| path.ends_with(".adoc") && !owned(path));
    Ok(pages)
}
