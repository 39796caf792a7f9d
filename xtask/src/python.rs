//! `cargo xtask python`: builds the Python package, and tests and times it in virtual environments.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::util::{self, root};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// ruff, mypy and the tests that need no torch. $KERNELS_LLAMA names the folder of a llama.cpp's libraries
    Check,
    /// mypy and the tests with torch and transformers, which download SmolLM2
    Torch,
    /// Decoding beside the gguf package, and products beside Rust's
    Bench,
    /// SmolLM2 in transformers, with these layers and without
    BenchTorch,
    /// A wheel, a source package and a git URL of the last commit each install elsewhere, and run --model in --llama
    Install,
}

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run
    #[arg(required = true)]
    parts: Vec<Part>,
    /// A Llama model, for install
    #[arg(long, value_name = "GGUF", required_if_eq("parts", "install"))]
    model: Option<PathBuf>,
    /// The program llama-bench, for install
    #[arg(long, value_name = "FILE", required_if_eq("parts", "install"))]
    llama: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    for part in args.parts {
        match part {
            Part::Check => {
                let python = with_package("test", &["test"])?;
                let checks =
                    ["ruff check", "ruff format --check", "mypy", "mypy.stubtest gguf_kernels._native", "pytest"];
                checks.into_iter().try_for_each(|words| util::run(python.module(words).current_dir(root())))?;
            }
            Part::Torch => {
                let python = with_package("torch", &["test", "transformers"])?;
                ["mypy", "pytest python/tests/torch"]
                    .into_iter()
                    .try_for_each(|words| util::run(python.module(words).current_dir(root())))?;
            }
            Part::Bench => {
                util::run(with_package("test", &["test"])?.command().arg(root().join("python/benches/calls.py")))?
            }
            Part::BenchTorch => {
                let python = with_package("torch", &["test", "transformers"])?;
                util::run(python.command().arg(root().join("python/benches/smollm2.py")))?;
            }
            Part::Install => {
                let (model, llama) = args.model.as_ref().zip(args.llama.as_ref()).context("clap requires both")?;
                check_installs(&std::path::absolute(model)?, &std::path::absolute(llama)?)?;
            }
        }
    }
    Ok(())
}

/// A virtual environment.
pub struct Environment(PathBuf);

impl Environment {
    fn new(folder: PathBuf) -> Result<Self> {
        let environment = Self(folder);
        if !environment.program("pip").exists() {
            util::run(Command::new("python3").args(["-m", "venv"]).arg(&environment.0))?;
        }
        Ok(environment)
    }

    /// One that is kept in the cache, with these groups of `pyproject.toml`.
    pub fn kept(name: &str, groups: &[&str]) -> Result<Self> {
        let environment = Self::new(util::cache_dir()?.join(format!("python-{name}")))?;
        util::run(&mut environment.module("pip install --quiet pip>=25.1"))?;
        let groups = groups.iter().flat_map(|group| ["--group", group]);
        util::run(environment.module("pip install --quiet --no-compile").args(groups).current_dir(root()))?;
        Ok(environment)
    }

    fn program(&self, name: &str) -> PathBuf {
        self.0.join("bin").join(name)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.program("python"));
        command.current_dir(&self.0);
        command
    }

    /// `words` are a module's name and its arguments.
    fn module(&self, words: &str) -> Command {
        let mut command = self.command();
        command.arg("-m").args(words.split(' '));
        command
    }

    /// Builds a `--wheel` or an `--sdist` of this checkout into a folder, with the environment's own maturin. `like` is a
    /// command whose variables the build gets.
    pub fn build(&self, kind: &str, maturin: &str, like: &Command, folder: &Path) -> Result<PathBuf> {
        let (stage, mut build) = (tempfile::tempdir_in(folder)?, self.module("build --no-isolation"));
        let mut path = std::env::var_os("PATH").unwrap_or_default();
        for (name, value) in like.get_envs() {
            match value {
                Some(value) if name == "PATH" => path = value.to_owned(),
                Some(value) => _ = build.env(name, value),
                None => _ = build.env_remove(name),
            }
        }
        let path = std::env::join_paths(std::env::split_paths(&path).chain([self.0.join("bin")]))?;
        build.env("PATH", path).env("MATURIN_PEP517_ARGS", format!("--locked {maturin}")).env_remove("CARGO");
        util::run(build.args([kind, "--outdir"]).arg(stage.path()).arg(root()).stdout(std::io::stderr()))?;
        let built = stage.path().read_dir()?.next().context("the build made no file")??;
        fs::rename(built.path(), folder.join(built.file_name()))?;
        Ok(folder.join(built.file_name()))
    }
}

fn with_package(name: &str, groups: &[&str]) -> Result<Environment> {
    let (python, folder) = (Environment::kept(name, groups)?, tempfile::tempdir()?);
    let wheel = python.build("--wheel", "", &util::cargo(), folder.path())?;
    util::run(python.module("pip install --quiet --no-deps --force-reinstall").arg(wheel))?;
    Ok(python)
}

const MULTIPLY: &str = "
import sys, numpy as np, gguf_kernels as gk
w = gk.open(sys.argv[1])['blk.0.ffn_up.weight']
x = np.sin(np.arange(w.shape[1]))
expected = w.dequantize() @ x
assert np.linalg.norm(gk.matmul(x, w) - expected) < 0.02 * np.linalg.norm(expected)
";

fn check_installs(model: &Path, llama: &Path) -> Result<()> {
    let (tools, folder) = (Environment::kept("test", &["test"])?, tempfile::tempdir()?);
    let [wheel, source] = ["--wheel", "--sdist"].map(|kind| tools.build(kind, "", &util::cargo(), folder.path()));
    let sources =
        [wheel?.into_os_string(), source?.into_os_string(), format!("git+file://{}", root().display()).into()];
    for (index, source) in sources.iter().enumerate() {
        let python = Environment::new(folder.path().join(index.to_string()))?;
        util::run(python.module("pip install --quiet --no-cache-dir").arg(source).env_remove("CARGO_TARGET_DIR"))?;
        util::run(python.command().args(["-c", MULTIPLY]).arg(model))?;
        let mut run = Command::new(python.program("kernels"));
        let ran =
            run.args(["run", "--"]).arg(llama).args(["-p", "8", "-n", "2", "-r", "1", "-m"]).arg(model).output()?;
        let said = String::from_utf8_lossy(&ran.stderr);
        ensure!(
            ran.status.success() && said.contains("kernel-ggml: active"),
            "llama.cpp did not run on the plug-in:\n{said}"
        );
        println!("{} works", source.display());
    }
    Ok(())
}
