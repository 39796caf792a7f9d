//! What each architecture's tensors become. The expected formats are those that llama-quantize 1.0 chooses.

use kernel_gguf::test_support::Writer;

use super::{of_architecture, quantize, with_zeros};
use crate::{Folder, text};

#[test]
fn small_tensors_and_those_that_need_floats_are_kept_where_llama_cpp_keeps_them() {
    for (architecture, kept, converted) in [
        ("clip", "a.blk.0.conv_dw a.conv1d.1 a.gen.wav.quant.in v.conv2d_spatial", "mm.a.conv1d.1 a.blk.0.ffn_up"),
        ("qwen4exp", "blk.0.engram_gate position_embd", "blk.0.hc_fn blk.0.attn_gate blk.0.ffn_router_down"),
        ("limite", "blk.0.attn_gate blk.0.attn_ve_gate blk.0.mudd_up", "blk.0.attn_q"),
        ("inkling2_loop", "blk.0.attn_k_conv blk.0.ffn_clip blk.0.attn_res_query blk.0.loop_in", "blk.0.attn_q"),
        ("zaya1", "blk.0.ffn_router_down blk.0.cca_conv_grp", "blk.0.attn_q"),
        ("metis16", "depth_mem_q cont_up stream_embd blk.0.hc_fn blk.0.ffn_exp_embd", "blk.0.cont_up"),
        ("kimi-k31", "blk.0.indexer.attn_k blk.0.indexer.proj", "blk.0.attn_k_b"),
        ("xing4_0", "blk.0.hc_attn_fn", "blk.0.indexer.proj"),
        ("vllm-decision2", "decision.head", "blk.0.decision.head"),
    ] {
        let stems = kept.split(' ').map(|stem| (stem, "F32")).chain(converted.split(' ').map(|stem| (stem, "Q8_0")));
        let (stems, expected): (Vec<_>, Vec<_>) = stems.unzip();
        let model = with_zeros(of_architecture(architecture, 1), &stems, &[2, 32]);
        assert_eq!(Folder::with(&model).formats("--mix Q8_0"), expected, "{architecture}");
    }
}

#[test]
fn merged_projections_and_sensitive_matrices_get_their_extra_bits() {
    let stems = ["blk.0.attn_qkv_gate", "blk.0.ffn_latent_up", "blk.0.attn_gate"];
    for (architecture, expected) in [("qwen35", ["Q5_K", "Q3_K", "Q3_K"]), ("muse-spark", ["Q5_K", "Q8_0", "Q8_0"])] {
        let model = with_zeros(of_architecture(architecture, 1), &stems, &[2, 256]);
        assert_eq!(Folder::with(&model).formats("--mix Q3_K_M"), expected);
    }
}

#[test]
fn mxfp4_moe_gives_four_bits_to_experts_and_not_to_stacks_of_heads() {
    let stems = ["blk.0.attn_k_b", "blk.0.ffn_up_exps", "blk.0.ffn_down_chexps"];
    let model = with_zeros(with_zeros(of_architecture("deepseek2", 1), &stems, &[2, 2, 32]), &["output"], &[2, 32]);
    assert_eq!(Folder::with(&model).formats("--mix MXFP4_MOE"), ["Q8_0", "MXFP4", "MXFP4", "Q8_0"]);
}

#[test]
fn layers_that_run_twice_count_twice() {
    let model = |architecture| -> Writer {
        let keys = of_architecture(architecture, 4).key(&format!("{architecture}.num_loops"), 2_u32);
        with_zeros(keys, &["blk.0.ffn_down"], &[2, 256])
    };
    // The first eighth of four layers is empty.
    assert_eq!(["llama", "nanbeige"].map(|it| Folder::with(&model(it)).formats("--mix Q4_K_S")), [["Q4_K"], ["Q5_K"]]);
}

#[test]
fn in_an_unknown_architecture_only_known_roles_are_converted_and_the_others_are_named() {
    let stems = ["token_embd", "blk.0.ffn_up", "blk.0.ffn_gate_taps", "blk.1.ffn_gate_taps", "novel.attn_q"];
    let folder = Folder::with(&with_zeros(of_architecture("unheard-of", 2), &stems, &[2, 32]));
    for target in ["--mix Q8_0", "--format Q8_0"] {
        assert_eq!(folder.formats(target), ["Q8_0", "Q8_0", "F32", "F32", "F32"]);
    }
    let output = folder.run(&quantize("--mix Q8_0"));
    for words in
        [r#"architecture "unheard-of""#, r#""blk.0.ffn_gate_taps.weight" and 1 like it, "novel.attn_q.weight""#]
    {
        assert!(text(&output.stderr).contains(words), "{}", text(&output.stderr));
    }
    assert_eq!(folder.formats("--mix Q8_0 --tensor taps=Q4_0"), ["Q8_0", "Q8_0", "Q4_0", "Q4_0", "F32"]);
}
