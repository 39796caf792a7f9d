//! The snapshots of the public API: a file for each crate, with a line for each item, from rustdoc's JSON.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Crate, cargo_into, scratch, select};
use crate::util;

/// The automatic traits, other than `Send` and `Sync`. Compilers differ in which of them they list.
const UNLISTED_TRAITS: [&str; 6] =
    ["Freeze", "Unpin", "UnsafeUnpin", "UnwindSafe", "RefUnwindSafe", "StructuralPartialEq"];

pub fn check(crates: &[Crate], toolchain: Option<&Path>, bless: bool) -> Result<()> {
    let (builds, snapshots) = (scratch("api"), util::root().join("api"));
    let mut cargo = cargo_into(&builds, toolchain)?;
    cargo.args(["doc", "--quiet", "--lib", "--no-deps", "--all-features"]).args(select(crates));
    // The JSON output is unstable, and this variable lets a stable rustdoc write it.
    util::run(cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json"))?;

    let mut changed = Vec::new();
    for each in crates {
        let json = builds.join("doc").join(each.name.replace('-', "_") + ".json");
        let (now, path) = (describe(each, &json)?, snapshots.join(format!("{}.txt", each.name)));
        if bless {
            fs::create_dir_all(&snapshots)?;
            util::write_atomically(&path, now.as_bytes())?;
            continue;
        }
        let changes = differences(&fs::read_to_string(&path).unwrap_or_default(), &now);
        if !changes.is_empty() {
            println!("api/{}.txt\n{}", each.name, changes.join("\n"));
            changed.push(each.name.as_str());
        }
    }
    ensure!(
        changed.is_empty(),
        "the public API of {} has changed; if that is meant, run `cargo xtask release --bless`",
        changed.join(", ")
    );
    Ok(())
}

fn describe(each: &Crate, json: &Path) -> Result<String> {
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let api = api.context("cannot read this rustdoc's JSON; choose the oldest supported Rust with --toolchain")?;
    let mut text = String::new();
    for feature in each.features.keys() {
        writeln!(text, "feature {feature}")?;
    }
    let mut trait_impls = HashSet::new();
    for item in api.items() {
        let line = item.to_string();
        if line.starts_with("impl") && line.contains(" for ") {
            trait_impls.insert(item.id());
        }
        // A trait fixes the signatures of its methods, so the line of the `impl` says it all.
        let repeated = line.starts_with("pub fn ") && item.parent_id().is_some_and(|id| trait_impls.contains(&id));
        if !repeated && !UNLISTED_TRAITS.iter().any(|name| line.contains(&format!("::{name} for "))) {
            writeln!(text, "{line}")?;
        }
    }
    Ok(text)
}

/// The lines that went, then those that came. Order and line endings do not count.
fn differences(before: &str, now: &str) -> Vec<String> {
    let only_in = |sign, one: &str, other: &str| -> Vec<String> {
        let other: HashSet<&str> = other.lines().collect();
        one.lines().filter(|line| !other.contains(line)).map(|line| format!("{sign} {line}")).collect()
    };
    [only_in('-', before, now), only_in('+', now, before)].concat()
}

#[cfg(test)]
mod tests {
    use super::differences;

    #[test]
    fn a_changed_item_is_a_difference_but_order_and_line_endings_are_not() {
        assert_eq!(differences("a\r\nb\r\nf(u8)\r\n", "b\na\nf(u16)\n"), ["- f(u8)", "+ f(u16)"]);
    }
}
