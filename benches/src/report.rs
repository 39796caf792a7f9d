//! What a run prints.

use kernel_snapshot::{Bound, Limits, ModelCase, ModelRun, Row, Timing};

pub(crate) const LEGEND: &str =
    "Each figure is the faster layout's (* prepared, ! untuned), with its share of the machine's limit.";

pub(crate) fn limits(limits: &Limits) -> String {
    let Limits { threads, read_gb_per_second: read, f32_gops, int8_gops } = limits;
    format!("limits t{threads}: read {read:.1} GB/s, f32 {f32_gops:.0} GOPS, int8 {int8_gops:.0} GOPS")
}

pub(crate) fn model(case: &ModelCase, [ours, stock]: &[ModelRun; 2]) -> String {
    let pair = |name, ours: f64, stock: f64| format!(" | {name} {ours:.1} / {stock:.1} = {:.2}x", ours / stock);
    let [prompt, generation] =
        [0, 1].map(|at| pair(["prompt", "generation"][at], ours.rates.both()[at], stock.rates.both()[at]));
    format!("{case}{prompt}{generation}{}", pair("MB", ours.peak_bytes as f64 / 1e6, stock.peak_bytes as f64 / 1e6))
}

/// Such as `formats Q4_K int8 32x4096x4096 t1  GOPS | simd* 200.0 (49%) | ggml* 92.0 (22%) | 2.17x ggml`.
pub(crate) fn row(row: &Row) -> String {
    let from_memory = row.limit.bound == Bound::Memory;
    let mut line = format!("{:<44} {}", row.case.to_string(), if from_memory { "GB/s" } else { "GOPS" });
    for timing in row.timings.iter().filter(|&timing| row.best(&timing.name) == Some(timing)) {
        let speed = if from_memory { row.gb_per_second(timing) } else { row.gops(timing) };
        let marks = [(timing.prepared, "*"), (timing.untuned, "!")].map(|(on, mark)| if on { mark } else { "" });
        line += &format!(" | {}{} {speed:.1} ({:.0}%)", timing.name, marks.concat(), 100.0 * row.share(timing));
    }
    for yardstick in Row::YARDSTICKS {
        line.extend(row.ratio("simd", yardstick).map(|ratio| format!(" | {ratio:.2}x {yardstick}")));
    }
    if Timing::ggml_disagrees(&row.timings) {
        line += &format!(" | native and ggml still disagree after {} rounds", row.rounds);
    }
    line
}
