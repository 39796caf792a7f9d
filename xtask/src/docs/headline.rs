//! The headline figures, for the README and for the manual.

use std::path::Path;

use anyhow::{Context, Result};
use kernel_snapshot::{Row, Snapshot, Timing};

use super::files::{self, Generated};
use super::models;
use super::speeds::{self, Speeds, or_dash};
use super::table::Table;

/// The formats that most downloaded models are made of.
pub const FEATURED: [&str; 4] = ["Q4_K", "Q6_K", "Q4_0", "Q8_0"];

/// Writes each of the README's blocks, and a partial of the same name, from the most recent snapshots that can fill it.
pub fn generate(out: &mut Generated, root: &Path, speeds: &Speeds) -> Result<()> {
    // The lead over llama.cpp depends on whether a CPU has instructions for int8 dot products.
    let latest_models = |vnni| {
        let has_vnni = |snapshot: &Snapshot| snapshot.cpu.capabilities.iter().any(|name| name.contains("vnni"));
        speeds.snapshots.iter().filter(|snapshot| has_vnni(snapshot) == vnni).find_map(models::headline)
    };
    let blocks: [(_, Vec<_>); 2] = [
        ("models", [false, true].into_iter().filter_map(latest_models).collect()),
        ("headline", speeds.snapshots.iter().find_map(products).into_iter().collect()),
    ];
    let mut readme = files::read(root, "README.md")?;
    for (name, tables) in blocks {
        let written = |write: fn(&Table) -> String| match tables.is_empty() {
            true => speeds::NOT_MEASURED.to_owned(),
            false => tables.iter().map(write).collect::<Vec<_>>().join("\n"),
        };
        out.add(&format!("partials/generated/{name}.adoc"), written(Table::asciidoc))?;
        let (open, close) = (format!("<!-- generated:{name} -->"), format!("<!-- /generated:{name} -->"));
        let parts = readme.split_once(&open).and_then(|(before, rest)| Some((before, rest.split_once(&close)?.1)));
        let (before, after) =
            parts.with_context(|| format!("README.md needs the line {open}, then the line {close}"))?;
        readme = format!("{before}{open}\n{}{close}{after}", written(Table::markdown));
    }
    out.files.insert("README.md".to_owned(), readme);
    Ok(())
}

/// One snapshot's headline for the products, as AsciiDoc.
pub fn table(snapshot: &Snapshot) -> Option<String> {
    Some(products(snapshot)?.asciidoc())
}

fn products(snapshot: &Snapshot) -> Option<Table> {
    let mut rows = speeds::sweep(snapshot, 1);
    rows.retain(|row| row.ratio("simd", "ggml").is_some() && row.case.precision == "int8");
    let first = rows.first()?;
    let (ours, ggml) = (first.best("simd")?, first.best("ggml")?);
    let caption = format!(
        "One product's speed, and its ratio to that of ggml {}, where each side may reorder its weights beforehand. The \
         weights are {} × {}, on one thread of {}, with the {} kernels",
        ggml.build, first.case.n, first.case.k, snapshot.cpu.model, ours.build
    );
    let sizes = speeds::batch_sizes(&rows);
    let heading = |&m: &usize| match rows.iter().all(|row| row.case.m != m || row.case.cold) {
        true => format!("m = {m}, from memory"),
        false => format!("m = {m}"),
    };
    let line = |name: &str, cell: &dyn Fn(usize) -> Option<String>| {
        [name.to_owned()].into_iter().chain(sizes.iter().map(|&m| or_dash(cell(m)))).collect::<Vec<_>>()
    };
    let formats = speeds::distinct(&rows, |case| case.format.as_str());
    let mut lines = Vec::new();
    for format in FEATURED.into_iter().filter(|format| formats.contains(format)) {
        lines.push(line(format, &|m| {
            let row = speeds::find(&rows, format, m)?;
            let ours = row.best("simd")?;
            Some(format!("{}, {}", speeds::speed(row, ours), speeds::ratio(ours, row.ggml()?)))
        }));
    }
    let all = format!("Geometric mean (lowest) of the quantised formats, {} measured", formats.len());
    lines.push(line(&all, &|m| summary(&rows, m, |row| row.best("simd"))));
    lines.push(line("The same, with our weights read straight from the file", &|m| {
        summary(&rows, m, |row| speeds::in_file_order(row, "simd"))
    }));
    Some(Table {
        caption,
        headings: ["Weights".to_owned()].into_iter().chain(sizes.iter().map(heading)).collect(),
        labels: 1,
        rows: lines,
    })
}

/// The geometric mean and the least of the ratios to ggml at one `m`.
fn summary(rows: &[&Row], m: usize, ours: fn(&Row) -> Option<&Timing>) -> Option<String> {
    let pairs: Vec<_> =
        rows.iter().filter(|row| row.case.m == m).map(|row| ours(row).zip(row.ggml())).collect::<Option<_>>()?;
    let ratios = pairs.iter().map(|(ours, ggml)| ggml.seconds / ours.seconds);
    let lowest = ratios.clone().reduce(f64::min)?;
    let mean = (ratios.map(f64::ln).sum::<f64>() / pairs.len() as f64).exp();
    let untuned = if pairs.iter().any(|(_, ggml)| ggml.untuned) { speeds::UNTUNED } else { "" };
    Some(format!("{mean:.2}× ({lowest:.2}×){untuned}"))
}
