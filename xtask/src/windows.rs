//! `cargo xtask windows`: the workspace's tests, built for Windows and run under Wine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::cross::tool;
use crate::util::{self, root};

pub const WINDOWS: &str = "x86_64-pc-windows-gnu";

#[derive(clap::Args)]
pub struct Args {
    /// For `cargo test`, such as `--workspace` or `-p kernel-cli`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let wine = [("WINEPREFIX", util::cache_dir()?.join("wine")), ("WINEDEBUG", "-all".into())];
    let random_bytes = wine[0].1.join("drive_c/windows/system32/bcryptprimitives.dll");
    if !random_bytes.exists() {
        fs::create_dir_all(&wine[0].1)?;
        util::run(Command::new("wine").arg("wineboot").envs(wine.clone()))?;
    }
    if !random_bytes.exists() {
        stand_in_for(&random_bytes)?;
    }
    let mut cargo = cargo(&["test", "--locked"])?;
    util::run(cargo.args(args.arguments).envs(wine).env("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER", "wine"))
}

/// Rust's library gets its random bytes from a file that Wine 8 lacks. An older function takes the same arguments.
fn stand_in_for(library: &Path) -> Result<()> {
    let exports = tempfile::Builder::new().suffix(".def").tempfile()?;
    fs::write(&exports, "EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")?;
    util::run(Command::new("x86_64-w64-mingw32-gcc").arg("-shared").arg(exports.path()).arg("-o").arg(library))
}

/// Apart from the others, since it may have a compiler of its own.
pub fn target_dir() -> PathBuf {
    root().join("target/windows")
}

/// Cargo for Windows, from the toolchain in `$KERNELS_WINDOWS_BIN` or on the `PATH`. A toolchain that has only the
/// source of the standard library builds that too.
pub fn cargo(words: &[&str]) -> Result<Command> {
    let toolchain = env::var_os("KERNELS_WINDOWS_BIN").map(PathBuf::from);
    let sysroot = util::output(tool(toolchain.as_deref(), "rustc")?.args(["--print", "sysroot"]))?;
    let has = |folder: &str| Path::new(sysroot.trim()).join("lib/rustlib").join(folder).is_dir();
    let mut cargo = tool(toolchain.as_deref(), "cargo")?;
    cargo.args(words).args(["--target", WINDOWS, "--target-dir"]).arg(target_dir());
    if !has(WINDOWS) {
        ensure!(
            has("src"),
            "the toolchain lacks {WINDOWS}: run `rustup target add {WINDOWS}`, or set KERNELS_WINDOWS_BIN to the folder \
             that .ci/install-windows prints"
        );
        cargo.env("CARGO_UNSTABLE_BUILD_STD", "std").env("RUSTC_BOOTSTRAP", "1");
    }
    Ok(cargo)
}
