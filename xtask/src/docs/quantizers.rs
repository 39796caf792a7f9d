//! Whole models by our quantisers, beside llama.cpp's.

use kernel_snapshot::{QuantizerRow, Snapshot};

use super::table::Table;
use super::{adoc, speeds};

/// A table for each model and method.
pub fn models(snapshot: &Snapshot) -> Option<String> {
    let method = |row: &QuantizerRow| {
        let QuantizerRow { baseline, tokens, texts, original_perplexity, .. } = row;
        let method = format!(
            "The original's perplexity is {original_perplexity:.2}. All ran in {baseline} on {}, over {tokens} tokens. {texts}",
            snapshot.cpu.model
        );
        (row.case.model.clone(), method)
    };
    let table = |subject: (String, String)| {
        let rows = snapshot.quantizers.iter().filter(|row| method(row) == subject).map(cells).collect();
        let headings = ["Mix", "MB", "Divergence", "llama.cpp's", "Ratio", "Perplexity", "llama.cpp's"];
        let table = Table { caption: subject.0, headings: headings.map(String::from).into(), labels: 1, rows };
        format!("{}\n{}\n", table.asciidoc(), adoc::text(&subject.1))
    };
    let tables: Vec<_> = speeds::unique(snapshot.quantizers.iter().map(method)).into_iter().map(table).collect();
    (!tables.is_empty()).then(|| tables.join("\n"))
}

fn cells(QuantizerRow { case, ours, stock, .. }: &QuantizerRow) -> Vec<String> {
    let mix = format!("{}{}", case.mix, if case.importance { " with importance" } else { "" });
    let mut cells = vec![mix, format!("{:.1}", ours.bytes as f64 / 1e6)];
    cells.extend([ours, stock].map(|side| format!("{:.4} ± {:.4}", side.divergence, side.divergence_error)));
    cells.push(format!("{:.2}", ours.divergence / stock.divergence));
    cells.extend([ours, stock].map(|side| format!("{:.2}", side.perplexity)));
    cells
}
