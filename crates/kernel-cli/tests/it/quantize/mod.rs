//! `kernels quantize`. A row's expected bytes are the library's for that row alone, whose own tests judge them.

mod architectures;
mod importance;
mod llama_cpp;
mod llama_quantize;
mod mixes;
mod refusals;

use std::fs;

use kernel_dispatch::{Format, Serial};
use kernel_gguf::test_support::Writer;
use kernel_gguf::{Gguf, Value};
use kernel_quantize::Quantizer;
use serde_json::json;

use crate::{Folder, text};

fn quantize(options: &str) -> String {
    format!("quantize model.gguf out.gguf {options}")
}

/// Seeded values in -1..1.
fn noise(len: usize) -> Vec<f32> {
    let states = std::iter::successors(Some(1_u32), |state| Some(state.wrapping_mul(1_664_525).wrapping_add(12_345)));
    states.skip(3).take(len).map(|state| state.cast_signed() as f32 / i32::MAX as f32).collect()
}

fn with_noise(model: Writer, tensors: &[(&str, &[usize])]) -> Writer {
    tensors.iter().fold(model, |model, (name, shape)| model.f32_tensor(name, shape, &noise(shape.iter().product())))
}

/// A matrix `STEM.weight` for each stem.
fn with_zeros(model: Writer, stems: &[&str], shape: &[usize]) -> Writer {
    let zeros = vec![0; 4 * shape.iter().product::<usize>()];
    stems.iter().fold(model, |model, stem| model.tensor(&format!("{stem}.weight"), Format::F32, shape, &zeros))
}

fn of_architecture(name: &str, layers: u32) -> Writer {
    Writer::new().key("general.architecture", name).key(&format!("{name}.block_count"), layers)
}

/// ggml pads the last tensor too.
fn padded(file: &Writer, alignment: usize) -> Vec<u8> {
    let mut bytes = file.finish();
    bytes.resize(bytes.len().next_multiple_of(alignment), 0);
    bytes
}

fn encoded(format: Format, values: &[f32], row_len: usize, importance: Option<&[f32]>) -> Vec<u8> {
    let mut bytes = vec![0; format.row_bytes(values.len()).unwrap()];
    Quantizer::new(format, row_len, importance).unwrap().encode(values, &mut bytes, &Serial).unwrap();
    bytes
}

impl Folder {
    #[track_caller]
    fn quantized(&self, options: &str) -> Gguf {
        self.run(&quantize(options));
        Gguf::from_bytes(self.load("out.gguf")).unwrap()
    }

    /// Each tensor's format in a dry run.
    #[track_caller]
    fn formats(&self, options: &str) -> Vec<String> {
        let report = self.json(&quantize(&format!("{options} --dry-run")));
        report["tensors"].as_array().unwrap().iter().map(|row| row["format"].as_str().unwrap().into()).collect()
    }

    fn file_count(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }
}

#[test]
fn matrices_are_converted_and_all_else_is_kept_as_it_was() {
    let keys = |file_type: u32| {
        let keys = Writer::aligned(64).key("general.file_type", file_type).key("words", vec!["é", ""]).key("n", -1_i16);
        with_noise(keys, &[("norm", &[32])]).typed_tensor("ids", 26, &[1, 32], &[7; 128]).f32_tensor(
            "no",
            &[0, 32],
            &[],
        )
    };
    let folder = Folder::with(&with_noise(keys(0), &[("w", &[2, 3, 64])]));
    folder.run(&quantize("--format q4_0"));
    let expected = keys(2).key("general.quantization_version", 2_u32);
    let expected = expected.tensor("w", Format::Q4_0, &[2, 3, 64], &encoded(Format::Q4_0, &noise(384), 64, None));
    assert_eq!(folder.load("out.gguf"), padded(&expected, 64));
}

#[test]
fn a_tensor_of_many_pieces_has_the_same_bytes_on_any_threads() {
    let shapes: [(_, &[_]); _] = [("tall", &[3000, 96]), ("wide", &[2, (1 << 18) + 32])];
    let folder = Folder::with(&with_noise(Writer::new(), &shapes));
    let models = [1, 3].map(|threads| folder.quantized(&format!("--format BF16 --threads {threads}")));
    for (name, shape) in shapes {
        let expected = encoded(Format::BF16, &noise(shape[0] * shape[1]), shape[1], None);
        assert!(models.iter().all(|model| model.bytes(name).unwrap() == expected), "{name}");
    }
}

