//! Finding ggml's files. Nothing is loaded here.

use std::env::consts::{ARCH, DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The files of one installation.
#[derive(Debug)]
pub(crate) struct Files {
    /// `ggml-base`, with links resolved.
    pub(crate) base: PathBuf,
    /// Builds of the CPU backend: one, or one for each level of the instruction set.
    pub(crate) backends: Vec<PathBuf>,
}

/// Where packages keep backends that are plug-ins, from the folder of `ggml-base`.
const BACKEND_FOLDERS: &[&str] = &["", "ggml", "ggml/backends0", "../bin", "../libexec"];

pub(crate) fn in_folder(folder: &Path) -> Result<Files, String> {
    fs::read_dir(folder).map_err(|error| format!("cannot read the folder {}: {error}", folder.display()))?;
    let base = ["", "lib", "lib64", "bin"].into_iter().find_map(|inner| base_in(&folder.join(inner)));
    beside(base.ok_or_else(|| format!("{} holds no {DLL_PREFIX}ggml-base{DLL_SUFFIX}", folder.display()))?)
}

pub(crate) fn in_usual_places() -> Result<Files, String> {
    let places = usual_places();
    beside(places.iter().find_map(|place| base_in(place)).ok_or_else(|| {
        let places: Vec<_> = places.iter().map(|place| place.display().to_string()).collect();
        format!("there is no {DLL_PREFIX}ggml-base{DLL_SUFFIX} in the usual places ({})", places.join(", "))
    })?)
}

fn usual_places() -> Vec<PathBuf> {
    let mut places = Vec::new();
    places.extend(env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned())));
    let lists: &[&str] = if cfg!(windows) { &["PATH"] } else { &["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"] };
    for list in lists.iter().filter_map(env::var_os) {
        places.extend(env::split_paths(&list));
    }
    let conda = if cfg!(windows) { "Library/bin" } else { "lib" };
    places.extend(env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join(conda)));
    if cfg!(unix) {
        let multiarch = format!("/usr/lib/{ARCH}-linux-gnu");
        let system = ["/usr/local/lib", "/usr/local/lib64", "/opt/homebrew/lib", &multiarch, "/usr/lib64", "/usr/lib"];
        places.extend(system.map(PathBuf::from));
    }
    // A relative entry would run whatever library lies in the working directory.
    places.retain(|place| place.is_absolute() && place.is_dir());
    places
}

fn base_in(folder: &Path) -> Option<PathBuf> {
    libraries(folder, "ggml-base").into_iter().next()
}

fn beside(base: PathBuf) -> Result<Files, String> {
    let folder = base.parent().unwrap_or(&base);
    let mut found = BACKEND_FOLDERS.iter().map(|inner| libraries(&folder.join(inner), "ggml-cpu"));
    match found.find(|backends| !backends.is_empty()) {
        Some(backends) => Ok(Files { base, backends }),
        None => Err(format!("{} has no CPU backend ({DLL_PREFIX}ggml-cpu*) beside it", base.display())),
    }
}

/// The distinct libraries in `folder` whose names start with `stem`. A name without a version comes first.
fn libraries(folder: &Path, stem: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| is_library(name, stem));
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    let mut paths = Vec::new();
    for path in names.iter().filter_map(|name| folder.join(name).canonicalize().ok()) {
        if path.is_file() && !paths.contains(&path) {
            paths.push(path);
        }
    }
    paths
}

fn is_library(name: &str, stem: &str) -> bool {
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    // Plug-ins end in `.so` on macOS too, and MinGW adds `lib` on Windows.
    name.strip_prefix("lib").unwrap_or(name).starts_with(stem)
        && (unversioned.ends_with(DLL_SUFFIX) || unversioned.ends_with(".so"))
}
