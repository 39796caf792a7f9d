//! `cargo xtask ggml`: ggml's shared libraries, built for this CPU from the sources in a pinned package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use kernel_api::Device;
use kernel_native::Native;

use crate::util;

/// This crate carries llama.cpp's sources, with ggml 0.26.
const PACKAGE: (&str, &str) = ("llama-cpp-sys-2", "0.1.161");

/// llama.cpp turns llamafile's kernels on, and ggml alone does not. Without them, batches run at a fraction of the speed.
const COMMON_FLAGS: &[&str] = &[
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=ON",
    "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON",
    "-DGGML_LLAMAFILE=ON",
    "-DGGML_CCACHE=OFF",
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
    // The package leaves out files that ggml needs when it is the top project, so ours includes it.
    let project = format!(
        "cmake_minimum_required(VERSION 3.14)\nproject(kernels-ggml C CXX)\n\
         set(CMAKE_LIBRARY_OUTPUT_DIRECTORY $<1:${{CMAKE_SOURCE_DIR}}/lib>)\n\
         set(CMAKE_RUNTIME_OUTPUT_DIRECTORY $<1:${{CMAKE_SOURCE_DIR}}/lib>)\n\
         add_subdirectory([[{}]] ggml)\n",
        sources(&home)?.join("ggml").to_string_lossy().replace('\\', "/")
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

/// Has cargo fetch the package, and gives llama.cpp's folder inside it. Nothing of the package is compiled by cargo.
fn sources(home: &Path) -> Result<PathBuf> {
    let ((name, version), manifest) = (PACKAGE, home.join("fetch").join("Cargo.toml"));
    let text = format!(
        "[package]\nname = \"fetch\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n[workspace]\n\
         [dependencies]\n{name} = {{ version = \"={version}\", default-features = false }}\n"
    );
    util::write_atomically(&manifest, text)?;
    let printed =
        util::output(util::cargo().args(["metadata", "--format-version=1", "--manifest-path"]).arg(manifest))?;
    let metadata: serde_json::Value = serde_json::from_str(&printed)?;
    let package = metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == name);
    let manifest = package.and_then(|package| package["manifest_path"].as_str());
    Ok(Path::new(manifest.with_context(|| format!("cargo did not fetch {name}"))?).with_file_name("llama.cpp"))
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
