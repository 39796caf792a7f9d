//! Compiles the programs that the last release's docs show, and those that today's show, against today's crates.
//!
//! The release's are kept in an archive, so that no edit of the examples reaches them and no git history is needed.
//! Of today's, only the code that stands in a page is compiled here: a listing's source is part of the workspace.

mod archive;
mod shown;
mod upgrade;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
pub use archive::freeze;
pub use shown::with_main;

use crate::util::{self, scratch};

const MANIFEST: &str = include_str!("../../../released/manifest.toml");

pub fn check(with_candle: bool) -> Result<()> {
    let (root, project) = (util::root(), scratch("programs"));
    if project.exists() {
        fs::remove_dir_all(&project)?;
    }
    let released = project.join("released");
    archive::unpack(&released)?;
    let mut programs = Vec::from_iter(files_under(&released)?.into_iter().filter(|file| is_whole_program(file)));
    programs.extend(write_blocks(&released, &released)?);
    programs.extend(write_blocks(root, &project.join("today"))?);
    fs::write(project.join("Cargo.toml"), manifest(&project, &programs)?)?;
    fs::copy(root.join("Cargo.lock"), project.join("Cargo.lock"))?;

    let compiler = || {
        let mut cargo = util::cargo();
        // The workspace's folder may already hold the other projects' crates.
        let target = std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| root.join("target"), |path| root.join(path));
        cargo.current_dir(&project).env("CARGO_TARGET_DIR", target);
        cargo.args(["check", "--quiet", "--keep-going", "--examples", "--tests"]);
        cargo.args(with_candle.then_some("--features=candle"));
        cargo
    };
    // Only the errors that the upgrade steps leave are worth showing.
    if util::run(compiler().stderr(Stdio::null())).is_err() {
        take_upgrade_steps(&released)?;
        util::run(&mut compiler()).with_context(|| format!("a program in {} does not compile", project.display()))?;
    }
    println!("{} programs{}", programs.len(), if with_candle { "" } else { ", of which candle's were left out" });
    Ok(())
}

/// A crate's `lib.rs` stands for its other sources.
fn is_whole_program(file: &Path) -> bool {
    let is_in_library = || file.iter().rev().take_while(|part| *part != "released").any(|part| part == "src");
    file.extension().is_some_and(|kind| kind == "rs") && (file.ends_with("src/lib.rs") || !is_in_library())
}

/// Writes each block of code in the docs under `tree` as a program under `out`, named for its page and line.
fn write_blocks(tree: &Path, out: &Path) -> Result<Vec<PathBuf>> {
    let mut programs = Vec::new();
    let folders = shown::FOLDERS.iter().map(|folder| files_under(&tree.join(folder)));
    for page in folders.collect::<Result<Vec<_>>>()?.concat().into_iter().chain([tree.join("README.md")]) {
        let name = page.strip_prefix(tree)?.to_string_lossy().replace('\\', "/");
        if shown::is_user_doc(&name) {
            for (line, code) in shown::programs(&fs::read_to_string(&page)?) {
                let path = out.join(format!("{name}-{line}.rs"));
                fs::create_dir_all(path.parent().context("a page lies in a folder")?)?;
                fs::write(&path, code)?;
                programs.push(path);
            }
        }
    }
    Ok(programs)
}

fn manifest(project: &Path, programs: &[PathBuf]) -> Result<String> {
    // A JSON string is a TOML string too.
    let root = serde_json::to_string(util::root())?;
    let mut manifest = MANIFEST.replace("\"ROOT/", &format!("{}/", root.trim_end_matches('"')));
    for program in programs {
        let (path, code) = (program.strip_prefix(project)?.to_string_lossy(), fs::read_to_string(program)?);
        if path.ends_with("custom-format/src/lib.rs") {
            continue;
        }
        let name = path.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let is_test = !program.ends_with("src/lib.rs") && code.contains("#[test]");
        let target = if is_test { "[[test]]" } else { "[[example]]\ncrate-type = [\"lib\"]" };
        writeln!(manifest, "\n{target}\nname = \"{name}\"\npath = {}", serde_json::to_string(&path)?)?;
        if code.contains("kernel_candle") {
            manifest += "required-features = [\"candle\"]\n";
        }
    }
    Ok(manifest)
}

/// Edits the released programs as the changelog tells users to.
fn take_upgrade_steps(released: &Path) -> Result<()> {
    let changelog = fs::read_to_string(util::root().join("CHANGELOG.md"))?;
    for file in files_under(released)?.iter().filter(|file| file.extension().is_some_and(|kind| kind == "rs")) {
        if let Some(upgraded) = upgrade::apply(&changelog, &fs::read_to_string(file)?) {
            println!("note: {} gets an upgrade step from CHANGELOG.md", file.strip_prefix(released)?.display());
            fs::write(file, upgraded)?;
        }
    }
    Ok(())
}

/// In order of path, without what npm and cargo make. A folder that does not exist has none.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if folder.is_dir() {
        for entry in fs::read_dir(folder)? {
            match entry?.path() {
                path if path.ends_with("node_modules") || path.ends_with("target") => {}
                path if path.is_dir() => files.extend(files_under(&path)?),
                path => files.push(path),
            }
        }
    }
    files.sort();
    Ok(files)
}
