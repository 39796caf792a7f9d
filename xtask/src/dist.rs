//! `cargo xtask dist`: an archive of the `kernels` command and the llama.cpp plug-in for each system.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::cross::{AARCH64, aarch64_cargo, target_dir};
use crate::util::{self, root};
use crate::windows::{self, WINDOWS};

const BUILD: [&str; 7] = ["build", "--locked", "--release", "-p", "kernel-cli", "-p", "kernel-ggml"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum System {
    LinuxX64,
    LinuxArm64,
    WindowsX64,
}

#[derive(clap::Args)]
pub struct Args {
    /// The systems to build for [default: all]
    systems: Vec<System>,
}

/// Prints the path of each archive, and nothing else, on standard output.
pub fn run(args: Args) -> Result<()> {
    for &system in
        System::value_variants().iter().filter(|system| args.systems.is_empty() || args.systems.contains(system))
    {
        println!("{}", pack(system, &build(system)?)?.display());
    }
    Ok(())
}

/// Gives the folder of the results.
fn build(system: System) -> Result<PathBuf> {
    let (mut cargo, folder) = match system {
        System::LinuxX64 => {
            anyhow::ensure!(
                cfg!(all(target_os = "linux", target_arch = "x86_64")),
                "linux-x64 is built on that system"
            );
            let folder =
                env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), |path| root().join(path));
            let mut cargo = util::cargo();
            cargo.args(BUILD);
            (cargo, folder)
        }
        System::LinuxArm64 => {
            let toolchain = env::var_os("KERNELS_CROSS_BIN").map(PathBuf::from);
            (aarch64_cargo(toolchain.as_deref(), &BUILD)?, target_dir().join(AARCH64))
        }
        System::WindowsX64 => (windows::cargo(&BUILD)?, windows::target_dir().join(WINDOWS)),
    };
    // A flag such as `target-cpu=native` would tie the result to this machine.
    util::run(cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS"))?;
    Ok(folder.join("release"))
}

fn pack(system: System, built: &Path) -> Result<PathBuf> {
    let (programs, extension, archiver) = match system {
        System::WindowsX64 => (["kernels.exe", "kernel_ggml.dll"], "zip", ["zip", "-qr"]),
        _ => (["kernels", "libkernel_ggml.so"], "tar.gz", ["tar", "-czf"]),
    };
    let system = system.to_possible_value().context("each system has a name")?;
    let (name, folder) =
        (format!("kernels-{}-{}", env!("CARGO_PKG_VERSION"), system.get_name()), root().join("target/dist"));
    fs::create_dir_all(&folder)?;
    let stage = tempfile::tempdir_in(&folder)?;
    fs::create_dir(stage.path().join(&name))?;
    let texts = ["LICENSE-APACHE", "LICENSE-MIT", "crates/kernel-ggml/README.md"].map(|file| root().join(file));
    for file in programs.map(|file| built.join(file)).into_iter().chain(texts) {
        let copy = stage.path().join(&name).join(file.file_name().context("each file has a name")?);
        fs::copy(&file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
    }
    let archive = format!("{name}.{extension}");
    util::run(Command::new(archiver[0]).args([archiver[1], &archive, &name]).current_dir(&stage))?;
    fs::rename(stage.path().join(&archive), folder.join(&archive))?;
    Ok(folder.join(archive))
}
