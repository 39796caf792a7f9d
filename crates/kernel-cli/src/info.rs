//! `kernels info`

use std::io::Write;

use anyhow::Result;
use kernel_dispatch::{Dispatcher, Format, KernelInfo};
use serde::Serialize;

use crate::options::Providers;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    providers: Providers,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    architecture: &'static str,
    capabilities: Vec<&'static str>,
    threads: usize,
    max_tier: Option<&'static str>,
    ggml: Option<Ggml>,
    /// Best first.
    tiers: Vec<Tier>,
}

#[derive(Serialize)]
struct Ggml {
    version: String,
    path: String,
    features: Vec<String>,
    missing_features: Vec<&'static str>,
}

/// One provider's kernels for one target.
#[derive(Serialize)]
struct Tier {
    provider: &'static str,
    tier: &'static str,
    priority: i32,
    requires: Vec<&'static str>,
    kernels: Vec<Kernels>,
}

#[derive(Serialize)]
struct Kernels {
    operation: &'static str,
    precision: &'static str,
    formats: Vec<&'static str>,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let dispatcher = args.providers.dispatcher()?;
    let report = Report {
        architecture: std::env::consts::ARCH,
        capabilities: dispatcher.device().capabilities().to_vec(),
        threads: dispatcher.executor().threads(),
        max_tier: dispatcher.max_tier(),
        ggml: args.providers.native()?.map(|native| Ggml {
            version: native.version().into(),
            path: native.path().display().to_string(),
            features: native.features().to_vec(),
            missing_features: native.missing_features(),
        }),
        tiers: tiers(&dispatcher),
    };
    if args.json { text::json(out, &report) } else { print(&report, out) }
}

fn tiers(dispatcher: &Dispatcher) -> Vec<Tier> {
    let tier_of = |kernel: &KernelInfo| (kernel.provider(), kernel.target().map_or("", |target| target.name()));
    let operation_of = |kernel: &KernelInfo| (kernel.key().operation().name(), kernel.key().precision().name());
    let tiers = grouped(dispatcher.kernels(), tier_of).into_iter().map(|((provider, tier), kernels)| Tier {
        provider,
        tier,
        priority: kernels[0].priority(),
        requires: kernels[0].key().capabilities().iter().collect(),
        kernels: (grouped(kernels, operation_of).into_iter())
            .map(|((operation, precision), kernels)| Kernels { operation, precision, formats: formats_of(kernels) })
            .collect(),
    });
    tiers.collect()
}

fn formats_of(kernels: Vec<&KernelInfo>) -> Vec<&'static str> {
    grouped(kernels, |kernel| kernel.key().format().name()).into_iter().map(|(format, _)| format).collect()
}

/// The kernels that share each key, in the order that the keys first appear.
fn grouped<'a, K: PartialEq>(
    kernels: impl IntoIterator<Item = &'a KernelInfo>,
    key_of: impl Fn(&KernelInfo) -> K,
) -> Vec<(K, Vec<&'a KernelInfo>)> {
    let mut groups: Vec<(K, Vec<_>)> = Vec::new();
    for kernel in kernels {
        let key = key_of(kernel);
        match groups.iter_mut().find(|(other, _)| *other == key) {
            Some((_, group)) => group.push(kernel),
            None => groups.push((key, vec![kernel])),
        }
    }
    groups
}

fn print(report: &Report, out: &mut impl Write) -> Result<()> {
    let mut facts = vec![
        ("architecture", report.architecture.into()),
        ("capabilities", words(&report.capabilities)),
        ("threads", report.threads.to_string()),
        ("tier cap", report.max_tier.unwrap_or("none").into()),
    ];
    match &report.ggml {
        None => facts.push(("ggml", "not loaded; --provider native loads it".into())),
        Some(ggml) => facts.extend([
            ("ggml", format!("{} from {}", ggml.version, ggml.path)),
            ("  built with", ggml.features.join(" ")),
            ("  lacks", words(&ggml.missing_features)),
        ]),
    }
    text::table(out, &facts.into_iter().map(|(name, fact)| [name.into(), fact]).collect::<Vec<_>>())?;

    for tier in &report.tiers {
        let Tier { provider, tier: name, priority, .. } = tier;
        writeln!(out, "\n{provider} ({name}): priority {priority}, requires {}", words(&tier.requires))?;
        let row = |kernels: &Kernels| {
            [format!("  {}", kernels.operation), kernels.precision.into(), summary(&kernels.formats)]
        };
        text::table(out, &tier.kernels.iter().map(row).collect::<Vec<_>>())?;
    }
    Ok(writeln!(out, "\nreference: any format and layout, slowly")?)
}

fn words(words: &[&str]) -> String {
    if words.is_empty() { "none".into() } else { words.join(" ") }
}

fn summary(formats: &[&str]) -> String {
    let missing: Vec<Format> = Format::ALL.iter().copied().filter(|format| !formats.contains(&format.name())).collect();
    match missing[..] {
        [] => format!("all {} formats", formats.len()),
        _ if missing.iter().eq(Format::ALL.iter().filter(|format| format.is_dense())) => {
            format!("all {} quantised formats", formats.len())
        }
        _ => formats.join(" "),
    }
}
