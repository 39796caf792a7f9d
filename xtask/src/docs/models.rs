//! The figures of whole models.

use kernel_snapshot::{ModelRow, Snapshot};

use super::speeds::{self, number};
use super::table::Table;

/// The README's table: each engine, model and depth, on the most threads that it was run on.
pub fn headline(snapshot: &Snapshot) -> Option<Table> {
    let subject = |row: &ModelRow| (row.case.engine.clone(), row.case.model.clone(), row.case.depth);
    let mut rows: Vec<_> = snapshot.models.iter().collect();
    rows.retain(|&row| {
        !snapshot.models.iter().any(|other| subject(other) == subject(row) && other.case.threads > row.case.threads)
    });
    table(snapshot, &rows, &[], |_| Vec::new())
}

/// Every row, with the baseline's speeds and the machine's limit.
pub fn all(snapshot: &Snapshot) -> Option<String> {
    let headings = ["Baseline's speeds", "Shares of the limit", "Rounds"];
    let cells = |row: &ModelRow| {
        let shares = row.shares().map(|share| format!("{:.0}%", 100.0 * share));
        vec![row.stock.rates.both().map(number).join(", "), shares.join(", "), row.rounds.to_string()]
    };
    Some(table(snapshot, &snapshot.models.iter().collect::<Vec<_>>(), &headings, cells)?.asciidoc())
}

fn table(snapshot: &Snapshot, rows: &[&ModelRow], more: &[&str], cells: fn(&ModelRow) -> Vec<String>) -> Option<Table> {
    let line = |&row: &&ModelRow| {
        let (case, rates, ratios) = (&row.case, row.ours.rates.both(), row.ratios());
        let mut line = vec![case.engine.clone(), case.model.clone(), case.depth.to_string(), case.threads.to_string()];
        line.extend([0, 1].map(|at| format!("{}, {:.2}×", number(rates[at]), ratios[at])));
        line.push(format!("{:.0} MB, {:.2}×", row.ours.peak_bytes as f64 / 1e6, row.memory_ratio()));
        [line, cells(row)].concat()
    };
    let baselines = speeds::unique(rows.iter().map(|row| format!("For {} that is {}", row.case.engine, row.baseline)));
    let headings = ["Engine", "Model", "Depth", "Threads", "Prompt", "Generation", "Peak memory"];
    (!rows.is_empty()).then(|| Table {
        caption: format!(
            "Tokens a second and peak memory with these kernels, on {}. Each ratio is to the same engine without them. {}",
            snapshot.cpu.model,
            baselines.join(". ")
        ),
        headings: headings.iter().chain(more).map(|&heading| heading.to_owned()).collect(),
        labels: 2,
        rows: rows.iter().map(line).collect(),
    })
}