#[test]
fn a_split_model_of_half_floats_becomes_one_file() {
    // Both kinds of half float hold these exactly.
    let values: Vec<f32> = noise(64).iter().map(|value| (value * 100.0).round()).collect();
    let folder = Folder::with(&Writer::new());
    for (index, format) in [(0, Format::F16), (1, Format::BF16)] {
        let shard = Writer::new().shard(index, 2, 2);
        let shard = shard.tensor(format.name(), format, &[2, 32], &encoded(format, &values, 32, None));
        folder.save(&format!("m-0000{}-of-00002.gguf", index + 1), &shard.finish());
    }
    folder.run("quantize m-00001-of-00002.gguf out.gguf --format Q8_0");
    let model = Gguf::from_bytes(folder.load("out.gguf")).unwrap();
    assert_eq!(["F16", "BF16"].map(|name| model.bytes(name).unwrap()), [&encoded(Format::Q8_0, &values, 32, None); 2]);
    assert!(model.metadata().iter().all(|(key, _)| !key.starts_with("split")));
    folder.assert_refused("quantize m-00001-of-00002.gguf m-00002-of-00002.gguf --format Q8_0", "replace the input");
}

#[test]
fn the_report_has_each_tensors_format_size_and_error() {
    let folder = Folder::with(&with_noise(Writer::new(), &[("w\x1b", &[4, 64]), ("norm", &[64])]));
    let report = folder.json(&quantize("--format Q4_0"));
    let mut decoded = [0.0; 256];
    Gguf::from_bytes(folder.load("out.gguf")).unwrap().view("w\x1b").unwrap().decode(&mut decoded).unwrap();
    let length = |values: Vec<f32>| values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    let error = length(noise(256).iter().zip(decoded).map(|(given, got)| given - got).collect()) / length(noise(256));
    assert!((report["tensors"][0]["error"].as_f64().unwrap() / error - 1.0).abs() < 1e-5, "{report}");
    let sizes = ["source_bytes", "bytes", "file_bytes", "bits_per_weight"].map(|field| &report[field]);
    assert_eq!(json!(sizes), json!([1280, 144 + 256, folder.load("out.gguf").len(), 10.0]));

    let output = folder.run(&quantize("--format Q4_0"));
    assert_eq!(text(&output.stderr), "[1/2] w\\u{1b} as Q4_0\n[2/2] norm as F32\n");
    let lines = text(&output.stdout).lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let rows =
        [format!("w\\u{{1b}} [4, 64] F32 Q4_0 144 B {:.3}%", 100.0 * error), "norm [64] F32 F32 256 B copied".into()];
    assert_eq!(lines.skip(1).take(2).collect::<Vec<_>>(), rows);
}

#[test]
fn a_dry_run_gives_the_real_sizes_and_writes_nothing() {
    let folder = Folder::with(&with_noise(Writer::new(), &[("w", &[3, 64])]));
    let mut dry = folder.json(&quantize("--format Q5_1 --dry-run"));
    assert_eq!(folder.json("quantize model.gguf --format Q5_1 --dry-run"), dry);
    assert_eq!((folder.file_count(), &dry["error"]), (1, &json!(null)));
    let real = folder.json(&quantize("--format Q5_1"));
    (dry["error"], dry["tensors"][0]["error"]) = (real["error"].clone(), real["error"].clone());
    assert_eq!(dry, real);
}

#[test]
fn a_format_that_does_not_fit_gets_a_substitute_and_a_warning() {
    let folder = Folder::with(&with_noise(Writer::new(), &[("a", &[2, 256]), ("b", &[2, 96]), ("c", &[2, 100])]));
    for (format, substitute) in [("Q4_K", "Q5_0"), ("IQ2_S", "IQ4_NL"), ("NVFP4", "Q4_0"), ("Q8_0", "Q8_0")] {
        assert_eq!(folder.formats(&format!("--format {format}")), [format, substitute, "F16"]);
    }
    let output = folder.run(&quantize("--format Q4_K --dry-run"));
    assert!(text(&output.stderr).contains("stands in: 2 tensors, starting with \"b\""));
    assert!(text(&output.stdout).contains("Q4_K does not fit"));
}

