//! `cargo xtask release`: checks that the crates are ready for other projects to depend on.

mod outside;
mod programs;
mod workspace;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::workspace::{Crate, cargo_into, published_crates};
use crate::cross::tool;
use crate::util::{self, scratch};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// The programs that the last release's docs show compile, and so do those that today's show
    Programs,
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
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Leave out the programs that need candle, which is slow to build
    #[arg(long)]
    no_candle: bool,
    /// Check nothing, but keep this commit's documented programs as those of the last release
    #[arg(long, value_name = "COMMIT", exclusive = true)]
    freeze: Option<String>,
    /// The bin folder of the oldest supported Rust, for features [default: the PATH]
    #[arg(long, value_name = "DIR")]
    toolchain: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    if let Some(commit) = &args.freeze {
        return programs::freeze(commit);
    }
    let parts = if args.parts.is_empty() { Part::value_variants() } else { &args.parts };
    let (crates, toolchain) = (published_crates(util::root())?, args.toolchain.as_deref());
    for part in parts {
        let name = format!("{part:?}").to_lowercase();
        let result = match part {
            Part::Programs => programs::check(!args.no_candle),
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
