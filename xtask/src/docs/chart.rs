//! An SVG chart of speed against `m`, for one format on one CPU.

use kernel_snapshot::Row;

use super::speeds;

const LEFT: f64 = 46.0;
const RIGHT: f64 = 420.0;
const TOP: f64 = 52.0;
const BOTTOM: f64 = 240.0;

struct Series {
    name: &'static str,
    style: &'static str,
    seconds: fn(&Row) -> Option<f64>,
}

const SERIES: [Series; 4] = [
    Series {
        name: "limit",
        style: r##"stroke="#5d6877" stroke-dasharray="2 4""##,
        seconds: |row| Some(row.limit.seconds),
    },
    Series { name: "simd", style: r##"stroke="#0b5cad""##, seconds: |row| Some(row.best("simd")?.seconds) },
    Series {
        name: "in file order",
        style: r##"stroke="#56a3e0" stroke-dasharray="7 4""##,
        seconds: |row| Some(speeds::in_file_order(row, "simd")?.seconds),
    },
    Series { name: "ggml", style: r##"stroke="#d1600b""##, seconds: |row| Some(row.ggml()?.seconds) },
];

/// Draws rows that differ in `m`, which has a logarithmic axis. `None` unless there are two.
pub fn draw(title: &str, rows: &[&Row]) -> Option<String> {
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| row.case.m);
    let log = |row: &Row| (row.case.m as f64).log2();
    let (first, last) = (log(rows.first()?), log(rows.last()?));
    if first == last {
        return None;
    }
    let gops = |series: &Series, row: &Row| Some(row.case.operations() / (series.seconds)(row)? / 1e9);
    let highest = SERIES.iter().flat_map(|series| rows.iter().filter_map(|row| gops(series, row))).fold(1.0, f64::max);
    let step = tick_step(highest);
    let ticks = (highest / step).ceil();
    let x = |row: &Row| LEFT + (RIGHT - LEFT) * (log(row) - first) / (last - first);
    let y = |gops: f64| BOTTOM - (BOTTOM - TOP) * gops / (ticks * step);

    let title = title.replace('&', "&amp;").replace('<', "&lt;");
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"440\" height=\"280\" viewBox=\"0 0 440 280\" \
         font-family=\"sans-serif\" font-size=\"12\" fill=\"#1c2430\">\n<rect width=\"440\" height=\"280\" fill=\"#fff\"/>\n\
         <text x=\"{LEFT}\" y=\"16\" font-weight=\"bold\">{title}</text>\n"
    );
    for value in (0..=ticks as u32).map(|tick| f64::from(tick) * step) {
        svg += &format!("<path d=\"M{LEFT} {:.1}H{RIGHT}\" stroke=\"#e3e7ec\"/>", y(value));
        svg += &label(LEFT - 6.0, y(value) + 4.0, "end", value);
    }
    svg.extend(rows.iter().map(|row| label(x(row), BOTTOM + 16.0, "middle", row.case.m)));
    svg += &label(LEFT.midpoint(RIGHT), BOTTOM + 33.0, "middle", "m, the rows of activations");
    let mut legend = LEFT;
    for series in &SERIES {
        let points: Vec<_> =
            rows.iter().filter_map(|row| Some(format!("{:.1} {:.1}", x(row), y(gops(series, row)?)))).collect();
        if !points.is_empty() {
            let (points, style) = (points.join("L"), series.style);
            svg += &format!("<path d=\"M{legend} 33h20M{points}\" fill=\"none\" stroke-width=\"2\" {style}/>");
            svg += &label(legend + 25.0, 37.0, "start", series.name);
            legend += 44.0 + 6.0 * series.name.len() as f64;
        }
    }
    Some(svg + "</svg>\n")
}

fn label(x: f64, y: f64, anchor: &str, text: impl std::fmt::Display) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{text}</text>\n")
}

/// The least of 1, 2, 5, 10, 20, 50 and so on that reaches `highest` in eight ticks.
fn tick_step(highest: f64) -> f64 {
    let mut steps = (0..9).flat_map(|power| [1, 2, 5].map(|digit| f64::from(digit * 10_u32.pow(power))));
    steps.find(|step| step * 8.0 >= highest).unwrap_or(highest)
}
