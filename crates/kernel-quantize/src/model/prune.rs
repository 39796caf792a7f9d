//! Leaves layers out of a model: their tensors, and their share of the keys that count or list layers.

use std::collections::BTreeSet;

use kernel_gguf::{FromValue, Gguf, GgufWriter, Metadata, TensorInfo, ToValue, Value};

use super::error::ModelError;
use super::roles::find_layer;

/// After the architecture's name, the keys that may be arrays with an element for each layer.
#[rustfmt::skip]
const LISTS: &[&str] = &[
    "attention.head_count", "attention.head_count_kv", "attention.sliding_window_pattern", "attention.rope_pattern",
    "attention.recurrent_layers", "attention.compress_ratios", "attention.indexer.types", "feed_forward_length",
    "expert_feed_forward_length", "expert_used_count", "swiglu_clamp", "swiglu_clamp_exp", "swiglu_clamp_shexp",
    "deepstack_mapping",
];
/// The same, without an architecture's name.
const BARE_LISTS: &[&str] = &["xielu.alpha_n", "xielu.alpha_p", "xielu.beta", "xielu.eps"];

pub(super) struct Pruning {
    pruned: BTreeSet<usize>,
    /// The layers that are left.
    remaining: usize,
}

impl Pruning {
    pub(super) fn new(model: &Gguf, layers: &[usize]) -> Result<Self, ModelError> {
        let pruned: BTreeSet<usize> = layers.iter().copied().collect();
        let present: BTreeSet<usize> = model.tensors().iter().filter_map(|it| Some(find_layer(it.name())?.0)).collect();
        let refuse = |reason| Err(ModelError::Pruning { reason });
        if let Some(absent) = pruned.difference(&present).next() {
            let last = present.last().map_or("it has none".into(), |last| format!("its last is {last}"));
            return refuse(format!("the model has no layer {absent}: {last}"));
        }
        if !pruned.is_empty() && pruned == present {
            return refuse("none would be left".into());
        }
        let remaining = present.last().map_or(0, |last| last.saturating_add(1) - pruned.len());
        Ok(Self { pruned, remaining })
    }

    /// The tensor under its new name, unless its layer is pruned.
    pub(super) fn rename(&self, tensor: &TensorInfo) -> Option<TensorInfo> {
        let Some((layer, digits)) = find_layer(tensor.name()) else { return Some(tensor.clone()) };
        match self.pruned.range(..layer).count() {
            _ if self.pruned.contains(&layer) => None,
            0 => Some(tensor.clone()),
            earlier => {
                let mut name = tensor.name().to_owned();
                name.replace_range(digits, &(layer - earlier).to_string());
                Some(tensor.with_name(&name))
            }
        }
    }

    pub(super) fn amend(&self, old: Metadata, architecture: &str, new: &mut GgufWriter) {
        let key = |name: &str| format!("{architecture}.{name}");
        let count = |name: &str| old.get::<usize>(&key(name)).ok();
        let Some(layers) = count("block_count").filter(|_| !self.pruned.is_empty()) else { return };
        new.set(&key("block_count"), self.remaining as u32);
        if let Some(dense) = count("leading_dense_block_count") {
            new.set(&key("leading_dense_block_count"), (dense - self.pruned.range(..dense).count()) as u32);
        }
        let drafts = count("nextn_predict_layers").map(|drafts| drafts.min(layers));
        let first_draft = layers - drafts.unwrap_or(0);
        if let Some(drafts) = drafts {
            new.set(&key("nextn_predict_layers"), (drafts - self.pruned.range(first_draft..layers).count()) as u32);
        }
        for key in LISTS.iter().map(|name| key(name)).chain(BARE_LISTS.iter().map(|&name| name.into())) {
            let list = old.get::<Vec<Value>>(&key).ok().filter(|list| [layers, first_draft].contains(&list.len()));
            let elements = list.into_iter().flatten().enumerate();
            let kept: Vec<Value> = elements.filter(|(layer, _)| !self.pruned.contains(layer)).map(|it| it.1).collect();
            match kept.first() {
                Some(Value::Unsigned(_)) => set_list::<u32>(new, &key, &kept),
                Some(Value::Signed(_)) => set_list::<i32>(new, &key, &kept),
                Some(Value::Float(_)) => set_list::<f32>(new, &key, &kept),
                Some(Value::Bool(_)) => set_list::<bool>(new, &key, &kept),
                _ => {}
            }
        }
    }
}

/// llama.cpp reads these lists only at these widths.
fn set_list<'a, T: FromValue<'a> + ToValue>(file: &mut GgufWriter, key: &str, list: &[Value<'a>]) {
    if let Some(list) = list.iter().map(|value| value.to()).collect::<Option<Vec<T>>>() {
        file.set(key, list);
    }
}
