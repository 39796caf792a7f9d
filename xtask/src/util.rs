//! What the tasks share: places, commands and files.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
pub use kernel_snapshot::write_atomically;

/// The workspace's root folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

/// Where the release's checks keep their builds, whose settings would otherwise displace those in the usual folder.
pub fn scratch(name: &str) -> PathBuf {
    root().join("target/release-checks").join(name)
}

/// The folder for builds and tools that outlive a checkout: `$KERNELS_CACHE`, or `kernels` in the user's cache.
pub fn cache_dir() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = variable("KERNELS_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("kernels")))
        .or_else(|| Some(env::home_dir()?.join(".cache").join("kernels")))
        .context("there is no home folder to keep builds in; set KERNELS_CACHE")?;
    Ok(std::path::absolute(folder)?)
}

/// The cargo that started this task, set to run in the workspace's root.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    command
}

/// Runs a command on this terminal, and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "`{}` failed ({status})", display(command));
    Ok(())
}

/// Runs a command and returns what it printed. Its errors go to this terminal.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| cannot_start(command))?;
    ensure!(output.status.success(), "`{}` failed ({})", display(command), output.status);
    String::from_utf8(output.stdout).with_context(|| format!("`{}` did not print UTF-8", display(command)))
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`; is it installed?", command.get_program().display())
}

fn display(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