#[test]
fn the_first_override_that_matches_a_matrix_wins() {
    let tensors = [("blk.1.up.weight", &[2, 32][..]), ("blk.1.down.weight", &[2, 32]), ("blk.10.up.weight", &[2, 32])];
    let folder = Folder::with(&with_noise(Writer::new(), &tensors).f32_tensor("blk.1.norm.weight", &[32], &[1.0; 32]));
    let formats = folder.formats(r"--mix Q4_0 --tensor down=f16 --tensor ^blk\.1\.=Q8_0");
    assert_eq!(formats, ["Q8_0", "F16", "Q4_0", "F32"]);
    assert_eq!(folder.formats("--format F16 --tensor *.up*weight=Q5_0"), ["Q5_0", "F16", "Q5_0", "F32"]);
}

#[test]
fn what_llama_cpp_needs_as_floats_is_kept_in_its_models() {
    let matrices =
        ["blk.0.ffn_gate_inp.weight", "blk.0.ffn_up_exps.bias", "blk.0.ssm_a"].map(|name| (name, &[2, 32][..]));
    let model = with_noise(with_noise(Writer::new(), &matrices), &[("row.weight", &[1, 32]), ("a.weight", &[2, 32])]);
    assert_eq!(Folder::with(&model).formats("--format Q8_0"), ["F32", "F32", "Q8_0", "Q8_0", "Q8_0"]);
    let model = model.key("general.architecture", "jamba").key("jamba.block_count", 1_u32);
    assert_eq!(Folder::with(&model).formats("--format Q8_0"), ["F32", "F32", "F32", "F32", "Q8_0"]);
}

#[test]
fn what_is_quantised_is_converted_only_with_the_flag() {
    let (stored, mut values) = (encoded(Format::Q8_0, &noise(64), 32, None), [0.0; 64]);
    let folder = Folder::with(&Writer::new().tensor("w", Format::Q8_0, &[2, 32], &stored));
    folder.assert_refused(&quantize("--format Q4_0"), "tensor \"w\": it is already quantised, as Q8_0");
    assert_eq!(folder.file_count(), 1);
    assert_eq!(folder.quantized("--format Q8_0").bytes("w").unwrap(), stored);
    Format::Q8_0.decode(&stored, &mut values).unwrap();
    let model = folder.quantized("--format Q4_0 --requantize");
    assert_eq!(model.bytes("w").unwrap(), encoded(Format::Q4_0, &values, 32, None));
    assert_eq!(folder.formats("Q4_0 --allow-requantize"), ["Q4_0"]);
    assert_eq!(model.metadata().get::<Value>("general.file_type").unwrap(), Value::Unsigned(2));
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_on_standard_output_is_not_mixed_with_the_report() {
    let folder = Folder::with(&with_noise(Writer::new(), &[("w", &[2, 32])]));
    folder.run(&quantize("--format Q8_0"));
    let output = folder.run("quantize model.gguf /dev/stdout --format Q8_0");
    assert_eq!(output.stdout, folder.load("out.gguf"));
    assert!(text(&output.stderr).contains("bits a weight"));
}

#[cfg(target_os = "linux")]
#[test]
fn the_heap_is_smaller_than_one_row() {
    let folder = Folder::with(&Writer::new().tensor("w", Format::F16, &[1, 1 << 22], &vec![0; 2 << 22]));
    // The limit counts KiB of writable memory, which a mapped model is not. The row has 16 MiB as f32.
    let script = format!("ulimit -d 12288; exec \"$0\" {}", quantize("--format F32 --threads 1"));
    let mut shell = std::process::Command::new("sh");
    let output = shell.args(["-c", &script, env!("CARGO_BIN_EXE_kernels")]).current_dir(&folder.0).output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert!(Gguf::from_bytes(folder.load("out.gguf")).unwrap().bytes("w").unwrap() == vec![0; 4 << 22]);
}
