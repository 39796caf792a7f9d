//! Tables of measurements. Each is of one snapshot, and is `None` if that lacks its suite.

use kernel_snapshot::{Bound, Row, Snapshot, Suite, Timing};

use super::adoc::{self, text};
use super::speeds::{self, distinct, number, or_dash, ratio};

/// A column's heading, and its cell for a row.
type Column = (&'static str, fn(&Row) -> Option<String>);

const FORMAT: Column = ("Weights", |row| Some(text(&row.case.format)));
const SHAPE: Column =
    ("`m × n × k`", |row| Some(speeds::shape(&row.case) + if row.case.transposed { ", transposed" } else { "" }));
const THREADS: Column = (">Threads", |row| Some(row.case.threads.to_string()));
const SCALAR: Column = (">scalar", |row| gops(row, "scalar"));
const SIMD: Column = (">simd", |row| gops(row, "simd"));
const GGML: Column = (">ggml", |row| Some(figure(row, row.ggml()?)));
const OVER_SCALAR: Column = (">simd ÷ scalar", |row| times(row, "simd", "scalar"));
const OVER_GGML: Column = (">simd ÷ ggml", |row| times(row, "simd", "ggml"));
const SHARE: Column = (">simd ÷ limit", share);

fn gops(row: &Row, name: &str) -> Option<String> {
    Some(figure(row, row.best(name)?))
}

fn figure(row: &Row, timing: &Timing) -> String {
    number(row.gops(timing)) + if timing.untuned { speeds::UNTUNED } else { "" }
}

fn times(row: &Row, name: &str, other: &str) -> Option<String> {
    Some(ratio(row.best(name)?, row.rival(name, other)?))
}

fn share(row: &Row) -> Option<String> {
    Some(format!("{:.0}%", 100.0 * row.share(row.best("simd")?)))
}

/// One line for each row, without the columns that nothing was measured for.
fn list(snapshot: &Snapshot, title: &str, rows: &[&Row], columns: &[Column]) -> Option<String> {
    let columns: Vec<_> = columns.iter().filter(|(_, cell)| rows.iter().any(|row| cell(row).is_some())).collect();
    let headings: Vec<_> = columns.iter().map(|(heading, _)| heading).collect();
    let lines = rows.iter().map(|row| columns.iter().map(|(_, cell)| or_dash(cell(row))).collect());
    (!rows.is_empty())
        .then(|| format!("{}{}", caption(snapshot, &format!("{title}, in GOPS"), rows), adoc::table(&headings, lines)))
}

/// Formats down and `m` across.
fn grid(snapshot: &Snapshot, title: &str, rows: &[&Row], cell: fn(&Row) -> Option<String>) -> Option<String> {
    let sizes = speeds::batch_sizes(rows);
    let headings: Vec<_> =
        ["Weights".to_owned()].into_iter().chain(sizes.iter().map(|m| format!(">m = {m}"))).collect();
    let lines = distinct(rows, |case| &case.format).into_iter().map(|format| {
        let cells = sizes.iter().map(|&m| or_dash(speeds::find(rows, format, m).and_then(cell)));
        [text(format)].into_iter().chain(cells).collect()
    });
    let measured = rows.iter().any(|row| cell(row).is_some());
    measured.then(|| format!("{}{}", caption(snapshot, title, rows), adoc::table(&headings, lines)))
}

/// The title, the CPU, and whatever else the rows have in common.
fn caption(snapshot: &Snapshot, title: &str, rows: &[&Row]) -> String {
    let mut caption = format!(".{title}: {}", text(&snapshot.cpu.model));
    let timings = rows.iter().flat_map(|row| &row.timings).filter(|timing| timing.name == "simd");
    caption.extend(speeds::unique(timings.map(|timing| format!(", {}", text(&timing.build)))));
    if let [threads] = distinct(rows, |case| case.threads)[..] {
        caption += &format!(", {}", speeds::threads(threads));
    }
    if rows.iter().any(|row| row.case.suite == Suite::Attention) {
        return caption + "\n";
    }
    if let [(n, k)] = distinct(rows, |case| (case.n, case.k))[..] {
        caption += &format!(", weights of {n} × {k}");
    }
    if let [m] = distinct(rows, |case| case.m)[..] {
        caption += &format!(", m = {m}");
    }
    caption + "\n"
}

fn suite(snapshot: &Snapshot, suite: Suite) -> Vec<&Row> {
    snapshot.suite(suite).collect()
}

pub fn scalar_to_simd(snapshot: &Snapshot) -> Option<String> {
    let tables = [
        list(snapshot, "F32", &suite(snapshot, Suite::F32), &[SHAPE, SCALAR, SIMD, OVER_SCALAR]),
        list(snapshot, "Each format", &suite(snapshot, Suite::Scalar), &[FORMAT, SCALAR, SIMD, OVER_SCALAR]),
    ];
    tables.into_iter().flatten().reduce(|all, table| format!("{all}\n{table}"))
}

pub fn f32_peers(snapshot: &Snapshot) -> Option<String> {
    let over_best: Column = (">simd ÷ fastest peer", |row| {
        let peers = ["ggml", "faer", "openblas"].into_iter().filter_map(|name| row.best(name));
        Some(ratio(row.best("simd")?, speeds::fastest(peers)?))
    });
    let (faer, openblas): (Column, Column) =
        ((">faer", |row| gops(row, "faer")), (">OpenBLAS", |row| gops(row, "openblas")));
    list(
        snapshot,
        "F32 beside its peers",
        &suite(snapshot, Suite::F32),
        &[SHAPE, SIMD, GGML, faer, openblas, over_best, SHARE],
    )
}

pub fn exact(snapshot: &Snapshot) -> Option<String> {
    let over_f32: Column = (">simd ÷ our F32", |row| times(row, "simd", "simd-f32"));
    list(snapshot, "Exact precision", &suite(snapshot, Suite::Exact), &[FORMAT, SIMD, over_f32, SHARE])
}

pub fn batched(snapshot: &Snapshot) -> Option<String> {
    let columns = [FORMAT, SHAPE, THREADS, SIMD, GGML, OVER_GGML];
    list(snapshot, "The products of unfused attention", &suite(snapshot, Suite::Batched), &columns)
}

pub fn indexed(snapshot: &Snapshot) -> Option<String> {
    let columns = [FORMAT, SHAPE, THREADS, SIMD, GGML, OVER_GGML];
    list(snapshot, "A mixture of experts", &suite(snapshot, Suite::Indexed), &columns)
}

/// A table for each thread count.
pub fn attention(snapshot: &Snapshot) -> Option<String> {
    fn layout(row: &Row, name: &str, prepared: bool) -> Option<String> {
        Some(figure(row, row.timings.iter().find(|timing| timing.name == name && timing.prepared == prepared)?))
    }
    let columns: [Column; 11] = [
        ("Cache", FORMAT.1),
        (">Tokens", |row| Some(row.case.m.to_string())),
        (">Positions", |row| Some(row.case.n.to_string())),
        ("Heads, key heads, length", |row| Some(format!("{}, {}, {}", row.case.batch, row.case.matrices, row.case.k))),
        (">simd, `KvCache`", |row| layout(row, "simd", true)),
        (">simd, views", |row| layout(row, "simd", false)),
        (">ggml, fused", |row| layout(row, "ggml", false)),
        (">ggml, unfused", |row| layout(row, "ggml", true)),
        OVER_GGML,
        SHARE,
        ("Limit", |row| Some(if row.limit.bound == Bound::Memory { "memory" } else { "f32" }.to_owned())),
    ];
    let rows = suite(snapshot, Suite::Attention);
    let tables = distinct(&rows, |case| case.threads).into_iter().filter_map(|threads| {
        let rows: Vec<_> = rows.iter().copied().filter(|row| row.case.threads == threads).collect();
        list(snapshot, "Causal attention", &rows, &columns)
    });
    tables.reduce(|all, table| format!("{all}\n{table}"))
}

pub fn formats(snapshot: &Snapshot, threads: usize) -> Option<String> {
    let title =
        "The simd provider's speed, its share of the limit, and its ratio to ggml (in brackets, from file order)";
    grid(snapshot, title, &speeds::sweep(snapshot, threads), |row| {
        let mut cell = format!("{}, {}", speeds::speed(row, row.best("simd")?), share(row)?);
        if let Some(ggml) = row.ggml() {
            cell += &format!(", *{}*", ratio(row.best("simd")?, ggml));
            cell.extend(speeds::in_file_order(row, "simd").map(|ours| format!(" ({})", ratio(ours, ggml))));
        }
        Some(cell)
    })
}

pub fn native_standing(snapshot: &Snapshot) -> Option<String> {
    let title = "The native provider's speed, then as a multiple of bare ggml's (? where the two timings disagree), \
                 then of the simd provider's";
    grid(snapshot, title, &speeds::sweep(snapshot, 1), |row| {
        let [ggml, simd] = ["ggml", "simd"].map(|other| or_dash(times(row, "native", other)));
        let doubt = if Timing::ggml_disagrees(&row.timings) { "?" } else { "" };
        Some(format!("{}, {ggml}{doubt}, {simd}", speeds::speed(row, row.best("native")?)))
    })
}
