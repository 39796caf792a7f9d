//! `cargo xtask dist`: for each system a wheel, and an archive of the `kernels` command and the llama.cpp plug-in.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::cross::{AARCH64, aarch64_cargo, target_dir};
use crate::python::Environment;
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
    /// The systems to build for [default: all, and the source package]
    systems: Vec<System>,
}

/// Prints the path of each file, and nothing else, on standard output.
pub fn run(args: Args) -> Result<()> {
    let (python, folder) = (Environment::kept("test", &["test"])?, root().join("target/dist"));
    fs::create_dir_all(&folder)?;
    let is_chosen = |system: &&System| args.systems.is_empty() || args.systems.contains(system);
    for &system in System::value_variants().iter().filter(is_chosen) {
        let (mut cargo, builds, target) = cargo_for(system)?;
        // A flag such as `target-cpu=native` would tie the result to this machine.
        util::run(
            cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS").env("CARGO_TARGET_DIR", &builds),
        )?;
        println!("{}", pack(system, &builds.join(target.unwrap_or_default()).join("release"), &folder)?.display());

        let mut maturin = target.map_or_else(String::new, |target| format!("--target {target}"));
        if system != System::WindowsX64 {
            // maturin looks only at the module, and the command may need a newer glibc than that does.
            let glibc = util::output(Command::new("getconf").arg("GNU_LIBC_VERSION"))?;
            maturin +=
                &format!(" --compatibility manylinux_{}", glibc.trim().trim_start_matches("glibc ").replace('.', "_"));
        }
        println!("{}", python.build("--wheel", &maturin, &cargo, &folder)?.display());
    }
    if args.systems.is_empty() {
        println!("{}", python.build("--sdist", "", &util::cargo(), &folder)?.display());
    }
    Ok(())
}

/// The command that builds for a system, the folder that it builds into, and its target unless that is the host.
fn cargo_for(system: System) -> Result<(Command, PathBuf, Option<&'static str>)> {
    Ok(match system {
        System::LinuxX64 => {
            anyhow::ensure!(
                cfg!(all(target_os = "linux", target_arch = "x86_64")),
                "linux-x64 is built on that system"
            );
            let mut cargo = util::cargo();
            cargo.args(BUILD);
            (cargo, root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into())), None)
        }
        System::LinuxArm64 => {
            let toolchain = env::var_os("KERNELS_CROSS_BIN").map(PathBuf::from);
            (aarch64_cargo(toolchain.as_deref(), &BUILD)?, target_dir(), Some(AARCH64))
        }
        System::WindowsX64 => (windows::cargo(&BUILD)?, windows::target_dir(), Some(WINDOWS)),
    })
}

fn pack(system: System, built: &Path, folder: &Path) -> Result<PathBuf> {
    let (programs, extension, archiver) = match system {
        System::WindowsX64 => (["kernels.exe", "kernel_ggml.dll"], "zip", ["zip", "-qr"]),
        _ => (["kernels", "libkernel_ggml.so"], "tar.gz", ["tar", "-czf"]),
    };
    let system = system.to_possible_value().context("each system has a name")?;
    let name = format!("kernels-{}-{}", env!("CARGO_PKG_VERSION"), system.get_name());
    let stage = tempfile::tempdir_in(folder)?;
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
