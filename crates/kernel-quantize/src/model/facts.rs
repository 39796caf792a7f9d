//! What a model's keys say about it, as far as a conversion cares.

use kernel_gguf::{Gguf, GgufError, Metadata, TensorInfo};

use super::architectures::KNOWN;
use super::key_override::{KeyOverride, KeyValue};
use super::roles::{Role, layer_of};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A file that llama.cpp could not load, since it states no number of layers. Its names may be anything.
    Plain,
    Known,
    Unknown,
}

pub(super) struct Facts {
    pub(super) architecture: String,
    pub(super) kind: Kind,
    /// The layers that the mixes divide into eighths. A layer that runs several times counts each time.
    pub(super) layers: usize,
    /// The layers from here on predict further tokens, and an ordinary run leaves them out.
    pub(super) first_draft_layer: usize,
    pub(super) experts: usize,
    /// Whether four or more heads share each key head.
    pub(super) is_grouped: bool,
    pub(super) is_70b: bool,
}

impl Facts {
    pub(super) fn of(model: &Gguf, overrides: &[KeyOverride]) -> Result<Self, GgufError> {
        let keys = Keys { metadata: model.metadata(), overrides };
        let architecture = keys.text("general.architecture")?.unwrap_or_default();
        let count = |key: &str| keys.count(&format!("{architecture}.{key}"));
        let stated = count("block_count")?;
        let kind = match stated {
            None if architecture != "clip" => Kind::Plain,
            _ if KNOWN.contains(&architecture) => Kind::Known,
            _ => Kind::Unknown,
        };
        let last_layer = model.tensors().iter().filter_map(|tensor| layer_of(tensor.name())).max();
        let stored = stated.or(last_layer.map(|last| last.saturating_add(1))).unwrap_or(0);
        let layers = match architecture {
            "nanbeige" => stored.saturating_mul(count("num_loops")?.unwrap_or(1)),
            "graniteswitch" => stored.saturating_add(1),
            "inkling2_loop" => {
                let looped = count("loop.end")?.unwrap_or(0).saturating_sub(count("loop.start")?.unwrap_or(0));
                stored.saturating_add(looped.saturating_mul(count("loop.count")?.unwrap_or(1).saturating_sub(1)))
            }
            _ => stored,
        };
        let heads = count("attention.head_count")?.unwrap_or(0);
        let key_heads = count("attention.head_count_kv")?.unwrap_or(heads);
        Ok(Self {
            architecture: architecture.into(),
            kind,
            layers,
            first_draft_layer: stored.saturating_sub(count("nextn_predict_layers")?.unwrap_or(0)),
            experts: count("expert_count")?.unwrap_or(0),
            is_grouped: heads.checked_div(key_heads).is_some_and(|sharing| sharing >= 4),
            is_70b: match architecture {
                "llama" | "llama-embed" => stored == 80 && heads != key_heads,
                "qwen2" | "deci" | "olmo" => stored == 80,
                "jais2" => stored == 68,
                _ => false,
            },
        })
    }

    pub(super) fn role(&self, name: &str) -> Role {
        Role::of(&self.architecture, name)
    }

    /// Whether a tensor is a matrix of weights, which may be converted.
    pub(super) fn is_matrix(&self, tensor: &TensorInfo) -> bool {
        let name = tensor.name();
        let (Some(_), Some(1..), [outer @ .., _]) = (tensor.format(), tensor.byte_len(), tensor.shape()) else {
            return false;
        };
        let is_matrix = match self.kind {
            Kind::Plain => !outer.is_empty() && !name.ends_with(".bias") && !name.ends_with(".scale"),
            // llama.cpp takes one row for a vector, and needs floats in whatever is not called a weight.
            Kind::Known | Kind::Unknown => name.ends_with("weight") && outer.iter().any(|&len| len > 1),
        };
        is_matrix && self.role(name) != Role::Kept
    }

    /// Whether a tensor is in none of the layers that an ordinary run goes through. llama-imatrix measures only those.
    pub(super) fn is_outside_main_layers(&self, name: &str) -> bool {
        self.kind != Kind::Plain && layer_of(name).is_none_or(|layer| layer >= self.first_draft_layer)
    }
}

/// A model's keys under the user's overrides.
struct Keys<'a> {
    metadata: Metadata<'a>,
    overrides: &'a [KeyOverride],
}

impl<'a> Keys<'a> {
    fn overridden(&self, key: &str) -> Option<&'a KeyValue> {
        self.overrides.iter().rfind(|it| it.key == key).map(|it| &it.value)
    }

    fn text(&self, key: &str) -> Result<Option<&'a str>, GgufError> {
        match self.overridden(key) {
            Some(KeyValue::String(text)) => Ok(Some(text)),
            _ => self.metadata.optional(key),
        }
    }

    /// A count may be given for each layer, and then the first decides.
    fn count(&self, key: &str) -> Result<Option<usize>, GgufError> {
        if let Some(&KeyValue::U32(count)) = self.overridden(key) {
            return Ok(Some(count as usize));
        }
        let first = |_| self.metadata.get(key).map(|all: Vec<usize>| all.first().copied());
        self.metadata.optional(key).or_else(first)
    }
}
