//! Beside llama.cpp's own tools, which are in the folder that `KERNELS_LLAMA_TOOLS` names.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use kernel_dispatch::Format;
use kernel_gguf::test_support::Writer;

use super::{importance, noise, with_noise};
use crate::Folder;

impl Folder {
    /// Runs a tool, and gives whether it succeeded and all that it printed.
    fn try_llama(&self, line: &str) -> (bool, String) {
        let tools = std::env::var_os("KERNELS_LLAMA_TOOLS").expect("KERNELS_LLAMA_TOOLS names llama.cpp's bin folder");
        let mut words = line.split_whitespace();
        let tool = std::path::absolute(Path::new(&tools).join(words.next().unwrap())).unwrap();
        let output = Command::new(tool).args(words).current_dir(&self.0).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }

    #[track_caller]
    fn llama(&self, line: &str) -> String {
        let (succeeded, printed) = self.try_llama(line);
        assert!(succeeded, "{line}: {printed}");
        printed
    }

    /// The format that llama-quantize chooses for each tensor of `model.gguf` that it converts.
    fn their_formats(&self, options: &str, mix: &str) -> HashMap<String, String> {
        let printed = self.llama(&format!("llama-quantize --dry-run {options} model.gguf {mix}"));
        // [ 1/ 9] NAME - [SHAPE], type = f32, size = 1.00 MiB -> 0.14 MiB (FORMAT)
        let choice = |line: &str| {
            let (start, format) = line.strip_suffix(')')?.rsplit_once("MiB (")?;
            Some((start.split_once("] ")?.1.split(' ').next()?.into(), format.to_uppercase()))
        };
        printed.lines().filter_map(choice).collect()
    }
}

fn keys(architecture: &str, layers: u32, key_heads: u32, experts: u32) -> Writer {
    let counts = [
        ("block_count", layers),
        ("context_length", 64),
        ("embedding_length", 256),
        ("feed_forward_length", 96),
        ("attention.head_count", 8),
        ("attention.head_count_kv", key_heads),
        ("expert_count", experts),
        ("expert_used_count", experts.min(2)),
    ];
    let model = Writer::new().key("general.architecture", architecture);
    let model = counts.iter().fold(model, |model, (key, count)| model.key(&format!("{architecture}.{key}"), *count));
    let model = model.key(&format!("{architecture}.attention.layer_norm_epsilon"), 1e-5_f32);
    model.key(&format!("{architecture}.attention.layer_norm_rms_epsilon"), 1e-5_f32)
}

/// Zeros, since only names and shapes decide. `each` is in every layer, and `once` is not.
fn outline(model: Writer, layers: u32, each: &[&str], once: &[&str], row_len: usize) -> Folder {
    let layered = (0..layers).rev().flat_map(|layer| each.iter().map(move |name| format!("blk.{layer}.{name}")));
    Folder::with(&layered.chain(once.iter().map(|&name| name.into())).fold(model, |model, name| {
        let shape = &[2, 2, row_len][usize::from(!name.ends_with("_exps"))..];
        let zeros = vec![0; 4 * shape.iter().product::<usize>()];
        model.tensor(&format!("{name}.weight"), Format::F32, shape, &zeros)
    }))
}

fn outlines() -> Vec<(&'static str, Folder)> {
    let dense = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];
    let sparse = ["attn_k", "attn_v", "attn_output", "ffn_gate_inp", "ffn_up_exps", "ffn_down_exps", "ffn_down_shexp"];
    let (tied, untied) = (["token_embd"], ["token_embd", "output"]);
    let odd = ["position_embd", "attn_norm", "ssm_conv1d", "time_mix_w1", "blk.0.time_mix_key", "per_layer_token_embd"];
    vec![
        ("dense", outline(keys("llama", 19, 8, 0), 19, &dense, &[&untied[..], &odd].concat(), 256)),
        ("grouped", outline(keys("llama", 9, 2, 0), 9, &["attn_kv_b", "ffn_down"], &tied, 256)),
        ("70B", outline(keys("llama", 80, 4, 0), 80, &["attn_v"], &untied, 256)),
        ("8 experts", outline(keys("llama", 16, 2, 8), 16, &sparse, &untied, 256)),
        ("16 experts", outline(keys("llama", 8, 8, 16), 8, &sparse, &untied, 256)),
        ("Falcon", outline(keys("falcon", 17, 1, 0), 17, &["attn_qkv", "attn_output", "ffn_down"], &untied, 256)),
        ("rows of 576", outline(keys("llama", 8, 4, 0), 8, &["attn_v", "ffn_up", "ffn_down"], &untied, 576)),
    ]
}

