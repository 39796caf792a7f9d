//! Finding the plug-in, and the variables that make a program load it however its ggml was built.

use std::env;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// ggml loads the library that this names, if the program asks it to load its backends.
const BACKEND_PATH: &str = "GGML_BACKEND_PATH";

#[derive(clap::Args)]
pub struct Program {
    /// The plug-in [default: the one beside this command]
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
    /// A program that uses ggml, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

impl Program {
    pub fn name(&self) -> String {
        self.words[0].display().to_string()
    }

    pub fn cannot_start(&self) -> String {
        format!("cannot start `{}`", self.name())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    /// A plug-in that the program loads by itself stays out.
    pub fn without_plugin(&self) -> Command {
        let mut command = self.command();
        command.env("KERNELS_PLUGIN_ACTIVE", "0");
        command
    }

    pub fn with_plugin(&self) -> Result<Command> {
        let (plugin, mut command) = (self.plugin()?, self.command());
        if other_backend().is_none() {
            command.env(BACKEND_PATH, &plugin);
        }
        if cfg!(unix) {
            preload(&mut command, &plugin)?;
        }
        Ok(command)
    }

    fn plugin(&self) -> Result<PathBuf> {
        let Some(file) = &self.plugin else {
            let file = env::current_exe().context("cannot find this command's folder")?.with_file_name(file_name());
            let advice =
                "build it with `cargo build --release -p kernel-ggml`, and copy it there or name it with --plugin";
            ensure!(file.is_file(), "there is no plug-in at {}; {advice}", file.display());
            return Ok(file);
        };
        ensure!(file.is_file(), "there is no plug-in at {}", file.display());
        Ok(std::path::absolute(file)?)
    }
}

fn file_name() -> String {
    format!("{DLL_PREFIX}kernel_ggml{DLL_SUFFIX}")
}

/// The user's own backend, which the variable must go on naming.
fn other_backend() -> Option<PathBuf> {
    let named = PathBuf::from(env::var_os(BACKEND_PATH)?);
    named.file_name().is_some_and(|name| name != file_name().as_str()).then_some(named)
}

/// Why a program may not have loaded the plug-in.
pub fn likely_cause() -> String {
    match other_backend() {
        Some(other) => format!("{BACKEND_PATH} is taken by {}, so copy the plug-in beside ggml's CPU libraries", other.display()),
        None => "it may have no ggml, hold it statically, or load it in a way of its own: see the guide \"Speed up llama.cpp\"".to_owned(),
    }
}

/// The loader splits its list at colons, and on Linux at spaces too. There is no way to escape either.
fn preload(command: &mut Command, plugin: &Path) -> Result<()> {
    let mut add = |variable: &str, entry: &Path| {
        let mut list = env::var_os(variable).unwrap_or_default();
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(entry);
        command.env(variable, list);
    };
    let has = |path: &Path, signs: &[char]| path.to_string_lossy().contains(signs);
    let (folder, name) = (plugin.parent().unwrap_or(plugin), Path::new(plugin.file_name().unwrap_or_default()));
    let refusal = || format!("the system cannot preload {}; move it to a path of letters and digits", plugin.display());
    ensure!(!has(plugin, &[':']), refusal());
    if cfg!(target_vendor = "apple") {
        add("DYLD_INSERT_LIBRARIES", plugin);
    } else if has(plugin, &[' ']) {
        ensure!(!has(name, &[' ']) && !has(folder, &[';']), refusal());
        add("LD_LIBRARY_PATH", folder);
        add("LD_PRELOAD", name);
    } else {
        add("LD_PRELOAD", plugin);
    }
    Ok(())
}
