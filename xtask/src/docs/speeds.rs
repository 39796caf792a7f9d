//! Looks up measurements in the committed snapshots.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::Result;
use kernel_api::{KernelKey, OperandKey, ProviderDescriptor, Target};
use kernel_snapshot::{Case, Row, Snapshot, Suite, Timing};

use super::adoc;
use super::catalogue::Kernel;
pub use super::catalogue::unique;

/// Stands in for a table that no snapshot can fill.
pub const NOT_MEASURED: &str = "Not measured yet: `cargo xtask bench` records these figures.\n";

/// Follows a figure that rests on a ggml without some of its CPU's vector instructions.
pub const UNTUNED: &str = " (untuned)";

pub struct Speeds {
    /// One for each CPU model, the most recent first. Those without a date come last.
    pub snapshots: Vec<Snapshot>,
}

/// The one measurement that stands for a kernel on a target and a CPU.
pub struct Throughput<'a> {
    pub snapshot: &'a Snapshot,
    pub row: &'a Row,
    pub timing: &'a Timing,
}

impl Throughput<'_> {
    pub fn gops(&self) -> String {
        number(self.row.gops(self.timing))
    }

    /// The shape and the CPU, as AsciiDoc.
    pub fn conditions(&self) -> String {
        let untuned = if self.timing.untuned { UNTUNED } else { "" };
        format!("at {} on {}{untuned}", shape(&self.row.case), adoc::text(&self.snapshot.cpu.model))
    }
}

impl Speeds {
    pub fn load(root: &Path) -> Result<Self> {
        let mut snapshots = Snapshot::read_all(&root.join(kernel_snapshot::FOLDER))?;
        snapshots.sort_by_key(|snapshot| Reverse(snapshot.taken_at));
        Ok(Self { snapshots })
    }

    /// For each CPU that has one: the default precision on one thread, at the largest `m` and `n` of the first suite that has
    /// the kernel, in its faster layout.
    pub fn throughputs<'a>(
        &'a self,
        kernel: Kernel,
        provider: &ProviderDescriptor,
        target: &Target,
    ) -> Vec<Throughput<'a>> {
        let precision =
            KernelKey::new(kernel.operation, OperandKey::F32, OperandKey::stored(kernel.format)).precision().name();
        let wanted = |Row { case, .. }: &&Row| {
            (&*case.operation, &*case.format, &*case.precision)
                == (kernel.operation.name(), kernel.format.name(), precision)
                && case.threads == 1
                && !case.transposed
        };
        let ours = |timing: &&Timing| timing.name == provider.name() && timing.build == target.name();
        let best = |snapshot: &'a Snapshot| {
            let rows = snapshot.rows.iter().filter(wanted);
            let found = rows.filter_map(|row| {
                Some(Throughput { snapshot, row, timing: fastest(row.timings.iter().filter(ours))? })
            });
            found.min_by_key(|Throughput { row: Row { case, .. }, .. }| {
                (Suite::ALL.iter().position(|&suite| suite == case.suite), Reverse((case.m, case.n)))
            })
        };
        self.snapshots.iter().filter_map(best).collect()
    }

    /// Joins what `section` makes of each snapshot.
    pub fn for_each_cpu(&self, section: impl Fn(&Snapshot) -> Option<String>) -> String {
        let sections: Vec<_> = self.snapshots.iter().filter_map(section).collect();
        if sections.is_empty() { NOT_MEASURED.to_owned() } else { sections.join("\n") }
    }
}

pub fn fastest<'a>(timings: impl Iterator<Item = &'a Timing>) -> Option<&'a Timing> {
    timings.min_by(|a, b| a.seconds.total_cmp(&b.seconds))
}

/// A contender's timing on weights as the file has them.
pub fn in_file_order<'a>(row: &'a Row, name: &str) -> Option<&'a Timing> {
    fastest(row.timings.iter().filter(|timing| timing.name == name && !timing.prepared))
}

/// The rows of the suite that has every format at every `m`, on this many threads.
pub fn sweep(snapshot: &Snapshot, threads: usize) -> Vec<&Row> {
    snapshot.suite(Suite::Formats).filter(|row| row.case.threads == threads).collect()
}

/// The values that `field` takes, in order of first appearance.
pub fn distinct<'a, T: PartialEq>(rows: &[&'a Row], field: impl Fn(&'a Case) -> T) -> Vec<T> {
    unique(rows.iter().map(|row| field(&row.case)))
}

/// The values of `m`, ascending.
pub fn batch_sizes(rows: &[&Row]) -> Vec<usize> {
    let mut sizes = distinct(rows, |case| case.m);
    sizes.sort_unstable();
    sizes
}

pub fn find<'a>(rows: &[&'a Row], format: &str, m: usize) -> Option<&'a Row> {
    rows.iter().copied().find(|row| row.case.format == format && row.case.m == m)
}

/// `m × n × k`, and the batch if there is one. Attention's sizes are named.
pub fn shape(case: &Case) -> String {
    let Case { m, n, k, batch, matrices, .. } = case;
    match (batch, matrices) {
        _ if case.suite == Suite::Attention => {
            format!("{m} of {n} positions (causal, {batch} heads on {matrices}, of length {k})")
        }
        (1, 1) => format!("{m} × {n} × {k}"),
        _ => format!("{m} × {n} × {k} ({batch} a token, {matrices} matrices)"),
    }
}

/// A speed, with a decimal only where it matters.
pub fn number(value: f64) -> String {
    if value < 19.95 { format!("{value:.1}") } else { format!("{value:.0}") }
}

/// How many times as fast `ours` is as `other`.
pub fn ratio(ours: &Timing, other: &Timing) -> String {
    format!("{:.2}×{}", other.seconds / ours.seconds, if ours.untuned || other.untuned { UNTUNED } else { "" })
}

/// Bytes of weights a second where they come from memory, and operations a second otherwise.
pub fn speed(row: &Row, timing: &Timing) -> String {
    if row.case.cold {
        format!("{:.1} GB/s", row.gb_per_second(timing))
    } else {
        format!("{} GOPS", number(row.gops(timing)))
    }
}

pub fn threads(count: usize) -> String {
    if count == 1 { "one thread".to_owned() } else { format!("{count} threads") }
}

pub fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "–".to_owned())
}
