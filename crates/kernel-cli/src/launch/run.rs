//! `kernels run`. The plug-in says that it is active or why not. Only the launcher can say that it was never loaded.
//!
//! On Unix the program takes this process's place, and so gets its signals and gives its exit status. A second
//! process watches meanwhile. On Windows this process waits for the program.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::plugin::{Program, likely_cause};
use super::status::{PREFIX, Status, StatusFile};
use crate::text;

/// Programs load their backends first of all. A server must not have to end before the user hears that it has not.
const PATIENCE: Duration = Duration::from_secs(10);

/// Waits until the plug-in has spoken, and speaks for it if the program ends or takes too long.
fn watch(status: &StatusFile, name: &str, mut has_ended: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let has_ended = has_ended();
        if status.read() != Status::NotLoaded {
            return;
        }
        let when = match has_ended {
            true => format!("because `{name}` never loaded it"),
            false if start.elapsed() > PATIENCE => format!("because `{name}` has not loaded it so far"),
            false => {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            }
        };
        return text::note(format_args!("{PREFIX}not active, {when}; {}", likely_cause()));
    }
}

#[cfg(unix)]
#[derive(clap::Args)]
pub struct Watch {
    process: u32,
    status: std::path::PathBuf,
    name: String,
}

#[cfg(unix)]
pub fn watch_parent(args: Watch) -> Result<()> {
    watch(&StatusFile::adopt(args.status)?, &args.name, || std::os::unix::process::parent_id() != args.process);
    Ok(())
}

#[cfg(unix)]
pub fn run(program: &Program) -> Result<()> {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    let mut command = program.with_plugin()?;
    let status = StatusFile::for_command(&mut command)?;
    let mut watcher = Command::new(std::env::current_exe()?);
    watcher.args(["watch-plugin", "--", &std::process::id().to_string()]).arg(status.path()).arg(program.name());
    // In a group of its own, it outlives a Ctrl-C.
    let watcher = watcher.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).spawn();
    let mut watcher = watcher.context("cannot start a second process")?;
    let error = command.exec();
    watcher.kill().and_then(|()| watcher.wait())?;
    Err(error).context(program.cannot_start())
}

#[cfg(not(unix))]
pub fn run(program: &Program) -> Result<()> {
    let mut command = program.with_plugin()?;
    let status = StatusFile::for_command(&mut command)?;
    // The console sends Ctrl-C to the program too, which decides what it means.
    ctrlc::set_handler(|| {})?;
    let mut child = command.spawn().with_context(|| program.cannot_start())?;
    watch(&status, &program.name(), || !matches!(child.try_wait(), Ok(None)));
    drop(status);
    // An `ExitCode` has only 8 of the status's 32 bits.
    std::process::exit(child.wait()?.code().unwrap_or(1))
}
