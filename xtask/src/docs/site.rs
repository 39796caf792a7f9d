//! Runs Antora.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::files;
use crate::util;

/// Builds the site, and returns its folder. Any warning from Antora is an error.
pub fn build(root: &Path, source_url: Option<&str>) -> Result<PathBuf> {
    let docs = root.join("docs");
    let antora = docs.join("node_modules/@antora/cli/bin/antora");
    if !antora.exists() {
        util::run(Command::new("npm").args(["ci", "--no-audit", "--no-fund"]).current_dir(&docs))?;
    }
    let copy = copy_into_new_repository(root)?;
    let checkout = format!("file://{}", root.display().to_string().replace('%', "%25").replace(' ', "%20"));
    let source_url = source_url.unwrap_or(&checkout).trim_end_matches('/');
    let site = docs.join("build/site");
    let mut command = Command::new("node");
    command.arg(antora).arg(copy.path().join("docs/antora-playbook.yml")).arg("--to-dir").arg(&site);
    command.arg("--cache-dir").arg(copy.path().join("cache"));
    util::run(command.arg(format!("--attribute=source-url={source_url}")).current_dir(&docs))?;
    Ok(site)
}

/// Antora reads only from a plain git repository with a commit, which a linked worktree or an unpacked archive is not.
fn copy_into_new_repository(root: &Path) -> Result<tempfile::TempDir> {
    let copy = tempfile::tempdir()?;
    let settings = ["docs/antora.yml", "docs/antora-playbook.yml"].map(String::from);
    for path in [&settings[..], &files::list(root, "docs/modules")?, &files::list(root, "docs/ui")?].concat() {
        let to = copy.path().join(&path);
        fs::create_dir_all(to.parent().unwrap_or(copy.path()))?;
        fs::copy(root.join(&path), to).with_context(|| format!("cannot copy {path}"))?;
    }
    let identity = ["-c", "user.name=xtask", "-c", "user.email=xtask@localhost"];
    for step in ["init --quiet", "commit --quiet --allow-empty --no-verify --no-gpg-sign --message=Site"] {
        let mut git = Command::new("git");
        // A git hook exports these, and they would point the commands at the checkout.
        git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        util::run(git.args(identity).args(step.split(' ')).current_dir(copy.path()))?;
    }
    Ok(copy)
}
