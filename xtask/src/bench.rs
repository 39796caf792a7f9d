//! `cargo xtask bench`: builds the program in `benches/` with its peers, and runs it.

use std::ffi::OsString;

use anyhow::Result;
use kernel_native::Native;

use crate::{ggml, util};

/// Every option goes to the program, so that xtask needs neither its kernels nor its peers.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let mut command = util::cargo();
    command.current_dir(std::env::current_dir()?);
    command.args(["run", "--release", "--package", "kernel-bench"]);
    // Whole models run in other programs, and need no peer.
    if args.options.first().is_some_and(|first| first == "model" || first == "quantizers") {
        return util::run(command.arg("--").args(&args.options));
    }
    command.args(["--features", "faer", "--"]).args(&args.options);

    let given = |name: &str| args.options.iter().any(|option| option.to_string_lossy().split('=').next() == Some(name));
    let named = std::env::var_os(Native::FOLDER_VARIABLE).is_some_and(|folder| !folder.is_empty());
    if !named && !["--ggml", "--no-ggml", "--list", "--help", "-h"].into_iter().any(given) {
        let folder = ggml::tuned().map_err(|error| error.context("there is no ggml; pass --ggml DIR or --no-ggml"))?;
        command.env(Native::FOLDER_VARIABLE, folder);
    }
    util::run(&mut command)
}
