//! The archive of a release's documented programs: what `git archive` makes of their files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::shown;
use crate::util;

const ARCHIVE: &str = "xtask/released/programs.tar.gz";

/// Makes `commit` the release whose programs must keep compiling.
pub fn freeze(commit: &str) -> Result<()> {
    write(commit, &util::root().join(ARCHIVE))?;
    println!("wrote {ARCHIVE}");
    Ok(())
}

/// Unpacks the archive. Where the checkout has the commit that it names, it must be what that commit gives.
pub fn unpack(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let scratch = tempfile::tempdir()?;
    let [kept, fresh] = ["kept.tar", "fresh.tar"].map(|name| scratch.path().join(name));
    util::run(Command::new("gzip").arg("-dc").arg(util::root().join(ARCHIVE)).stdout(File::create(&kept)?))?;
    util::run(Command::new("tar").arg("-xmf").arg(&kept).current_dir(folder))?;

    let commit = util::output(git().arg("get-tar-commit-id").stdin(File::open(&kept)?)).ok();
    let is_here = |commit: &&str| util::run(git().args(["cat-file", "-e", commit]).stderr(Stdio::null())).is_ok();
    match commit.as_deref().map(str::trim).filter(is_here) {
        Some(commit) => {
            write(commit, &fresh)?;
            ensure!(fs::read(kept)? == fs::read(fresh)?, "{ARCHIVE} differs from {commit}; write it with --freeze");
        }
        None => println!("note: the release's commit is not in this checkout, so {ARCHIVE} is taken on trust"),
    }
    Ok(())
}

/// The name of `archive` chooses its format.
fn write(commit: &str, archive: &Path) -> Result<()> {
    let mut paths = BTreeSet::new();
    let files = util::output(git().args(["ls-tree", "-r", "-z", "--name-only", "--end-of-options", commit]))?;
    for page in files.split('\0').filter(|path| shown::is_user_doc(path)) {
        let text = util::output(git().args(["show", "--end-of-options", &format!("{commit}:{page}")]))?;
        paths.extend((!shown::programs(&text).is_empty()).then(|| page.to_owned()));
        // A file of a library compiles only with the others.
        let whole = |file: &str| file.split_once("/src/").map_or(file.to_owned(), |(name, _)| format!("{name}/src"));
        paths.extend(shown::listed_files(&text).map(whole));
    }
    ensure!(!paths.is_empty(), "the docs of {commit} show no program");
    let mut git = git();
    git.args(["-c", "tar.umask=022", "-c", "core.autocrlf=false", "archive", "--output"]).arg(archive);
    util::run(git.args(["--end-of-options", commit]).args(paths))
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(util::root());
    git
}
