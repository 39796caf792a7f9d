//! What a tensor's name says of it. The facts are those of `llama-quant.cpp` in llama.cpp 1.0.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// Never converted: it is small and sensitive, or no product reads it and its operation takes only floats.
    Kept,
    /// A mix never gives it fewer than 8 bits.
    Sensitive,
    Embedding,
    /// Also the embeddings of a model that has no output matrix, and so uses them as one.
    Output,
    Query,
    Key,
    /// Also a matrix that joins the values' with others.
    Value,
    AttentionOutput,
    Gate,
    Up,
    Down,
    Other,
}

const ANY: &[&str] = &[];

/// In these architectures, a name that contains one of these texts has this role. `^` ties a text to the name's start,
/// and `$` to its end. The first row that applies decides.
#[rustfmt::skip]
const RULES: &[(&[&str], Role, &[&str])] = &[
    // Norms, positions, token types, routers of experts, and a gate that is applied value by value.
    (ANY, Role::Kept, &[
        "_norm.weight", "attn_rel_b.weight", "^position_embd.weight$", "^token_types.weight$", "ffn_gate_inp.weight",
        "ffn_gate_tid2eid.weight", "engram_gate.weight",
    ]),
    // Convolutions.
    (ANY, Role::Kept, &["ssm_conv1d", "shortconv.conv.weight", "conv2d_spatial.weight", "conv_dw", "^a.conv1d."]),
    // Gemma 3n's small matrices, and MiniMax's indexer.
    (ANY, Role::Kept, &["altup", "laurel", "per_layer_model_proj", "indexer.k_proj.weight", "indexer.q_proj.weight"]),
    // RWKV's small matrices.
    (ANY, Role::Kept, &[
        "time_mix_first.weight", "time_mix_w0.weight", "time_mix_w1.weight", "time_mix_w2.weight", "time_mix_v0.weight",
        "time_mix_v1.weight", "time_mix_v2.weight", "time_mix_a0.weight", "time_mix_a1.weight", "time_mix_a2.weight",
        "time_mix_g1.weight", "time_mix_g2.weight", "time_mix_decay_w1.weight", "time_mix_decay_w2.weight",
        "time_mix_lerp_fused.weight",
    ]),
    // Images and sound.
    (ANY, Role::Kept, &[
        ".position_embd", ".rel_pos", ".patch_embd", ".patch_merger", "sam.pos_embd", "sam.neck.", "sam.net_",
        "a.rvq.codebook", "mm.a.code_embd", "^a.gen.wav.quant.",
    ]),
    (&["glm5-next", "metis16", "xing4_0"], Role::Kept, &["hc_"]),
    (&["glm5-next", "kimi-k31"], Role::Kept, &["indexer.attn_q_b", "indexer.attn_k", "indexer.proj"]),
    (&["glm5-next"], Role::Kept, &[
        "indexer_compressor_gate", "indexer_compressor_ape", "ssm_f_a.weight", "ssm_f_b.weight", "ssm_g_a.weight",
        "ssm_g_b.weight", "ssm_beta.weight", "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight",
    ]),
    (&["inkling2", "inkling2_loop"], Role::Kept, &[
        "_conv.weight", "_clip.weight", "_res_query.weight", "attn_rel_bias.weight", ".loop_",
    ]),
    (&["limite"], Role::Kept, &["attn_gate.weight", "attn_ve_gate.weight", "mudd_"]),
    (&["metis16"], Role::Kept, &["^depth_mem_", "^cont_", "stream_embd", "attn_pass_lora", "ffn_exp_embd"]),
    (&["vllm-decision2"], Role::Kept, &["^decision."]),
    (&["zaya1"], Role::Kept, &["ffn_router_", "cca_conv_grp"]),

    (&["glm5-next"], Role::Sensitive, &["attn_q_a", "attn_q_b", "nextn.eh_proj"]),
    (&["muse-spark"], Role::Sensitive, &["ffn_latent", "attn_gate.weight"]),

    (ANY, Role::Output, &["^output.weight$"]),
    (ANY, Role::Embedding, &["^token_embd.weight$", "^per_layer_token_embd.weight$"]),
    (ANY, Role::Value, &["attn_qkv.weight", "attn_qkv_gate.weight", "attn_kv_b.weight", "attn_v.weight"]),
    (ANY, Role::Key, &["attn_k.weight"]),
    (ANY, Role::Query, &["attn_q.weight"]),
    (ANY, Role::AttentionOutput, &["attn_output.weight"]),
    (ANY, Role::Up, &["ffn_up"]),
    (ANY, Role::Gate, &["ffn_gate"]),
    (ANY, Role::Down, &["ffn_down"]),
];

/// The [stems](stem) beside which llama.cpp loads a `.scale`. Many of its graphs ignore the output matrix's.
#[rustfmt::skip]
pub(super) const SCALED: &[&str] = &[
    "attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output", "ffn_gate", "ffn_up", "ffn_down",
    "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps",
];

/// With [`SCALED`], the stems that mean a matrix of a product, or a table of embeddings, in every architecture.
const FAMILIAR: &[&str] =
    &["output", "token_embd", "per_layer_token_embd", "attn_qkv_gate", "attn_kv_b", "ffn_gate_up_exps"];

impl Role {
    pub(super) fn of(architecture: &str, name: &str) -> Self {
        Self::all(architecture, name).next().unwrap_or(Self::Other)
    }

    /// Every role whose rule applies, the first of which is the tensor's own.
    pub(super) fn all(architecture: &str, name: &str) -> impl Iterator<Item = Self> {
        let applies = move |(architectures, _, texts): &&(&[&str], Role, &[&str])| {
            (architectures.is_empty() || architectures.contains(&architecture))
                && texts.iter().any(|text| matches(text, name))
        };
        RULES.iter().filter(applies).map(|&(_, role, _)| role)
    }
}

fn matches(text: &str, name: &str) -> bool {
    match text.strip_prefix('^') {
        Some(start) => start.strip_suffix('$').map_or_else(|| name.starts_with(start), |whole| name == whole),
        None => name.contains(text),
    }
}

/// The `STEM` of `STEM.weight` or `blk.N.STEM.weight`.
pub(super) fn stem(name: &str) -> Option<&str> {
    let in_layer = layer_of(name).and_then(|_| name.splitn(3, '.').nth(2));
    in_layer.unwrap_or(name).strip_suffix(".weight")
}

/// The whole name must be familiar: a new `ffn_gate_taps` may be no matrix at all.
pub(super) fn is_familiar(name: &str) -> bool {
    stem(name).is_some_and(|stem| SCALED.contains(&stem) || FAMILIAR.contains(&stem))
}

/// Other stacks hold the heads of a latent attention, or a convolution's kernel.
pub(super) fn is_experts(name: &str) -> bool {
    name.contains("_exps.") || name.contains("_chexps.")
}

/// The `N` of a name that starts with `blk.N.`.
pub(super) fn layer_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}

/// The `N` of the first `blk.N.` anywhere in a name, as in `enc.blk.3.ffn_up.weight`, and where it stands.
pub(super) fn find_layer(name: &str) -> Option<(usize, Range<usize>)> {
    name.match_indices("blk.").find_map(|(at, start)| {
        let (digits, _) = name[at + start.len()..].split_once('.')?;
        Some((digits.parse().ok()?, at + start.len()..at + start.len() + digits.len()))
    })
}
