//! The report, as a table or as JSON.

use std::io::Write;

use anyhow::Result;
use indicatif::DecimalBytes;
use kernel_quantize::model::{Report, StandIn, TensorReport};
use serde::Serialize;

use crate::text;

#[derive(Serialize)]
struct Summary<'a> {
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
    /// None for a new scale.
    source_format: Option<&'static str>,
    format: &'static str,
    bytes: u64,
    error: Option<f64>,
    importance: bool,
    /// The format that was chosen, if another stands in.
    instead_of: Option<&'static str>,
    #[serde(skip)]
    reason: Option<StandIn>,
}

pub fn print(report: &Report, out: &mut impl Write, json: bool) -> Result<()> {
    let summary = Summary {
        tensors: report.tensors.iter().map(Row::of).collect(),
        source_bytes: report.source_bytes,
        bytes: report.bytes(),
        file_bytes: report.file_bytes,
        file_type: report.file_type,
        bits_per_weight: report.bits_per_weight(),
        error: report.loss().map(|loss| loss.relative_error()),
    };
    if json {
        return text::json(out, &summary);
    }
    let error = if summary.error.is_some() { "error" } else { "" };
    let heading = ["name", "shape", "from", "format", "size", error, ""].map(String::from);
    text::table(out, &[heading].into_iter().chain(summary.tensors.iter().map(Row::cells)).collect::<Vec<_>>())?;
    let [source, new, file] = [summary.source_bytes, summary.bytes, summary.file_bytes].map(DecimalBytes);
    let (count, bits) = (text::count(summary.tensors.len(), "tensor"), summary.bits_per_weight);
    let error = summary.error.map(|error| format!(", error {}", percent(error))).unwrap_or_default();
    Ok(writeln!(out, "\n{count}: from {source} to {new}, {bits:.2} bits a weight{error}. File size: {file}.")?)
}

impl<'a> Row<'a> {
    fn of(tensor: &'a TensorReport) -> Self {
        Self {
            name: tensor.target.name(),
            shape: tensor.target.shape(),
            source_format: tensor.source.as_ref().map(|source| source.type_name().unwrap_or("?")),
            format: tensor.target.type_name().unwrap_or("?"),
            bytes: tensor.target.byte_len().unwrap_or(0) as u64,
            error: tensor.loss.map(|loss| loss.relative_error()),
            importance: tensor.has_importance,
            instead_of: tensor.instead_of.map(|(format, _)| format.name()),
            reason: tensor.instead_of.map(|(_, reason)| reason),
        }
    }

    fn cells(&self) -> [String; 7] {
        let origin = match self.source_format {
            None => Some("new"),
            Some(source) => (source == self.format).then_some("copied"),
        };
        let stand_in = |format| match self.reason {
            Some(StandIn::Unmeasured) => format!("no importance for {format}"),
            Some(StandIn::ScaleNotRead) => format!("no scale for {format}"),
            _ => format!("{format} does not fit"),
        };
        let notes = [
            origin.map(String::from),
            self.importance.then(|| "with importance".into()),
            self.instead_of.map(stand_in),
        ];
        [
            self.name.escape_debug().to_string(),
            format!("{:?}", self.shape),
            self.source_format.unwrap_or_default().into(),
            self.format.into(),
            DecimalBytes(self.bytes).to_string(),
            self.error.filter(|_| origin.is_none()).map(percent).unwrap_or_default(),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    }
}

fn percent(share: f64) -> String {
    format!("{:.3}%", 100.0 * share)
}
