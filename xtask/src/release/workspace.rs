//! The crates that are published, and a cargo to build them with.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::cross::tool;
use crate::util;

/// A crate as `cargo metadata` describes it.
#[derive(Deserialize)]
pub struct Crate {
    pub name: String,
    pub version: String,
    pub rust_version: Option<String>,
    pub description: Option<String>,
    pub license: Option<String>,
    pub features: BTreeMap<String, Vec<String>>,
    /// The registries that it may go to. `None` is any.
    publish: Option<Vec<String>>,
}

pub fn published_crates(workspace: &Path) -> Result<Vec<Crate>> {
    #[derive(Deserialize)]
    struct Workspace {
        packages: Vec<Crate>,
    }
    let json =
        util::output(util::cargo().current_dir(workspace).args(["metadata", "--no-deps", "--format-version=1"]))?;
    let mut crates = serde_json::from_str::<Workspace>(&json)?.packages;
    crates.retain(|each| each.publish.as_ref().is_none_or(|registries| !registries.is_empty()));
    ensure!(!crates.is_empty(), "the workspace has no crate to publish");
    Ok(crates)
}

/// A cargo that builds into `folder`, as cheaply as it can.
pub fn cargo_into(folder: &Path, toolchain: Option<&Path>) -> Result<Command> {
    let mut cargo = tool(toolchain, "cargo")?;
    cargo.env("CARGO_TARGET_DIR", folder).env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    Ok(cargo)
}
