//! The guard of the public API.
//!
//! `api/` has a listing of each crate as it is today, which `--bless` rewrites, so that every addition is deliberate.
//! `api/released/` has those of the last release, which nothing here writes, and today's must keep all that they offer.

mod breaks;
mod listing;
mod paths;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::paths::PublicPaths;
use super::{Crate, cargo_into, scratch, select};
use crate::util;

/// The text of each crate's listing, by the crate's name.
type Listings = BTreeMap<String, String>;

pub fn check(crates: &[Crate], toolchain: Option<&Path>, bless: bool) -> Result<()> {
    let now = list(util::root(), crates, &scratch("api"), toolchain)?;
    guard(&util::root().join("api"), &now, bless)
}

/// Runs rustdoc on the crates of a workspace, building into `builds`.
fn list(workspace: &Path, crates: &[Crate], builds: &Path, toolchain: Option<&Path>) -> Result<Listings> {
    let mut cargo = cargo_into(builds, toolchain)?;
    cargo.current_dir(workspace).args(["doc", "--quiet", "--lib", "--no-deps", "--all-features"]).args(select(crates));
    // The JSON output is unstable, and this variable lets a stable rustdoc write it.
    util::run(cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json"))?;

    let parse = |each: &Crate| {
        let json = fs::read(builds.join("doc").join(each.name.replace('-', "_") + ".json"))?;
        serde_json::from_slice(&json)
            .context("cannot read this rustdoc's JSON; choose the oldest supported Rust with --toolchain")
    };
    let docs: Vec<rustdoc_types::Crate> = crates.iter().map(parse).collect::<Result<_>>()?;
    let paths = PublicPaths::new(&docs);
    crates.iter().zip(docs).map(|(each, doc)| Ok((each.name.clone(), listing::describe(each, doc, &paths)?))).collect()
}

/// Holds today's listings against those in `folder`. A break fails before anything is blessed.
fn guard(folder: &Path, now: &Listings, bless: bool) -> Result<()> {
    let mut broken = Vec::new();
    for (name, released) in read(&folder.join("released"))? {
        let found = match now.get(&name) {
            Some(now) => breaks::between(&released, now),
            None => vec!["the crate is no longer published".to_owned()],
        };
        broken.extend(found.iter().map(|each| format!("{name}: {each}")));
    }
    ensure!(
        broken.is_empty(),
        "programs written against the last release would break, which --bless cannot allow; \
         keep the released item, and add the new one beside it\n  {}",
        broken.join("\n  ")
    );

    let mut changes = Vec::new();
    for (name, now) in now {
        let path = folder.join(format!("{name}.txt"));
        if bless {
            util::write_atomically(&path, now)?;
        } else {
            let before = fs::read_to_string(&path).unwrap_or_default();
            changes.extend(only_in(&before, now).map(|line| format!("{name}: - {line}")));
            changes.extend(only_in(now, &before).map(|line| format!("{name}: + {line}")));
        }
    }
    ensure!(
        changes.is_empty(),
        "the public API has changed; if that is meant, run `cargo xtask release --bless`\n  {}",
        changes.join("\n  ")
    );
    Ok(())
}

fn read(folder: &Path) -> Result<Listings> {
    let mut listings = Listings::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".txt") {
            listings.insert(name.to_owned(), fs::read_to_string(entry.path())?);
        }
    }
    ensure!(!listings.is_empty(), "{} holds no listing of the last release; restore it", folder.display());
    Ok(listings)
}

/// The lines of `one` that `other` lacks. Order and line endings do not count.
fn only_in<'a>(one: &'a str, other: &'a str) -> impl Iterator<Item = &'a str> {
    let other: HashSet<&str> = other.lines().collect();
    one.lines().filter(move |line| !other.contains(line))
}
