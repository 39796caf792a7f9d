//! A model's sizes, and the check that it is a plain Llama.

use kernel_gguf::Metadata;

use crate::error::Error;

const ROTARY: &str = "only unscaled rotary embedding, over whole heads";

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) layers: usize,
    pub(crate) context: usize,
    /// The length of a token's state between layers.
    pub(crate) width: usize,
    /// The length of a token's state inside a feed-forward block.
    pub(crate) hidden: usize,
    pub(crate) heads: usize,
    /// Each head of keys and values serves `heads / kv_heads` neighbouring heads of queries.
    pub(crate) kv_heads: usize,
    pub(crate) head_len: usize,
    pub(crate) epsilon: f32,
    pub(crate) rotary_base: f32,
}

impl Config {
    pub(crate) fn read(metadata: Metadata<'_>) -> Result<Self, Error> {
        let architecture: &str = metadata.get("general.architecture")?;
        if architecture != "llama" {
            let found = format!("the architecture {architecture:?}");
            return Err(Error::Unsupported { found, supported: "only \"llama\"" });
        }
        let size = |key: &str, default: Option<usize>| {
            let size = match default {
                Some(default) => metadata.optional(key)?.unwrap_or(default),
                None => metadata.get(key)?,
            };
            positive(key, size)
        };
        let layers = size("llama.block_count", None)?;
        // These may be given once, or for each layer.
        let layer_size = |key: &str, default| match metadata.optional::<Vec<usize>>(key) {
            Ok(Some(sizes)) => positive(key, common_size(key, &sizes, layers)?),
            _ => size(key, default),
        };
        let (width, heads) = (size("llama.embedding_length", None)?, layer_size("llama.attention.head_count", None)?);
        let config = Self {
            layers,
            context: size("llama.context_length", None)?,
            width,
            hidden: layer_size("llama.feed_forward_length", None)?,
            heads,
            kv_heads: layer_size("llama.attention.head_count_kv", Some(heads))?,
            head_len: size("llama.attention.key_length", Some(width / heads))?,
            epsilon: metadata.get("llama.attention.layer_norm_rms_epsilon")?,
            rotary_base: metadata.optional("llama.rope.freq_base")?.unwrap_or(10_000.0),
        };
        config.check()?;
        config.refuse_variants(metadata)?;
        Ok(config)
    }

    /// The length of a token's queries, over all heads.
    pub(crate) fn query_len(&self) -> usize {
        self.heads * self.head_len
    }

    /// The length of a token's keys, or of its values, over all heads.
    pub(crate) fn kv_len(&self) -> usize {
        self.kv_heads * self.head_len
    }

    fn check(&self) -> Result<(), Error> {
        let Self { heads, kv_heads, head_len, epsilon, rotary_base, .. } = *self;
        Err(Error::Malformed(if !heads.is_multiple_of(kv_heads) {
            format!("{heads} query heads cannot share {kv_heads} key heads evenly")
        } else if !head_len.is_multiple_of(2) || heads.checked_mul(head_len).is_none() {
            format!("{heads} heads of {head_len} values cannot be rotated in pairs")
        } else if !(0.0..f32::INFINITY).contains(&epsilon) {
            format!("the norms' epsilon is {epsilon}")
        } else if !(f32::MIN_POSITIVE..f32::INFINITY).contains(&rotary_base) {
            format!("the rotary base is {rotary_base}")
        } else {
            return Ok(());
        }))
    }

    /// Files with the architecture "llama" can ask for more than this engine computes. Ignoring that would give wrong
    /// logits.
    fn refuse_variants(&self, metadata: Metadata<'_>) -> Result<(), Error> {
        const CAUSAL: &str = "llama.attention.causal";
        if metadata.optional(CAUSAL)? == Some(false) {
            return Err(Error::Unsupported { found: format!("{CAUSAL} = false"), supported: "only causal attention" });
        }
        let head_len = self.head_len as f32;
        let scales = [0.0, 1.0 / head_len.sqrt(), f64::from(head_len).powf(-0.5) as f32];
        let plain_values: [(&str, &[f32], &str); 8] = [
            ("llama.expert_count", &[0.0], "no mixture of experts"),
            ("llama.nextn_predict_layers", &[0.0], "no layers that predict further tokens"),
            ("llama.attention.value_length", &[head_len], "only values as long as the keys"),
            ("llama.attention.scale", &scales, "only scores scaled by the root of a head's length"),
            ("llama.attention.clamp_kqv", &[0.0], "no clamping"),
            ("llama.attention.max_alibi_bias", &[0.0], ROTARY),
            ("llama.rope.dimension_count", &[head_len], ROTARY),
            ("llama.rope.scaling.attn_factor", &[1.0], ROTARY),
        ];
        for (key, plain, supported) in plain_values {
            if let Some(value) = metadata.optional::<f32>(key)?.filter(|value| !plain.contains(value)) {
                return Err(Error::Unsupported { found: format!("{key} = {value}"), supported });
            }
        }
        refuse_rotary_scaling(metadata)
    }
}

/// As in llama.cpp, the kind "none" overrides any factor, the newer key for the factor overrides the older, and a
/// factor of 0 or 1 scales nothing.
fn refuse_rotary_scaling(metadata: Metadata<'_>) -> Result<(), Error> {
    let kind = metadata.optional("llama.rope.scaling.type")?.unwrap_or("linear");
    let mut keys = ["llama.rope.scaling.factor", "llama.rope.scale_linear"].into_iter();
    let factor = keys.find_map(|key| Some(metadata.optional::<f32>(key).transpose()?.map(|value| (key, value))));
    let found = match (kind, factor.transpose()?) {
        ("none", _) | ("linear" | "yarn" | "longrope", None | Some((_, 0.0 | 1.0))) => return Ok(()),
        (_, Some((key, value))) => format!("the rotary scaling {kind:?} with {key} = {value}"),
        (_, None) => format!("the rotary scaling {kind:?}"),
    };
    Err(Error::Unsupported { found, supported: ROTARY })
}

fn positive(key: &str, size: usize) -> Result<usize, Error> {
    if size > 0 { Ok(size) } else { Err(Error::Malformed(format!("{key} is 0"))) }
}

fn common_size(key: &str, sizes: &[usize], layers: usize) -> Result<usize, Error> {
    if sizes.len() != layers {
        return Err(Error::Malformed(format!("{key} has {} entries for {layers} layers", sizes.len())));
    }
    if sizes.iter().any(|&size| size != sizes[0]) {
        return Err(Error::Unsupported { found: format!("a varying {key}"), supported: "only layers of one size" });
    }
    Ok(sizes[0])
}
