use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use clap::Parser;
use kernel_candle::Format;
use kernel_gguf::Gguf;
use kernel_gguf::test_support::Writer;
use kernel_harness::Sequence;

use crate::Command;
use crate::model::Llama;
use crate::types::{Ours, Stock, Types};

const TOKENS: [u32; 9] = [3, 1, 4, 1, 5, 9, 2, 6, 39];

/// Two layers of four heads on two key heads, with tied embeddings of 40 tokens.
fn tiny(format: Format, dtype: GgmlDType) -> Writer {
    let mut file = Writer::new().key("general.architecture", "llama");
    for (name, size) in [("block_count", 2u32), ("context_length", 16), ("embedding_length", 32)] {
        file = file.key(&format!("llama.{name}"), size);
    }
    file = file.key("llama.attention.head_count", 4u32).key("llama.attention.head_count_kv", 2u32);
    file = file.key("llama.feed_forward_length", 64u32).key("llama.attention.layer_norm_rms_epsilon", 1e-5f32);
    file = file.f32_tensor("output_norm.weight", &[32], &[1.0; 32]);
    let mut matrices = vec![("token_embd.weight".to_owned(), [40, 32])];
    for layer in 0..2 {
        let name = |part| format!("blk.{layer}.{part}.weight");
        file = file.f32_tensor(&name("attn_norm"), &[32], &[1.5; 32]).f32_tensor(&name("ffn_norm"), &[32], &[0.5; 32]);
        let attention = [("attn_q", [32, 32]), ("attn_k", [16, 32]), ("attn_v", [16, 32]), ("attn_output", [32, 32])];
        let feed_forward = [("ffn_gate", [64, 32]), ("ffn_up", [64, 32]), ("ffn_down", [32, 64])];
        matrices.extend(attention.into_iter().chain(feed_forward).map(|(part, shape)| (name(part), shape)));
    }
    matrices.into_iter().zip(0..).fold(file, |file, ((name, [n, k]), seed)| {
        let values = Tensor::from_vec(kernel_testkit::activations(n * k, seed), (n, k), &Device::Cpu).unwrap();
        let rounded = QTensor::quantize(&(values / (k as f64).sqrt()).unwrap(), dtype).unwrap();
        file.tensor(&name, format, &[n, k], &rounded.data().unwrap())
    })
}

fn logits(model: &mut Llama<impl Types>, tokens: &[u32], batch: usize) -> anyhow::Result<Vec<f32>> {
    model.check_room(tokens.len())?;
    let mut logits = vec![0.0; tokens.len() * model.vocabulary];
    for (tokens, logits) in tokens.chunks(batch).zip(logits.chunks_mut(batch * model.vocabulary)) {
        model.feed(tokens, logits)?;
    }
    Ok(logits)
}

fn ours(file: &Gguf) -> anyhow::Result<Llama<Ours<'_>>> {
    Llama::load(file, Ours { file, cache: Format::F32 })
}

#[test]
fn both_sets_of_types_give_the_same_logits_and_forget_the_same_tokens() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let file = tiny(Format::F32, GgmlDType::F32).f32_tensor(
        "output.weight",
        &[40, 32],
        &kernel_testkit::activations(1280, 99),
    );
    std::fs::write(&path, file.finish()).unwrap();
    let file = Gguf::open(&path).unwrap();
    let (mut ours, mut stock) = (ours(&file).unwrap(), Llama::load(&file, Stock::open(&path).unwrap()).unwrap());
    for kept in [5, 0, 0] {
        let (ours_now, stock_now) = (logits(&mut ours, &TOKENS, 4).unwrap(), logits(&mut stock, &TOKENS, 4).unwrap());
        assert!(stock_now.len() == 9 * 40 && stock_now.iter().any(|logit| logit.abs() > 1.0));
        assert!(ours_now.iter().zip(&stock_now).all(|(a, b)| (a - b).abs() < 1e-3), "{ours_now:?} {stock_now:?}");
        ours.truncate(kept).and_then(|()| stock.truncate(kept)).unwrap();
    }
}

#[test]
fn the_batch_size_changes_no_bit() {
    let file = Gguf::from_bytes(tiny(Format::Q8_0, GgmlDType::Q8_0).finish()).unwrap();
    let [one, four, all] = [1, 4, 9].map(|batch| logits(&mut ours(&file).unwrap(), &TOKENS, batch).unwrap());
    assert!(one == four && one == all);
}

#[test]
fn models_and_tokens_that_it_would_get_wrong_are_refused() {
    let plain = || tiny(Format::F32, GgmlDType::F32);
    for (file, tokens, reason) in [
        (plain().key("llama.rope.scaling.factor", 4f32), &[1][..], "llama.rope.scaling.factor"),
        (plain().key("llama.rope.dimension_count", 4u32), &[1], "not 4 of 8 values"),
        (plain().f32_tensor("blk.0.attn_q.bias", &[32], &[1.0; 32]), &[1], "blk.0.attn_q.bias"),
        (plain().f32_tensor("rope_freqs.weight", &[4], &[0.0; 4]), &[1], "not finite"),
        (plain().f32_tensor("output.weight", &[1, 32], &[0.0; 32]), &[1], "has shape [1, 32], not [40, 32]"),
        (plain().key("llama.rope.scaling.type", "none"), &[40], "40 is out of range"),
        (plain(), &[1; 17], "room for 16 tokens, not 17"),
    ] {
        let file = Gguf::from_bytes(file.finish()).unwrap();
        let error = format!("{:#}", ours(&file).and_then(|mut model| logits(&mut model, tokens, 8)).unwrap_err());
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn the_logits_command_reads_ids_as_editors_save_them_and_writes_a_row_for_each() {
    let folder = tempfile::tempdir().unwrap();
    let [ids, output] = ["ids.txt", "y.npy"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    let file = Gguf::from_bytes(tiny(Format::F32, GgmlDType::F32).finish()).unwrap();
    std::fs::write(&ids, "\u{feff}3 1\r\n4\r\n").unwrap();
    let command = Command::parse_from(["llama", "logits", "model.gguf", "--tokens", &ids, "--output", &output]);
    command.run(ours(&file).unwrap()).unwrap();
    let written = kernel_harness::npy::read_floats(std::fs::File::open(&output).unwrap()).unwrap();
    assert_eq!(written.shape(), [3, 40]);
    assert_eq!(written.values(), logits(&mut ours(&file).unwrap(), &[3, 1, 4], 3).unwrap());

    std::fs::write(&ids, "3, 1").unwrap();
    let error = format!("{:#}", command.run(ours(&file).unwrap()).unwrap_err());
    assert!(error.contains("\"3,\" on line 1 is no token id"), "{error}");
}
