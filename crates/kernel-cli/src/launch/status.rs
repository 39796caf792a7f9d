//! The file in which the plug-in says what became of it. It also prints its lines, all but `computing`, itself.

use std::process::Command;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

/// How each of the plug-in's lines starts.
pub const PREFIX: &str = "kernel-ggml: ";

#[derive(Debug, PartialEq)]
pub enum Status {
    NotLoaded,
    /// With the plug-in's own words, from `not active`.
    Refused(String),
    Active {
        has_computed: bool,
    },
}

/// It is removed when this is dropped.
pub struct StatusFile(TempPath);

impl StatusFile {
    /// A new file, which the command's plug-in will write to.
    pub fn for_command(command: &mut Command) -> Result<Self> {
        let path = NamedTempFile::with_prefix("kernels-").context("cannot make a temporary file")?.into_temp_path();
        command.env("KERNELS_PLUGIN_STATUS", &path);
        Ok(Self(path))
    }

    #[cfg(unix)]
    pub fn adopt(path: std::path::PathBuf) -> Result<Self> {
        Ok(Self(TempPath::try_from_path(path)?))
    }

    #[cfg(unix)]
    pub fn path(&self) -> &std::path::Path {
        &self.0
    }

    /// A program may start several processes. It is enough that one has the plug-in.
    pub fn read(&self) -> Status {
        let text = std::fs::read_to_string(&self.0).unwrap_or_default();
        let find = |start: &str| {
            text.lines().filter_map(|line| line.strip_prefix(PREFIX)).find(|line| line.starts_with(start))
        };
        match (find("active"), find("not active")) {
            (Some(_), _) => Status::Active { has_computed: find("computing").is_some() },
            (None, Some(refusal)) => Status::Refused(refusal.to_owned()),
            (None, None) => Status::NotLoaded,
        }
    }
}
