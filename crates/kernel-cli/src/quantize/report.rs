//! Each tensor's format, size and error, and the totals.

use std::io::Write;

use anyhow::Result;
use indicatif::DecimalBytes;
use kernel_quantize::Loss;
use serde::Serialize;

use super::plan::Step;
use crate::text;

#[derive(Serialize)]
pub struct Report<'a> {
    tensors: Vec<Row<'a>>,
    /// Of the tensors alone.
    source_bytes: u64,
    bytes: u64,
    file_bytes: u64,
    file_type: u32,
    bits_per_weight: f64,
    /// Over the tensors that were converted.
    error: Option<f64>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    shape: &'a [usize],
    source_format: &'static str,
    format: &'static str,
    bytes: u64,
    error: Option<f64>,
    importance: bool,
    /// The format that was chosen, if its blocks do not fit.
    instead_of: Option<&'static str>,
}

impl<'a> Report<'a> {
    /// A dry run has no losses.
    pub fn new(steps: &'a [Step], losses: &[Loss], file_bytes: u64, file_type: u32) -> Self {
        let rows = steps.iter().enumerate().map(|(index, step)| Row {
            name: step.source.name(),
            shape: step.source.shape(),
            source_format: step.source.type_name().unwrap_or("?"),
            format: step.target.type_name().unwrap_or("?"),
            bytes: step.target.byte_len().unwrap_or(0) as u64,
            error: losses.get(index).map(Loss::relative_error),
            importance: step.importance.is_some(),
            instead_of: step.unfit.map(|format| format.name()),
        });
        let tensors: Vec<_> = rows.collect();
        let bytes = tensors.iter().map(|row| row.bytes).sum();
        let weights: f64 = tensors.iter().map(|row| row.shape.iter().product::<usize>() as f64).sum();
        let total = losses.iter().copied().reduce(|mut total, loss| {
            total += loss;
            total
        });
        Self {
            tensors,
            source_bytes: steps.iter().map(|step| step.source.byte_len().unwrap_or(0) as u64).sum(),
            bytes,
            file_bytes,
            file_type,
            bits_per_weight: 8.0 * bytes as f64 / weights,
            error: total.as_ref().map(Loss::relative_error),
        }
    }

    pub fn print(&self, out: &mut impl Write, json: bool) -> Result<()> {
        if json {
            return text::json(out, self);
        }
        let error = if self.error.is_some() { "error" } else { "" };
        let heading = ["name", "shape", "from", "format", "size", error, ""].map(String::from);
        text::table(out, &[heading].into_iter().chain(self.tensors.iter().map(Row::cells)).collect::<Vec<_>>())?;
        let [source, new, file] = [self.source_bytes, self.bytes, self.file_bytes].map(DecimalBytes);
        let (count, bits) = (text::count(self.tensors.len(), "tensor"), self.bits_per_weight);
        let error = self.error.map(|error| format!(", error {}", percent(error))).unwrap_or_default();
        Ok(writeln!(out, "\n{count}: from {source} to {new}, {bits:.2} bits a weight{error}. File size: {file}.")?)
    }
}

impl Row<'_> {
    fn cells(&self) -> [String; 7] {
        let is_copied = self.format == self.source_format;
        let notes = [
            is_copied.then(|| "copied".to_owned()),
            self.importance.then(|| "with importance".to_owned()),
            self.instead_of.map(|format| format!("{format} does not fit")),
        ];
        [
            self.name.escape_debug().to_string(),
            format!("{:?}", self.shape),
            self.source_format.into(),
            self.format.into(),
            DecimalBytes(self.bytes).to_string(),
            self.error.filter(|_| !is_copied).map(percent).unwrap_or_default(),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    }
}

fn percent(share: f64) -> String {
    format!("{:.3}%", 100.0 * share)
}
