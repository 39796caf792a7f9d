//! `info`, `explain` and `bench`.

use kernel_dispatch::{Device, Format};
use kernel_gguf::test_support::Writer;
use serde_json::json;

use crate::{Folder, text};

const HOSTILE: &str = "\x1b[2J\u{9b}\n\u{202e}\u{e0001}\"é";

fn model() -> Folder {
    let model = Writer::new().tensor("up", Format::Q8_0, &[2, 32], &[0; 68]).f32_tensor(HOSTILE, &[2], &[0.0; 2]);
    let model = model.tensor("experts", Format::Q8_0, &[3, 2, 32], &[0; 204]).raw_tensor("odd", 36, &[1, 4], 0);
    Folder::with(&model.raw_tensor("vast", 0, &[0, 1 << 60], 0))
}

#[test]
fn info_shows_the_capabilities_and_the_tier_cap() {
    let folder = model();
    let info = folder.json("info --threads 3");
    assert_eq!(info["capabilities"], json!(Device::host().capabilities()));
    assert_eq!((&info["max_tier"], &info["threads"]), (&json!(null), &json!(3)));

    let lowest = info["tiers"].as_array().unwrap().last().unwrap()["tier"].as_str().unwrap();
    assert_eq!(folder.json(&format!("info --max-tier {lowest}"))["max_tier"], lowest);
    let capped = folder.command("info").env("KERNELS_MAX_TIER", lowest).output().unwrap().stdout;
    assert!(text(&capped).contains(&format!("tier cap      {lowest}\n")), "{}", text(&capped));
    assert!(text(&capped).contains("all 25 quantised formats"), "{}", text(&capped));
    folder.assert_refused("info --max-tier warp9", "warp9");
}

#[test]
fn explain_gives_each_tensor_a_kernel_or_a_reason() {
    let rows = model().json("explain model.gguf --provider scalar");
    let field = |name: &str| json!(rows.as_array().unwrap().iter().map(|row| &row[name]).collect::<Vec<_>>());
    assert_eq!(field("name"), json!(["up", HOSTILE, "experts", "odd", "vast"]));
    assert_eq!(field("format"), json!(["Q8_0", "F32", "Q8_0", null, "F32"]));
    assert_eq!(field("provider"), json!(["scalar", null, "scalar", null, null]));
    assert_eq!(rows[2]["shape"], json!([3, 2, 32]));
    let key = rows[0]["key"].as_str().unwrap();
    assert!(key.starts_with("matmul(Float32/Dense(4B) contiguous × Float32/Q8_0 blocked) @host"), "{key}");
    assert!(rows[2]["key"].as_str().unwrap().starts_with("indexed"));
    assert!(rows[3]["reason"].as_str().unwrap().contains("type 36"));
}

#[test]
fn info_and_explain_show_the_kernels_of_attention() {
    let info = model().json("info --provider scalar");
    let kernels = info["tiers"][0]["kernels"].as_array().unwrap();
    let formats = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"];
    assert!(kernels.contains(&json!({"operation": "attention", "precision": "exact", "formats": formats})), "{info}");

    let rows = model().json("explain model.gguf --provider scalar --attention");
    assert!(rows[2]["provider"] == "scalar" && rows[2]["key"].as_str().unwrap().starts_with("attention("), "{rows}");
    assert_eq!(rows[0]["reason"], "not [positions, key heads, length]");
}

#[test]
fn names_from_a_file_reach_the_terminal_as_plain_text() {
    let folder = model();
    for arguments in ["explain model.gguf", "explain model.gguf --json"] {
        let output = folder.run(arguments).stdout;
        let plain = |character| matches!(character, ' '..='~' | '\n' | '×' | 'é');
        assert!(text(&output).chars().all(plain), "{:?}", text(&output));
    }
    assert_eq!(text(&folder.run("explain model.gguf").stdout).lines().count(), 6);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let folder = model();
    for arguments in ["info", "explain model.gguf --json", "bench model.gguf", "--help"] {
        let output = folder.command(arguments).stdout(std::io::pipe().unwrap().1).output().unwrap();
        let complaints: Vec<_> = text(&output.stderr).lines().filter(|line| !line.contains("debug build")).collect();
        assert!(output.status.success() && complaints.is_empty(), "{arguments}: {} {complaints:?}", output.status);
    }
}

#[test]
fn bench_of_one_format_and_shape_is_one_object() {
    let timing = model().json("bench --format q4_k --shape 3x40x512 --threads 1 --prepare");
    assert_eq!(
        ["format", "m", "n", "k", "threads"].map(|name| timing[name].to_string()),
        ["\"Q4_K\"", "3", "40", "512", "1"]
    );
    let [seconds, gops, calls] = ["seconds", "gops", "calls"].map(|name| timing[name].as_f64().unwrap());
    assert!(calls >= 2.0 && (seconds * gops * 1e9 - 2.0 * 3.0 * 40.0 * 512.0).abs() < 1e-3, "{timing}");
}

#[test]
fn bench_of_a_model_times_each_distinct_matrix_once() {
    let table = model().run("bench model.gguf").stdout;
    let rows = text(&table).lines().filter(|line| line.starts_with("Q8_0"));
    let shapes: Vec<Vec<_>> = rows.map(|row| row.split_whitespace().skip(1).take(3).collect()).collect();
    assert_eq!(shapes, [["2", "32", "1"], ["2", "32", "32"], ["2", "32", "512"]]);
}

#[test]
fn bench_refuses_what_it_cannot_time() {
    let folder = Folder::with(&Writer::new());
    for (options, words) in [
        ("--format Q9", "IQ4_NL"),
        ("--shape 1x2", "three positive sizes"),
        ("--shape 0x2x32", "three positive sizes"),
        ("--format Q4_K --shape 1x8x576", "rows of 576 values"),
        ("--format F32 --shape 1x4294967296x4294967296", "overflows"),
        ("--format F32 --shape 1x1000000000x1000000000", "not enough memory"),
        ("--format F32 --shape 1000000000000000000x1x1", "not enough memory"),
        ("--format F32 --shape 1x1x1 --cold", "--cold needs"),
        ("model.gguf", "no matrix"),
    ] {
        folder.assert_refused(&format!("bench {options}"), words);
    }
}

#[test]
fn explain_names_a_type_that_no_kernel_multiplies() {
    let rows = Folder::with(&Writer::new().typed_tensor("ids", 26, &[1, 4], &[0; 16])).json("explain model.gguf");
    assert_eq!((&rows[0]["format"], &rows[0]["provider"]), (&json!("I32"), &json!(null)));
}

#[test]
fn every_command_that_opens_a_model_can_do_without_mapping() {
    assert_eq!(model().json("explain model.gguf --no-map"), model().json("explain model.gguf"));
    Folder::with(&Writer::new()).assert_refused("bench model.gguf --no-map", "no matrix");
}
