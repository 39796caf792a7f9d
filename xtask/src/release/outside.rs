//! The crates as a new user gets them, in a folder outside the checkout.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kernel_api::Format;
use kernel_gguf::test_support::Writer;
use kernel_harness::npy;
use tempfile::TempDir;

use super::programs::with_main;
use super::workspace::{Crate, cargo_into};
use crate::util::{self, scratch};

/// The shape of the tensor that the example finds, `[n, k]`.
const SHAPE: [usize; 2] = [1536, 576];

/// Runs the README's example on the packages in `unpacked`, which stand in for the registry.
pub fn check_unpacked(crates: &[Crate], unpacked: &Path) -> Result<()> {
    let mut patches = String::from("[patch.crates-io]\n");
    for Crate { name, version, .. } in crates {
        writeln!(patches, "{name} = {{ path = {} }}", quoted(&unpacked.join(format!("{name}-{version}")))?)?;
    }
    Project::new()?.run_example(crates, |each| format!("\"{}\"", each.version), &patches)
}

/// Runs the README's example, then installs and runs the command, both from the checkout's last commit.
pub fn check_git(crates: &[Crate]) -> Result<()> {
    let root = util::root().to_str().context("the checkout's path is not UTF-8")?;
    let url = format!("file:///{}", root.replace('\\', "/").trim_start_matches('/'));
    let (project, source) = (Project::new()?, format!("{{ git = {} }}", quoted(url.as_ref())?));
    project.run_example(crates, |_| source.clone(), "")?;
    util::run(project.cargo()?.args(["install", "--quiet", "--debug", "--root", ".", "--git", &url, "kernel-cli"]))?;
    project.run_command()
}

/// A JSON string is a TOML string too.
fn quoted(path: &Path) -> Result<String> {
    Ok(serde_json::to_string(path)?)
}

/// A new folder with the model that the README's example opens. Its one tensor is all 3s.
struct Project {
    folder: TempDir,
    example: String,
    model: String,
    tensor: String,
}

impl Project {
    fn new() -> Result<Self> {
        let readme = fs::read_to_string(util::root().join("README.md"))?.replace("\r\n", "\n");
        let example = between(&readme, "```rust", "\n```").and_then(|block| block.split_once('\n'));
        let example = example.context("the README has no Rust example")?.1;
        let model = between(example, "open(\"", "\"").context("the README's example opens no file by name")?;
        let tensor = between(example, ".tensor(\"", "\"").context("the README's example names no tensor")?;

        // The f16 scale 0.5, then 32 codes.
        let block = [&[0x00, 0x38][..], &[6; 32]].concat();
        let file = Writer::new().tensor(tensor, Format::Q8_0, &SHAPE, &block.repeat(SHAPE[0] * SHAPE[1] / 32));
        let folder = TempDir::new()?;
        fs::write(folder.path().join(model), file.finish())?;
        Ok(Self { folder, example: example.into(), model: model.into(), tensor: tensor.into() })
    }

    fn cargo(&self) -> Result<Command> {
        let mut cargo = cargo_into(&scratch("build"), None)?;
        cargo.current_dir(&self.folder);
        Ok(cargo)
    }

    /// The project depends on the crates that the example names, each from its `source`.
    fn run_example(&self, crates: &[Crate], source: impl Fn(&Crate) -> String, patches: &str) -> Result<()> {
        let mut manifest =
            String::from("[package]\nname = \"newcomer\"\nedition = \"2024\"\n[workspace]\n[dependencies]\n");
        for each in crates.iter().filter(|each| self.example.contains(&each.name.replace('-', "_"))) {
            writeln!(manifest, "{} = {}", each.name, source(each))?;
        }
        let folder = self.folder.path();
        fs::create_dir(folder.join("src"))?;
        fs::write(folder.join("src/main.rs"), with_main(&self.example))?;
        fs::write(folder.join("Cargo.toml"), manifest + patches)?;
        util::run(self.cargo()?.args(["run", "--quiet"]))
    }

    fn run_command(&self) -> Result<()> {
        let ([n, k], folder) = (SHAPE, self.folder.path());
        // 127 survives the rounding to int8, so the product is exact.
        npy::write(folder.join("x.npy"), &[1, k], &vec![127.0; k])?;
        let mut kernels = Command::new(folder.join("bin/kernels"));
        kernels.args(["matmul", &self.model, &self.tensor, "--input", "x.npy", "--output", "y.npy"]);
        util::run(kernels.current_dir(folder))?;
        let y = npy::read_floats(File::open(folder.join("y.npy"))?)?;
        ensure!(y.values() == vec![3.0 * 127.0 * k as f32; n], "the installed `kernels` gave a wrong product");
        Ok(())
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
