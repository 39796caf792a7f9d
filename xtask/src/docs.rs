//! `cargo xtask docs`: writes the generated part of the manual from descriptors, snapshots and compiled code.

mod adoc;
mod catalogue;
mod chart;
mod figures;
mod files;
mod headline;
mod links;
mod listings;
mod matrix;
mod models;
mod navigation;
mod performance;
mod quantizers;
mod reference;
mod site;
mod speeds;
mod table;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Result, ensure};
use kernel_dispatch::{ProviderDescriptor, Registration};

use self::catalogue::Catalogue;
use self::files::Generated;
use self::speeds::Speeds;
use crate::util;

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if a generated file is stale, edited or orphaned
    #[arg(long)]
    check: bool,
    /// Also build the site in docs/build/site with Antora, and check its links
    #[arg(long)]
    site: bool,
    /// The base of the site's source links, which is the web address of a branch's files [default: this checkout]
    #[arg(long, value_name = "URL", requires = "site")]
    source_url: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let root = util::root();
    let generated = generate(root, &Catalogue::new(providers())?, &Speeds::load(root)?)?;
    if args.check {
        report("the generated files are out of date; run `cargo xtask docs`", &generated.differences(root)?)?;
    } else {
        println!("{} generated files changed", generated.write(root)?);
    }
    report("the manual names files that do not exist", &links::missing_sources(root)?)?;
    if args.site {
        let site = site::build(root, args.source_url.as_deref())?;
        report("the site has broken links", &links::broken_in_site(&site)?)?;
        println!("{}", site.join("index.html").display());
    }
    Ok(())
}

/// Every provider that is linked into this program, as those of `kernel-dispatch` are. Native takes no part in discovery.
fn providers() -> Vec<ProviderDescriptor> {
    let discovered = Registration::providers().into_iter().map(|provider| *provider.descriptor());
    discovered.chain([kernel_native::DESCRIPTOR]).collect()
}

fn generate(root: &Path, catalogue: &Catalogue, speeds: &Speeds) -> Result<Generated> {
    let mut out = Generated::default();
    reference::generate(&mut out, catalogue, speeds)?;
    matrix::generate(&mut out, catalogue, speeds)?;
    performance::generate(&mut out, speeds)?;
    headline::generate(&mut out, root, speeds)?;
    out.add("attachments/catalogue.json", catalogue.json())?;
    navigation::generate(&mut out, root)?;
    listings::generate(&mut out, root)?;
    Ok(out)
}

fn report(what: &str, problems: &[String]) -> Result<()> {
    ensure!(problems.is_empty(), "{what}:\n  {}", problems.join("\n  "));
    Ok(())
}
