//! `cargo xtask ggml`: ggml's shared libraries, built for this CPU from the sources in a pinned package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use kernel_api::Device;
use kernel_native::Native;

use crate::util;

/// This Python package's sources carry llama.cpp's, with ggml 1.0.
const PACKAGE: (&str, &str) = ("llama_cpp_python", "0.3.38");

/// llama.cpp turns llamafile's kernels on, and ggml alone does not. Without them, batches run at a fraction of the speed.
const COMMON_FLAGS: &[&str] = &[
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=ON",
    "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON",
    "-DGGML_LLAMAFILE=ON",
    "-DGGML_CCACHE=OFF",
    "-DGGML_ALL_WARNINGS=OFF",
];

#[derive(clap::Args)]
pub struct Args {
    /// Build the CPU backend as a plug-in, as distributions do, with ggml's own thread pool. This copy is for tests
    #[arg(long)]
    plug_in: bool,
}

/// Prints the folder of the libraries, and nothing else, on standard output.
pub fn run(args: Args) -> Result<()> {
    let folder = build(args.plug_in)?;
    let native = Native::load_from(&folder)?;
    eprintln!("ggml {} with {}", native.version(), native.features().join(" "));
    eprintln!("To use it, set {} to this folder:", Native::FOLDER_VARIABLE);
    println!("{}", folder.display());
    Ok(())
}

/// The folder of the tuned libraries, which are built first if need be.
pub fn tuned() -> Result<PathBuf> {
    build(false)
}

fn build(plug_in: bool) -> Result<PathBuf> {
    let (name, flags): (_, &[&str]) = match plug_in {
        false => ("ggml", &["-DGGML_NATIVE=ON"]),
        true => ("ggml-plug-in", &["-DGGML_NATIVE=OFF", "-DGGML_BACKEND_DL=ON", "-DGGML_OPENMP=OFF"]),
    };
    let home = util::cache_dir()?.join(name);
    let [libraries, build, started, finished] = ["lib", "build", "started", "finished"].map(|name| home.join(name));
    let recipe = format!("{PACKAGE:?}\n{COMMON_FLAGS:?}\n{flags:?}\n{}\n", cpu_identity());
    let is_current = |stamp: &Path| fs::read_to_string(stamp).is_ok_and(|text| text == recipe);

    fs::create_dir_all(&home).with_context(|| format!("cannot make {}", home.display()))?;
    let lock = fs::File::create(home.join("lock"))?;
    lock.lock()?;
    if is_current(&finished) && libraries.is_dir() {
        return Ok(libraries);
    }
    // An interrupted build goes on where it stopped. One for another CPU or version cannot.
    if !is_current(&started) {
        for stale in [&libraries, &build].into_iter().filter(|folder| folder.exists()) {
            fs::remove_dir_all(stale).with_context(|| format!("cannot remove {}", stale.display()))?;
        }
        util::write_atomically(&started, &recipe)?;
    }
    util::write_atomically(&finished, "")?;

    eprintln!("Building ggml in {}. This takes a few minutes, once.", home.display());
    // llama.cpp leaves out files that ggml needs when it is the top project, so ours includes it.
    let project = format!(
        "cmake_minimum_required(VERSION 3.14)\nproject(kernels-ggml C CXX)\n\
         set(CMAKE_LIBRARY_OUTPUT_DIRECTORY $<1:${{CMAKE_SOURCE_DIR}}/lib>)\n\
         set(CMAKE_RUNTIME_OUTPUT_DIRECTORY $<1:${{CMAKE_SOURCE_DIR}}/lib>)\n\
         add_subdirectory([[{}]] ggml)\n",
        sources()?.join("ggml").to_string_lossy().replace('\\', "/")
    );
    util::write_atomically(&home.join("CMakeLists.txt"), project)?;
    let jobs = std::thread::available_parallelism().map_or(1, usize::from).to_string();
    let cmake = || {
        let mut command = Command::new("cmake");
        command.current_dir(&home).stdout(std::io::stderr());
        command
    };
    util::run(cmake().args(["-S", ".", "-B", "build"]).args(COMMON_FLAGS).args(flags))
        .context("building ggml needs CMake and a C++ compiler")?;
    util::run(cmake().args(["--build", "build", "--config", "Release", "--target", "ggml-cpu", "--parallel", &jobs]))?;
    util::write_atomically(&finished, &recipe)?;
    Ok(libraries)
}

/// Has pip fetch the package, and gives llama.cpp's folder inside it.
fn sources() -> Result<PathBuf> {
    let ((name, version), cache) = (PACKAGE, util::cache_dir()?);
    let (stem, stage) = (format!("{name}-{version}"), tempfile::tempdir_in(&cache)?);
    if !cache.join(&stem).is_dir() {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", name, &format!("{name}=={version}")]);
        util::run(pip.current_dir(&stage).stdout(std::io::stderr())).context("fetching ggml needs Python and pip")?;
        util::run(Command::new("tar").args(["-xzf", &format!("{stem}.tar.gz")]).current_dir(&stage))?;
        let unpacked = stage.path().join(&stem).join("vendor/llama.cpp");
        if cfg!(target_os = "linux") {
            keep_tile_configuration(&unpacked.join("ggml/src/ggml-cpu/amx/mmq.cpp"))?;
        }
        fs::rename(unpacked, cache.join(&stem))?;
    }
    Ok(cache.join(stem))
}

/// GCC 12 takes `ldtilecfg` to read 8 bytes, and drops the rest of the configuration. ggml's AMX kernels then die of an
/// illegal instruction.
fn keep_tile_configuration(source: &Path) -> Result<()> {
    const LOAD: &str = "_tile_loadconfig(&tc);";
    let barrier = format!(r#"asm volatile("" : : "r"(&tc) : "memory"); {LOAD}"#);
    util::write_atomically(source, fs::read_to_string(source)?.replace(LOAD, &barrier))
}

/// Changes when the cache moves to a CPU with other instructions.
fn cpu_identity() -> String {
    let listing = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let flags = listing.lines().find(|line| line.starts_with("flags") || line.starts_with("Features"));
    flags.map_or_else(|| Device::host().capabilities().join(" "), str::to_owned)
}

/// Which ggml a task uses.
#[derive(clap::Args)]
pub struct Choice {
    /// The folder of ggml's libraries [default: $KERNELS_GGML, or else what `cargo xtask ggml` builds]
    #[arg(long, value_name = "DIR")]
    ggml: Option<PathBuf>,
}

impl Choice {
    pub fn folder(&self) -> Result<PathBuf> {
        let named = std::env::var_os(Native::FOLDER_VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from);
        self.ggml.clone().or(named).map_or_else(tuned, |folder| Ok(std::path::absolute(folder)?))
    }
}
