use kernel_dispatch::Format;
use kernel_llama::{Session, Tokenizer};

use crate::tiny::{CONTEXT, Tiny, VOCABULARY, WIDTH};

fn tiny() -> Tiny {
    Tiny::new(Format::F32)
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, kernel_llama::Error>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_model_that_is_no_plain_llama_is_refused_by_name() {
    for (tiny, words) in [
        (tiny().key("general.architecture", "qwen2\x1b"), r#"architecture "qwen2\u{1b}""#),
        (tiny().key("llama.expert_count", 8u32), "llama.expert_count = 8"),
        (tiny().key("llama.rope.scaling.type", "yarn").key("llama.rope.scaling.factor", 4.0f32), "yarn"),
        (tiny().key("llama.rope.scaling.type", "novel"), "novel"),
        (tiny().key("llama.rope.scaling.attn_factor", 1.2f32), "attn_factor = 1.2"),
        (tiny().key("llama.attention.causal", false), "llama.attention.causal = false"),
        (tiny().key("llama.attention.scale", 0.5f32), "llama.attention.scale = 0.5"),
        (tiny().key("llama.nextn_predict_layers", 1u32), "llama.nextn_predict_layers = 1"),
        (tiny().key("llama.feed_forward_length", vec![96, 64]), "a varying llama.feed_forward_length"),
        (tiny().key("llama.rope.scale_linear", 4.0f32), "llama.rope.scale_linear = 4"),
        (tiny().key("llama.rope.dimension_count", 8u32), "llama.rope.dimension_count = 8"),
        (tiny().tensor("rope_factors_long.weight", &[12]), "rope_factors_long.weight"),
        (tiny().tensor("blk.1.attn_q_norm.weight", &[24]), "blk.1.attn_q_norm.weight"),
        (tiny().tensor("blk.0.attn_qkv.weight", &[192, WIDTH]), "blk.0.attn_qkv.weight"),
        (tiny().tensor("token_embd.scale", &[2]), "token_embd.scale"),
        (tiny().tensor("output.scale", &[1]), "output.scale"),
    ] {
        assert_says(tiny.load(1), words);
    }
}

#[test]
fn metadata_that_contradicts_the_tensors_is_refused() {
    for (tiny, words) in [
        (tiny().key("llama.attention.head_count", 0u32), "head_count is 0"),
        (tiny().key("llama.attention.head_count_kv", 3u32), "4 query heads cannot share 3"),
        (tiny().key("llama.attention.key_length", 1u64 << 31 | 1), "in pairs"),
        (tiny().key("llama.attention.layer_norm_rms_epsilon", f32::NAN), "epsilon is NaN"),
        (tiny().key("llama.rope.freq_base", -1.0f32), "base is -1"),
        (tiny().key("llama.attention.head_count", vec![4]), "1 entries for 2 layers"),
        (tiny().vector("rope_freqs.weight", &[0.0; 12]), "divides a frequency by 0"),
        (tiny().tensor("blk.1.attn_k.bias", &[96]), "blk.1.attn_k.bias has shape [96], not [48]"),
        (tiny().key("llama.block_count", u32::MAX), "blk.2.attn_norm.weight"),
        (tiny().tensor("blk.0.ffn_up.weight", &[32, WIDTH]), "blk.0.ffn_up.weight has shape [32, 64], not [96, 64]"),
    ] {
        assert_says(tiny.load(1), words);
    }
}

#[test]
fn another_kind_of_vocabulary_is_refused_by_name() {
    for (tiny, words) in [
        (tiny().key("tokenizer.ggml.model", "llama"), "the tokenizer \"llama\""),
        (tiny().key("tokenizer.ggml.pre", "tekken"), "the pre-tokenizer \"tekken\""),
        (tiny().key("tokenizer.ggml.suppress_tokens", vec![5]), "tokenizer.ggml.suppress_tokens"),
        (tiny().key("tokenizer.ggml.token_type", vec![1]), "1 entries for 264 tokens"),
        (tiny().key("tokenizer.ggml.merges", vec!["he"]), "the merge \"he\""),
        (tiny().key("tokenizer.ggml.merges", vec!["x y"]), "x y"),
    ] {
        assert_says(Tokenizer::load(&tiny.file()), words);
    }
}

#[test]
fn a_refused_call_leaves_the_session_as_it_was() {
    let model = tiny().load(1).unwrap();
    let (mut session, mut logits) = (Session::new(&model, 2).unwrap(), vec![0.0; 2 * VOCABULARY]);
    assert_says(session.feed(&[1, 264], &mut logits), "token id 264 is out of range: the vocabulary has 264");
    assert_says(session.feed(&[1, 2, 3], &mut logits), "3 tokens do not fit a context of 2");
    assert_says(session.feed(&[1], &mut logits), "at most 1 tokens");
    assert_says(session.feed(&[1, 2], &mut logits[1..]), "not whole rows");
    session.feed(&[1, 2], &mut logits).unwrap();
    assert_eq!(logits, tiny().logits(&[1, 2], 2, 1));
}

#[test]
fn a_session_beyond_the_context_or_the_memory_is_an_error() {
    assert_says(Session::new(&tiny().load(1).unwrap(), CONTEXT + 1), "601 tokens do not fit a context of 600");
    let endless = tiny().key("llama.context_length", usize::MAX as u64).load(1).unwrap();
    assert_says(Session::new(&endless, usize::MAX), "do not fit a context of 2147483647");
    assert_says(Session::with_cache(&endless, i32::MAX as usize, kernel_dispatch::Format::F32), "could not allocate");
}
