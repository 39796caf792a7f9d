//! `cargo xtask release`: checks that the crates are ready for other projects to depend on.

mod api;
mod outside;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Deserialize;

use crate::cross::tool;
use crate::util;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// The public API equals the listings in api/, and keeps all that those in api/released/ offer
    Api,
    /// Every dependency has a licence that deny.toml allows (needs cargo-deny)
    Deny,
    /// Each crate compiles alone with no features, with each one, and with all
    Features,
    /// Each crate packages and verifies, and a new project runs the README's example on the packages
    Package,
    /// From a git URL of the last commit, a new project runs the README's example, and `kernels` installs and works
    Git,
}

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run [default: all, or api with --bless]
    parts: Vec<Part>,
    /// Rewrite the listings in api/, after a deliberate addition. A break of the release fails all the same
    #[arg(long)]
    bless: bool,
    /// The bin folder of the oldest supported Rust, for api and features [default: the PATH]
    #[arg(long, value_name = "DIR")]
    toolchain: Option<PathBuf>,
}

/// A crate as `cargo metadata` describes it.
#[derive(Deserialize)]
struct Crate {
    name: String,
    version: String,
    rust_version: Option<String>,
    description: Option<String>,
    license: Option<String>,
    features: BTreeMap<String, Vec<String>>,
    /// The registries that it may go to. `None` is any.
    publish: Option<Vec<String>>,
}

pub fn run(args: Args) -> Result<()> {
    let parts = match (&args.parts[..], args.bless) {
        ([], true) => &[Part::Api],
        ([], false) => Part::value_variants(),
        (parts, _) => parts,
    };
    let (crates, toolchain) = (published_crates(util::root())?, args.toolchain.as_deref());
    for part in parts {
        let name = format!("{part:?}").to_lowercase();
        let result = match part {
            Part::Api => api::check(&crates, toolchain, args.bless),
            Part::Deny => util::run(util::cargo().args(["deny", "--workspace", "--all-features", "check", "licenses"])),
            Part::Features => check_features(&crates, toolchain),
            Part::Package => check_packages(&crates),
            Part::Git => outside::check_git(&crates),
        };
        result.with_context(|| format!("{name} failed"))?;
        println!("{name} passed");
    }
    Ok(())
}

fn published_crates(workspace: &Path) -> Result<Vec<Crate>> {
    #[derive(Deserialize)]
    struct Workspace {
        packages: Vec<Crate>,
    }
    let json =
        util::output(util::cargo().current_dir(workspace).args(["metadata", "--no-deps", "--format-version=1"]))?;
    let mut crates = serde_json::from_str::<Workspace>(&json)?.packages;
    crates.retain(|each| each.publish.as_ref().is_none_or(|registries| !registries.is_empty()));
    ensure!(!crates.is_empty(), "the workspace has no crate to publish");
    Ok(crates)
}

/// Where these checks keep their builds, whose settings would otherwise displace those in the usual folder.
fn scratch(name: &str) -> PathBuf {
    util::root().join("target/release-checks").join(name)
}

/// A cargo that builds into `folder`, as cheaply as it can.
fn cargo_into(folder: &Path, toolchain: Option<&Path>) -> Result<Command> {
    let mut cargo = tool(toolchain, "cargo")?;
    cargo.env("CARGO_TARGET_DIR", folder).env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    Ok(cargo)
}

fn select(crates: &[Crate]) -> impl Iterator<Item = &str> {
    crates.iter().flat_map(|each| ["--package", &each.name])
}

/// Cargo merges the features of all that it builds together, so only a crate on its own shows a missing one.
fn check_features(crates: &[Crate], toolchain: Option<&Path>) -> Result<()> {
    let rustc = util::output(tool(toolchain, "rustc")?.arg("--version"))?;
    let oldest = crates[0].rust_version.as_deref().context("the crates state no rust-version")?;
    if !rustc.starts_with(&format!("rustc {oldest}.")) {
        println!("note: this is {}, so Rust {oldest} is not checked; choose it with --toolchain", rustc.trim());
    }
    for each in crates {
        let features: Vec<&str> = each.features.keys().map(String::as_str).filter(|&name| name != "default").collect();
        let all = (features.len() > 1).then(|| features.join(","));
        for features in [""].into_iter().chain(features).chain(all.as_deref()) {
            println!("{} [{features}]", each.name);
            let mut cargo = cargo_into(&scratch("build"), toolchain)?;
            cargo.args(["check", "--quiet", "--no-default-features", "--package", &each.name, "--features", features]);
            util::run(&mut cargo)?;
        }
    }
    Ok(())
}

fn check_packages(crates: &[Crate]) -> Result<()> {
    // In a folder that it has used before, cargo verifies against the siblings that it packaged then.
    let folder = tempfile::tempdir()?;
    util::run(cargo_into(folder.path(), None)?.args(["package", "--allow-dirty"]).args(select(crates)))?;

    let unpacked = folder.path().join("unpacked");
    fs::create_dir(&unpacked)?;
    for each in crates {
        let stem = format!("{}-{}", each.name, each.version);
        let archive = folder.path().join(format!("package/{stem}.crate"));
        util::run(Command::new("tar").arg("-xzf").arg(archive).current_dir(&unpacked))?;
        ensure!(each.description.is_some() && each.license.is_some(), "{stem} lacks a description or a licence");
        let read = |name| fs::read(unpacked.join(&stem).join(name)).with_context(|| format!("{stem} lacks {name}"));
        read("README.md")?;
        for name in ["LICENSE-MIT", "LICENSE-APACHE"] {
            // A checkout without symbolic links has the link's path in place of the text.
            ensure!(read(name)? == fs::read(util::root().join(name))?, "{name} in {stem} is not the project's");
        }
    }
    outside::check_unpacked(crates, &unpacked)
}
