//! The kinds of operation that the plug-in takes. A new kind is one file, and one row of [`KINDS`].
//!
//! Whether a node is taken never depends on the number of tokens, or a token's bits would depend on its batch.

mod attention;
mod convolution;
mod experts;
mod look_up;
mod products;
mod recurrences;
mod reductions;
mod rows;

mod step;

mod link;
mod part;

mod angles;

pub(crate) use step::{Around, Dispatchers, FindKind, Kind, Learned, Memory, Site, Step, admit};

use crate::ggml::Sketch;

/// Builds small nodes of a kind with this ggml's constructors, and notes where their operands and parameters lie.
pub(crate) type Learn = for<'s> fn(&'s Sketch<'_>) -> Result<Learned<'s>, String>;

/// By ggml's names.
pub(crate) const KINDS: [(&str, Learn); 21] = [
    (PRODUCT, products::learn),
    ("MUL_MAT_ID", experts::learn),
    ("FLASH_ATTN_EXT", attention::learn),
    ("GET_ROWS", look_up::learn),
    ("ADD", rows::learn_add),
    ("MUL", rows::learn_multiply),
    ("SCALE", rows::learn_scale),
    ("RMS_NORM", rows::learn_rms_norm),
    ("NORM", rows::learn_layer_norm),
    ("L2_NORM", rows::learn_l2_norm),
    ("UNARY", rows::learn_activations),
    ("GLU", rows::learn_gates),
    ("SOFT_MAX", rows::learn_softmax),
    ("ROPE", rows::learn_rotary),
    ("SUM_ROWS", reductions::learn_sums),
    ("ARGSORT", reductions::learn_places),
    ("TOP_K", reductions::learn_places),
    ("CONCAT", convolution::learn),
    ("SSM_CONV", convolution::learn),
    ("SSM_SCAN", recurrences::learn_scan),
    ("GATED_DELTA_NET", recurrences::learn_delta_rule),
];

pub(crate) const PRODUCT: &str = "MUL_MAT";
