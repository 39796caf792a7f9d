//! The kinds of operation that the plug-in takes. A new kind is one file, and one row of [`KINDS`].
//!
//! Whether a node is taken never depends on the number of tokens, or a token's bits would depend on its batch.

mod attention;
mod experts;
mod lists;
mod mask;
mod products;
mod rows;
mod step;

pub(crate) use step::{Dispatchers, Kind, Learned, Memory, Site, Step, admit};

use crate::ggml::Sketch;

/// Builds small nodes of a kind with this ggml's constructors, and notes where their operands and parameters lie.
pub(crate) type Learn = for<'s> fn(&'s Sketch<'_>) -> Result<Learned<'s>, String>;

/// By ggml's names.
pub(crate) const KINDS: [(&str, Learn); 4] = [
    (PRODUCT, products::learn),
    ("MUL_MAT_ID", experts::learn),
    ("FLASH_ATTN_EXT", attention::learn),
    ("GET_ROWS", rows::learn),
];

pub(crate) const PRODUCT: &str = "MUL_MAT";
