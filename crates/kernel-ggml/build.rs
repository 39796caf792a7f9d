//! Compiles the C++ shim against the headers in `$GGML_SOURCE`. Without that variable it needs no compiler, and the
//! library can only say what it lacks.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rustc-check-cfg=cfg(shim)");
    println!("cargo::rerun-if-env-changed=GGML_SOURCE");
    if let Some(source) = env::var_os("GGML_SOURCE").filter(|source| !source.is_empty())
        && let Err(message) = compile_shim(&PathBuf::from(source))
    {
        println!("cargo::error={message}");
    }
}

fn compile_shim(source: &Path) -> Result<(), String> {
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return Err("the plug-in works only on Linux; unset GGML_SOURCE to build the other crates".to_owned());
    }
    let ggml = source.join("ggml");
    let read = |name: &str| {
        let path = ggml.join(name);
        let advice = "GGML_SOURCE must be the absolute path of the folder that holds llama.cpp's `ggml/`";
        fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}; {advice}", path.display()))
    };
    let version = version(&read("CMakeLists.txt")?).ok_or("ggml/CMakeLists.txt states no version; ggml is too old")?;

    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").flag("-fvisibility=hidden").files(["shim/extension.cpp", "shim/host.cpp"]);
    for folder in ["include", "src", "src/ggml-cpu"] {
        build.flag("-isystem").flag(ggml.join(folder));
    }
    build.define("BUILT_FOR_VERSION", format!("\"{version}\"").as_str());
    if read("include/ggml.h")?.contains("ggml_prec_set_src") {
        build.define("HAS_SOURCE_PRECISION", None);
    }
    build.try_compile("shim").map_err(|error| format!("the C++ shim does not build for ggml {version}: {error}"))?;

    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-changed={}", ggml.display());
    println!("cargo::rustc-cfg=shim");
    // ggml keeps pointers into the library, and may close it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    Ok(())
}

/// What `ggml_version` returns, from lines such as `set(GGML_VERSION_MAJOR 1)`.
fn version(cmake: &str) -> Option<String> {
    let part = |name| Some(cmake.split_once(&format!("set(GGML_VERSION_{name} "))?.1.split_once(')')?.0.trim());
    Some(format!("{}.{}.{}", part("MAJOR")?, part("MINOR")?, part("PATCH")?))
}