#[test]
#[ignore = "needs llama.cpp: KERNELS_LLAMA_TOOLS=DIR cargo test -p kernel-cli -- --ignored llama_cpp"]
fn every_mix_has_llama_cpps_formats_and_file_type() {
    let outlines = outlines();
    let usage = outlines[0].1.try_llama("llama-quantize --help").1;
    let mixes = usage.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [number, "or", name, ..] => Some((name, number.parse::<u32>().ok()?)),
        _ => None,
    });
    let mixes: Vec<_> = mixes.collect();
    assert!(mixes.len() >= 35, "{usage}");
    // Only the first model is also tried with importance.
    outlines[0].1.save("imatrix.gguf", &importance::gguf("blk.0.attn_q.weight", &[1.0; 256], &[1.0]));
    let plain = outlines.iter().map(|outline| (outline, false));
    for ((model, folder), weighted) in plain.chain([(&outlines[0], true)]) {
        let [theirs, ours] = if weighted { ["--imatrix imatrix.gguf", "--importance imatrix.gguf"] } else { [""; 2] };
        // llama.cpp has no substitute for Q1_0, and fails.
        for &(mix, file_type) in mixes.iter().filter(|(mix, _)| (*model, *mix) != ("rows of 576", "Q1_0")) {
            let (theirs, ours) = (folder.their_formats(theirs, mix), format!("quantize model.gguf --mix {mix} {ours}"));
            let report = folder.json(&format!("{ours} --dry-run"));
            assert_eq!(report["file_type"], file_type, "{mix}");
            for row in report["tensors"].as_array().unwrap() {
                let expected = theirs.get(row["name"].as_str().unwrap()).map_or("F32", String::as_str);
                assert_eq!(row["format"], expected, "{} of the {model} model: {ours}", row["name"]);
            }
        }
    }
}

/// One layer of four experts, whose tokens are bytes.
fn runnable_model() -> Folder {
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let tokens: Vec<_> = ["<unk>", "<s>", "</s>"].map(String::from).into_iter().chain(bytes).collect();
    let model = keys("llama", 1, 2, 4).key("tokenizer.ggml.model", "llama").key("tokenizer.ggml.tokens", tokens);
    let model = model.key("tokenizer.ggml.token_type", [vec![2, 3, 3], vec![6_i32; 256]].concat());
    let norms = ["output_norm.weight", "blk.0.attn_norm.weight", "blk.0.ffn_norm.weight"];
    let model = norms.iter().fold(model, |model, name| model.f32_tensor(name, &[256], &[0.05; 256]));
    let matrices: [(_, &[_]); _] = [
        ("token_embd.weight", &[259, 256]),
        ("blk.0.attn_q.weight", &[256, 256]),
        ("blk.0.attn_k.weight", &[64, 256]),
        ("blk.0.attn_v.weight", &[64, 256]),
        ("blk.0.attn_output.weight", &[256, 256]),
        ("blk.0.ffn_gate_inp.weight", &[4, 256]),
        ("blk.0.ffn_gate_exps.weight", &[4, 96, 256]),
        ("blk.0.ffn_up_exps.weight", &[4, 96, 256]),
        ("blk.0.ffn_down_exps.weight", &[4, 256, 96]),
    ];
    let folder = Folder::with(&with_noise(model, &matrices));
    folder.save("text", &noise(200).iter().map(|value| (109.0 + 12.0 * value) as u8).collect::<Vec<_>>());
    folder
}

#[test]
#[ignore = "needs llama.cpp: KERNELS_LLAMA_TOOLS=DIR cargo test -p kernel-cli -- --ignored llama_cpp"]
fn llama_cpps_shards_and_importance_give_a_model_that_it_runs() {
    const RUN: &str = "--file text --ctx-size 64 --batch-size 64 --threads 1";
    let folder = runnable_model();
    // The tool can exit before its last lines are printed, so its file is read instead.
    let predictions = |model: &str| {
        folder.llama(&format!("llama-perplexity --model {model} {RUN} --kl-divergence-base logits"));
        last_log_probabilities(&folder.load("logits"))
    };
    let exact = predictions("model.gguf");
    folder.llama("llama-gguf-split --split-max-tensors 8 model.gguf part");
    for layout in ["gguf", "dat"] {
        folder.llama(&format!("llama-imatrix --model model.gguf {RUN} --output-format {layout} -o imatrix.{layout}"));
        let options = format!("--mix Q5_K_M --importance imatrix.{layout}");
        let report = folder.json(&format!("quantize part-00001-of-00002.gguf out.gguf {options}"));
        let weighted = report["tensors"].as_array().unwrap().iter().filter(|row| row["importance"] == true);
        assert_eq!(weighted.count(), 7, "{report}");
        let distance = |others: &[f32]| exact.iter().zip(others).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
        let error = distance(&predictions("out.gguf")) / distance(&[-(259_f32.ln()); 259]);
        assert!(error > 0.0 && error < 0.1, "{error} of the distance to an even guess");
    }
}

/// A file of logits ends with the last token's: a step and a base as f32, and a 16-bit code for each of 260 places.
fn last_log_probabilities(file: &[u8]) -> Vec<f32> {
    let (floats, codes) = file[file.len() - 8 - 2 * 260..].split_at(8);
    let [step, base] = [0, 1].map(|at| f32::from_le_bytes(floats.as_chunks().0[at]));
    codes.as_chunks().0[..259].iter().map(|&code| base + step * f32::from(u16::from_le_bytes(code))).collect()
}
