//! What a mix knows of a matrix: its role, how deep it lies, and what kind of model it is in.

use std::collections::HashMap;

use anyhow::Result;
use kernel_gguf::{Gguf, Metadata};

use crate::quantize::matrices::{self, Matrices};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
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
    /// Never under 8 bits.
    Sensitive,
    Other,
}

impl Role {
    /// The role that the name alone gives.
    pub fn of(name: &str) -> Self {
        const PARTS: [(&str, Role); 9] = [
            ("attn_qkv.weight", Role::Value),
            ("attn_kv_b.weight", Role::Value),
            ("attn_v.weight", Role::Value),
            ("attn_k.weight", Role::Key),
            ("attn_q.weight", Role::Query),
            ("attn_output.weight", Role::AttentionOutput),
            ("ffn_up", Role::Up),
            ("ffn_gate", Role::Gate),
            ("ffn_down", Role::Down),
        ];
        match name {
            "output.weight" => Self::Output,
            "token_embd.weight" | "per_layer_token_embd.weight" => Self::Embedding,
            _ => PARTS.iter().find(|(part, _)| name.contains(part)).map_or(Self::Other, |&(_, role)| role),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Traits {
    pub experts: usize,
    /// Whether four or more heads share each key head.
    pub is_grouped: bool,
    pub is_70b: bool,
    pub is_falcon: bool,
    /// Whether its stacks of attention's matrices are not taken for experts.
    pub is_bailing: bool,
    /// Whether there is an importance file.
    pub is_weighted: bool,
}

impl Traits {
    fn of(metadata: Metadata, architecture: &str, layers: usize, is_weighted: bool) -> Result<Self> {
        // A count may be given for each layer, and then the first decides.
        let count = |key: &str| {
            let key = format!("{architecture}.{key}");
            metadata.optional(&key).or_else(|_| metadata.get(&key).map(|all: Vec<usize>| all.first().copied()))
        };
        let heads = count("attention.head_count")?.unwrap_or(0);
        let key_heads = count("attention.head_count_kv")?.unwrap_or(heads);
        let is_70b = match architecture {
            "llama" | "llama-embed" => layers == 80 && heads != key_heads,
            "qwen2" | "deci" | "olmo" => layers == 80,
            "jais2" => layers == 68,
            _ => false,
        };
        Ok(Self {
            experts: count("expert_count")?.unwrap_or(0),
            is_grouped: heads.checked_div(key_heads).is_some_and(|sharing| sharing >= 4),
            is_70b,
            is_falcon: architecture == "falcon",
            is_bailing: architecture == "bailingmoe3",
            is_weighted,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Place {
    pub role: Role,
    pub row_len: usize,
    pub is_stack: bool,
    /// How many matrices of this role come before it.
    pub ordinal: usize,
    /// The ordinal, or with experts the layer, since a layer then has several matrices in a role.
    pub depth: usize,
    /// What `depth` is out of.
    pub depths: usize,
    pub model: Traits,
}

/// The place of each of the model's tensors that is among `matrices`.
pub fn places(model: &Gguf, matrices: &Matrices, is_weighted: bool) -> Result<Vec<Option<Place>>> {
    let tensors = model.tensors();
    let last_layer = tensors.iter().filter_map(|tensor| layer_of(tensor.name())).max();
    let layers = matrices.layers.or(last_layer.map(|last| last.saturating_add(1))).unwrap_or(0);
    let traits = Traits::of(model.metadata(), matrices.architecture, layers, is_weighted)?;
    let values = tensors.iter().filter(|tensor| Role::of(tensor.name()) == Role::Value).count();
    let is_sensitive = |name: &str| {
        matrices.architecture == "glm5-next"
            && ["attn_q_a", "attn_q_b", "nextn.eh_proj"].iter().any(|part| name.contains(part))
    };

    let mut in_order: Vec<_> = tensors.iter().enumerate().filter(|(_, tensor)| matrices.contains(tensor)).collect();
    in_order.sort_by_key(|(_, tensor)| (layer_of(tensor.name()), tensor.name()));
    let (mut places, mut seen) = (vec![None; tensors.len()], HashMap::new());
    for (index, tensor) in in_order {
        let role = match Role::of(tensor.name()) {
            _ if is_sensitive(tensor.name()) => Role::Sensitive,
            Role::Embedding if model.info("output.weight").is_none() => Role::Output,
            role => role,
        };
        let ordinal = *seen.entry(role).and_modify(|ordinal| *ordinal += 1).or_insert(0);
        let (depth, depths) = match layer_of(tensor.name()) {
            _ if role == Role::Value => (ordinal, values),
            Some(layer) if traits.experts > 1 => (layer, layers),
            _ => (ordinal, layers),
        };
        let (row_len, is_stack) = (matrices::row_len(tensor), matrices::stacked(tensor) > 1);
        places[index] = Some(Place { role, row_len, is_stack, ordinal, depth, depths, model: traits });
    }
    Ok(places)
}

/// The `N` of `blk.N.NAME`.
fn layer_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split('.').next()?.parse().ok()
}
