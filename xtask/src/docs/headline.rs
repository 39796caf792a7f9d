//! The headline figures, for the README and for the manual.

use std::path::Path;

use anyhow::{Context, Result};
use kernel_snapshot::{Row, Snapshot, Timing};

use super::adoc;
use super::files::{self, Generated};
use super::speeds::{self, Speeds, or_dash};

const OPEN: &str = "<!-- generated:headline -->";
const CLOSE: &str = "<!-- /generated:headline -->";

/// The formats that most downloaded models are made of.
pub const FEATURED: [&str; 4] = ["Q4_K", "Q6_K", "Q4_0", "Q8_0"];

/// A table in plain text.
struct Headline {
    caption: String,
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
}

/// Writes the headline of the most recent snapshot that has one.
pub fn generate(out: &mut Generated, root: &Path, speeds: &Speeds) -> Result<()> {
    let latest = speeds.snapshots.iter().find_map(Headline::of);
    let written = |write: fn(&Headline) -> String| latest.as_ref().map_or(speeds::NOT_MEASURED.to_owned(), write);
    out.add("partials/generated/headline.adoc", written(Headline::asciidoc))?;
    let readme = files::read(root, "README.md")?;
    let parts = readme.split_once(OPEN).and_then(|(before, rest)| Some((before, rest.split_once(CLOSE)?.1)));
    let (before, after) = parts.with_context(|| format!("README.md needs the line {OPEN}, then the line {CLOSE}"))?;
    let block = written(Headline::markdown);
    out.files.insert("README.md".to_owned(), format!("{before}{OPEN}\n{block}{CLOSE}{after}"));
    Ok(())
}

/// One snapshot's headline, as AsciiDoc.
pub fn table(snapshot: &Snapshot) -> Option<String> {
    Some(Headline::of(snapshot)?.asciidoc())
}

impl Headline {
    fn of(snapshot: &Snapshot) -> Option<Self> {
        let mut rows = speeds::sweep(snapshot, 1);
        rows.retain(|row| row.ratio("simd", "ggml").is_some() && row.case.precision == "int8");
        let first = rows.first()?;
        let (ours, ggml) = (first.best("simd")?, first.best("ggml")?);
        let caption = format!(
            "Speed, and times as fast as ggml {}, each in its faster layout: {} × {} weights, one thread, {}, {} kernels",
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
        lines.push(line("The same, with our weights never prepared", &|m| {
            summary(&rows, m, |row| speeds::in_file_order(row, "simd"))
        }));
        Some(Self {
            caption,
            headings: ["Weights".to_owned()].into_iter().chain(sizes.iter().map(heading)).collect(),
            rows: lines,
        })
    }

    fn asciidoc(&self) -> String {
        let rows = self.rows.iter().map(|row| row.iter().map(|cell| adoc::text(cell)).collect());
        let (first, figures) = self.headings.split_at(1);
        let headings: Vec<_> = first.iter().cloned().chain(figures.iter().map(|name| format!(">{name}"))).collect();
        format!(".{}\n{}", adoc::text(&self.caption), adoc::table(&headings, rows))
    }

    fn markdown(&self) -> String {
        let line = |cells: &Vec<String>| format!("| {} |\n", cells.join(" | "));
        let caption = self.caption.replace(|c: char| c.is_control() || "<>[]*`\\".contains(c), " ");
        let rows: String = self.rows.iter().map(line).collect();
        format!("{caption}.\n\n{}|{}\n{rows}", line(&self.headings), "---|".repeat(self.headings.len()))
    }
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
