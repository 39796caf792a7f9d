//! Which tensors are quantised, and what they get if a format's blocks do not fit. The names and the substitutes are
//! those of llama.cpp with ggml 0.26.

use anyhow::Result;
use kernel_dispatch::Format;
use kernel_gguf::{Gguf, TensorInfo};

/// A matrix stays as it is if its name has one of these. It is small and sensitive, or no product reads it.
#[rustfmt::skip]
const KEPT: &[&str] = &[
    // Norms, positions and routers of experts.
    "_norm.weight", "attn_rel_b.weight", "ffn_gate_inp.weight", "ffn_gate_tid2eid.weight",
    // Gemma 3n, convolutions and MiniMax's indexer.
    "altup", "laurel", "per_layer_model_proj", "ssm_conv1d", "shortconv.conv.weight", "indexer.k_proj.weight",
    "indexer.q_proj.weight",
    // Images and sound.
    ".position_embd", ".rel_pos", ".patch_embd", ".patch_merger", "sam.pos_embd", "sam.neck.", "sam.net_",
    "a.rvq.codebook", "mm.a.code_embd",
];

/// The same for RWKV, as `time_mix_NAME.weight`.
const KEPT_TIME_MIXES: &[&str] =
    &["first", "w0", "w1", "w2", "v0", "v1", "v2", "a0", "a1", "a2", "g1", "g2", "decay_w1", "decay_w2", "lerp_fused"];

#[rustfmt::skip]
const KEPT_IN_GLM5_NEXT: &[&str] = &[
    "hc_", "indexer.attn_q_b", "indexer.attn_k", "indexer.proj", "indexer_compressor_gate", "indexer_compressor_ape",
    "ssm_f_a.weight", "ssm_f_b.weight", "ssm_g_a.weight", "ssm_g_b.weight", "ssm_beta.weight", "attn_kv_a_mqa.weight",
    "attn_k_b.weight", "attn_v_b.weight",
];

/// Tells the matrices of weights from a file's other tensors.
pub struct Matrices<'a> {
    pub architecture: &'a str,
    /// The number of layers, if the file states it as a model for llama.cpp does.
    pub layers: Option<usize>,
}

impl<'a> Matrices<'a> {
    pub fn of(model: &'a Gguf) -> Result<Self> {
        let architecture = model.metadata().optional("general.architecture")?.unwrap_or_default();
        let layers = model.metadata().optional(&format!("{architecture}.block_count"))?;
        Ok(Self { architecture, layers })
    }

    pub fn contains(&self, tensor: &TensorInfo) -> bool {
        let name = tensor.name();
        let (Some(_), Some(1..), [outer @ .., _]) = (tensor.format(), tensor.byte_len(), tensor.shape()) else {
            return false;
        };
        // llama.cpp takes one row for a vector, and needs floats in whatever is not called a weight.
        let is_matrix = match self.layers.is_some() || self.architecture == "clip" {
            true => name.ends_with("weight") && outer.iter().any(|&len| len > 1),
            false => !outer.is_empty() && !name.ends_with(".bias") && !name.ends_with(".scale"),
        };
        is_matrix && !self.is_kept(name)
    }

    fn is_kept(&self, name: &str) -> bool {
        let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let time_mix = name.rsplit_once("time_mix_").and_then(|(_, rest)| rest.strip_suffix(".weight"));
        ["position_embd.weight", "token_types.weight"].contains(&name)
            || has_any(KEPT)
            || time_mix.is_some_and(|part| KEPT_TIME_MIXES.contains(&part))
            || (self.architecture == "glm5-next" && has_any(KEPT_IN_GLM5_NEXT))
    }
}

/// `wanted` if its blocks divide the row, else a format in blocks of 32 that is no coarser, else F16.
pub fn fitting(wanted: Format, row_len: usize) -> Format {
    let substitute = match wanted.name() {
        "Q6_K" => Format::Q8_0,
        "Q5_K" => Format::Q5_1,
        "Q4_K" => Format::Q5_0,
        name if name.starts_with("IQ") => Format::IQ4_NL,
        _ => Format::Q4_0,
    };
    [wanted, substitute].into_iter().find(|format| row_len.is_multiple_of(format.block_len())).unwrap_or(Format::F16)
}

pub fn row_len(tensor: &TensorInfo) -> usize {
    tensor.shape().last().copied().unwrap_or(1)
}

/// How many matrices a tensor stacks: its experts, or 1.
pub fn stacked(tensor: &TensorInfo) -> usize {
    tensor.shape().iter().rev().skip(2).product()
}
