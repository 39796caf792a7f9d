//! The peak memory of loading a mapped model. It is a program of its own, since the peak is the whole process's.
#![cfg(target_os = "linux")]

use std::fs;

use kernel_dispatch::Format;
use kernel_gguf::Gguf;
use kernel_gguf::test_support::Writer;
use kernel_llama::{Model, Session};

const WIDTH: usize = 1024;
const VOCABULARY: usize = 32 * 1024;
const LAYERS: usize = 4;

/// A model of 67 MB, over half of it the tied embeddings.
fn model_file() -> Vec<u8> {
    let square = kernel_testkit::weights(Format::Q8_0, WIDTH, WIDTH, 1);
    let gains = 1f32.to_le_bytes().repeat(WIDTH);
    let mut file = Writer::new()
        .key("general.architecture", "llama")
        .key("llama.block_count", LAYERS as u32)
        .key("llama.context_length", 8u32)
        .key("llama.embedding_length", WIDTH as u32)
        .key("llama.feed_forward_length", WIDTH as u32)
        .key("llama.attention.head_count", 16u32)
        .key("llama.attention.layer_norm_rms_epsilon", 1e-5f32)
        .tensor("token_embd.weight", Format::Q8_0, &[VOCABULARY, WIDTH], &square.repeat(VOCABULARY / WIDTH))
        .tensor("output_norm.weight", Format::F32, &[WIDTH], &gains);
    for layer in 0..LAYERS {
        for part in ["attn_norm", "ffn_norm"] {
            file = file.tensor(&format!("blk.{layer}.{part}.weight"), Format::F32, &[WIDTH], &gains);
        }
        for part in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"] {
            file = file.tensor(&format!("blk.{layer}.{part}.weight"), Format::Q8_0, &[WIDTH, WIDTH], &square);
        }
    }
    file.finish()
}

fn status_bytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
}

#[test]
fn a_prepared_model_with_tied_embeddings_is_in_memory_once() {
    // This pages in much of the program's own code, which is no part of the model.
    drop(kernel_dispatch::Dispatcher::new());
    let path = tempfile::NamedTempFile::new().unwrap();
    fs::write(&path, model_file()).unwrap();
    let size = fs::metadata(&path).unwrap().len() as f64;
    fs::write("/proc/self/clear_refs", "5").expect("this starts the peak again");
    let before = status_bytes("VmRSS:");

    let file = Gguf::open(path.path()).unwrap();
    let model = Model::load(&file, 2).unwrap();
    let copied = status_bytes("RssAnon:") as f64 / size;
    Session::new(&model, 1).unwrap().feed(&[VOCABULARY as u32 - 1], &mut vec![0.0; VOCABULARY]).unwrap();
    let peak = (status_bytes("VmHWM:") - before) as f64 / size;
    assert!(
        copied > 0.95 && peak < 1.15,
        "{copied:.2} of the model was copied, and the peak was {peak:.2} times its size"
    );
}
