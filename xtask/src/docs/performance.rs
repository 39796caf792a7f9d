//! The performance page, its charts, and the tables that written pages include.

use anyhow::Result;
use kernel_snapshot::Snapshot;

use super::adoc::{self, prose, text};
use super::files::Generated;
use super::headline::{self, FEATURED};
use super::speeds::{self, Speeds, number};
use super::{chart, figures, models, quantizers};

type Table = fn(&Snapshot) -> Option<String>;

const PARTIALS: [(&str, Table); 5] = [
    ("attention", figures::attention),
    ("scalar-to-simd", figures::scalar_to_simd),
    ("f32-peers", figures::f32_peers),
    ("quantizers", quantizers::models),
    ("native-standing", figures::native_standing),
];

const INTRODUCTION: &str = "\
= Performance
:page-order: 2
:page-role: wide

Every figure here comes from a committed snapshot of `cargo xtask bench`: see xref:how-to/benchmark.adoc[] to take your own.
xref:explanation/perf/simd-kernels.adoc[] and xref:explanation/perf/quantized-simd-kernels.adoc[] explain the kernels, and the xref:reference/kernels-status-matrix.adoc[status matrix] shows which targets have been measured.

`m` is the number of rows of activations: 1 when generating a token, and the batch's length when reading a prompt.
GOPS is 10^9^ multiplications or additions a second, and GB/s counts the bytes of weights.
Unless a figure says otherwise, each side runs in the faster of its layouts: file order, or prepared.
ggml is timed both bare and through the native provider, and the faster of the two counts.

";

const MODELS: &str = "\
An engine on our kernels and its baseline take turns, each in a process of its own, and every figure is the highest of any turn.
A turn times a prompt of 512 tokens, then 128 tokens one at a time, both after `Depth` positions.
Memory is the peak resident set, which includes the mapped model.
Pairs are for the prompt and for generation.
The limit is the longer of two times: the products with weights at the machine's peak, or one read of those weights from memory.
It leaves out attention, so it is out of reach at depth.
It is measured after the turns, and a shared machine's bandwidth swings, so a share can pass 100%.

";

const ATTENTION: &str = "\
GOPS counts both products, over the positions that each token sees.
The limit is the longer of two times: those operations at the f32 peak, or one read of the keys and values from memory.
Keys and values that fit the processor's cache stay there between calls, and can then exceed it.
Views are `[positions, key heads, length]`, which ggml's fused attention reads too. Its unfused attention has its values transposed beforehand.
The ratio and the share take each side's faster figure.

include::partial$generated/attention.adoc[]
";

pub fn generate(out: &mut Generated, speeds: &Speeds) -> Result<()> {
    for (name, table) in PARTIALS {
        out.add(&format!("partials/generated/{name}.adoc"), speeds.for_each_cpu(table))?;
    }
    let mut sweeps = String::new();
    for snapshot in &speeds.snapshots {
        sweeps += &charts(out, snapshot)?;
        let rows: Vec<_> = snapshot.rows.iter().collect();
        let tables = speeds::distinct(&rows, |case| case.threads)
            .into_iter()
            .filter_map(|count| figures::formats(snapshot, count));
        sweeps.extend(tables.map(|table| table + "\n"));
    }
    let sections = [
        ("models", "Whole models", MODELS.to_owned() + &speeds.for_each_cpu(models::all)),
        ("formats", "Every format", if sweeps.is_empty() { speeds::NOT_MEASURED.to_owned() } else { sweeps }),
        ("f32", "Dense F32", "include::partial$generated/f32-peers.adoc[]\n".to_owned()),
        ("exact", "Exact precision", speeds.for_each_cpu(figures::exact)),
        ("batched", "Batched products", speeds.for_each_cpu(figures::batched)),
        ("indexed", "Indexed products", speeds.for_each_cpu(figures::indexed)),
        ("attention", "Attention", ATTENTION.to_owned()),
        ("method", "Method and machines", speeds.for_each_cpu(|snapshot| Some(method(snapshot)))),
    ];
    let sections = sections.map(|(anchor, title, body)| format!("\n[#{anchor}]\n== {title}\n\n{}\n", body.trim_end()));
    let headlines = speeds.for_each_cpu(headline::table);
    out.add("pages/reference/performance.adoc", format!("{INTRODUCTION}{headlines}{}", sections.concat()))
}

/// Adds the charts of one CPU, and returns the paragraph that shows them.
fn charts(out: &mut Generated, snapshot: &Snapshot) -> Result<String> {
    let mut images = String::new();
    for format in FEATURED {
        let mut rows = speeds::sweep(snapshot, 1);
        rows.retain(|row| row.case.format == format);
        let untuned = rows.iter().flat_map(|row| &row.timings).any(|timing| timing.untuned);
        let title = format!("{format}: GOPS on one thread{}", if untuned { ", beside an untuned ggml" } else { "" });
        if let Some(svg) = chart::draw(&title, &rows) {
            let path = format!("generated/{}.svg", adoc::slug(&format!("{} {format}", snapshot.cpu.model)));
            out.add(&format!("images/{path}"), svg)?;
            images += &format!("image:{path}[{format}: speed against m]\n");
        }
    }
    let caption = format!(".Speed against m, beside ggml and the machine's limit: {}", text(&snapshot.cpu.model));
    Ok(if images.is_empty() { images } else { format!("{caption}\n{images}\n") })
}

fn method(snapshot: &Snapshot) -> String {
    let cpu = &snapshot.cpu;
    let mut section = format!("=== {}\n\n{}\n\n", text(&cpu.model), prose(&snapshot.method));
    section += &format!(
        "* CPU: {}, {}, {}\n",
        text(&cpu.architecture),
        speeds::threads(cpu.threads),
        text(&cpu.capabilities.join(", "))
    );
    section += &format!("* Compiler: {}\n", text(&snapshot.compiler));
    for (name, peer) in &snapshot.peers {
        section += &format!("* Peer: {} {}", text(name), text(&peer.version));
        if !peer.features.is_empty() {
            section += &format!(", built with {}", text(&peer.features.join(", ")));
        }
        if !peer.missing_features.is_empty() {
            section += &format!("; *untuned*, as it lacks {}", text(&peer.missing_features.join(", ")));
        }
        section += "\n";
    }
    let mut spreads: Vec<_> =
        snapshot.rows.iter().flat_map(|row| &row.timings).map(|timing| 100.0 * timing.spread).collect();
    spreads.sort_by(f64::total_cmp);
    if let Some(worst) = spreads.last() {
        let typical = spreads[spreads.len() / 2];
        section += &format!(
            "* Spread: the median round is {typical:.1}% slower than the best in a typical timing, and {worst:.0}% in the worst\n"
        );
    }
    if let Some(nanoseconds) = snapshot.dispatch_nanoseconds {
        section += &format!("* One call through the dispatcher, to a kernel that does nothing: {nanoseconds:.0} ns\n");
    }
    if snapshot.limits.is_empty() {
        return section;
    }
    let limits = snapshot.limits.iter().map(|limits| {
        let peaks = [limits.f32_gops, limits.int8_gops].map(number);
        [[limits.threads.to_string(), format!("{:.1}", limits.read_gb_per_second)], peaks].concat()
    });
    let headings = [">Threads", ">Reads from memory, GB/s", ">f32 peak, GOPS", ">int8 peak, GOPS"];
    format!("{section}\n.The machine's measured limits\n{}", adoc::table(&headings, limits))
}
