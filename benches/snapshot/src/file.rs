//! Reading and writing snapshots.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;
use serde::{Deserialize, Serialize};

use crate::snapshot::{Cpu, FORMAT_VERSION, Snapshot};

impl Cpu {
    /// The name of this model's snapshot, such as `amd-epyc-family-25-model-1.json`.
    pub fn file_name(&self) -> String {
        let words = self.model.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("-").to_lowercase() + ".json"
    }
}

impl Snapshot {
    /// Parses any version of the format up to [`FORMAT_VERSION`].
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u32,
        }
        let version = serde_json::from_str::<Header>(text)?.format_version;
        ensure!(
            (1..=FORMAT_VERSION).contains(&version),
            "it has format version {version}, but this checkout reads up to {FORMAT_VERSION}; update the checkout"
        );
        let snapshot: Self = serde_json::from_str(text)?;
        for row in &snapshot.rows {
            ensure!(row.timings.iter().all(|timing| timing.seconds > 0.0), "{} has a time of 0 or less", row.case);
        }
        for row in &snapshot.models {
            let sound = [row.ours, row.stock].iter().all(|run| run.rates.are_speeds() && run.peak_bytes > 0);
            ensure!(sound && row.limit.are_speeds(), "{} has a speed or a size of 0 or less", row.case);
        }
        for row in &snapshot.quantizers {
            ensure!(row.stock.divergence > 0.0, "{} has a baseline's divergence of 0 or less", row.case);
        }
        Ok(snapshot)
    }

    /// The file's text. Each row has one line, so that a diff shows which rows a run replaced.
    pub fn to_json(&self) -> Result<String> {
        let head = Self { models: Vec::new(), quantizers: Vec::new(), rows: Vec::new(), ..self.clone() };
        let head = serde_json::to_string_pretty(&head)?;
        let head = head.strip_suffix("  \"rows\": []\n}").context("the rows must be the last field")?;
        let models = if self.models.is_empty() { String::new() } else { list("models", &self.models)? + ",\n" };
        let quantizers =
            if self.quantizers.is_empty() { String::new() } else { list("quantizers", &self.quantizers)? + ",\n" };
        Ok(format!("{head}{models}{quantizers}{}\n}}\n", list("rows", &self.rows)?))
    }

    /// Reads one file.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::from_json(&fs::read_to_string(path)?);
        read().with_context(|| format!("cannot read the snapshot {}", path.display()))
    }

    /// Reads every snapshot in a folder, in order of name. A folder that does not exist holds none.
    pub fn read_all(folder: &Path) -> Result<Vec<Self>> {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot list {}", folder.display()))?,
        };
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        paths.sort();
        paths.iter().map(|path| Self::read(path)).collect()
    }

    /// Replaces one file.
    pub fn write(&self, path: &Path) -> Result<()> {
        write_atomically(path, self.to_json()?)
    }
}

fn list(name: &str, rows: &[impl Serialize]) -> Result<String> {
    let rows = rows.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let lines = if rows.is_empty() { String::new() } else { format!("\n    {}\n  ", rows.join(",\n    ")) };
    Ok(format!("  \"{name}\": [{lines}]"))
}

/// Replaces a file in one step, making its folder if need be. An interruption leaves the old file whole.
pub fn write_atomically(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
        let mut file = AtomicWriteFile::open(path)?;
        file.write_all(contents.as_ref())?;
        file.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
