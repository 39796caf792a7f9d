//! ggml without the provider around it, for benchmarks and fixtures. This is outside the stable API.

use kernel_api::{Error, Format, TensorView};

pub use crate::ffi::{AttentionGraph, Graph, Repacked, Source};
use crate::provider::Native;

/// An empty graph with room for `products`. Build it once and compute it many times, as a C program would.
pub fn graph<'a>(native: &Native, products: u16) -> Result<Graph<'a>, Error> {
    Graph::new(native.ggml, products)
}

/// Causal attention of `[queries, keys, values]`, shaped as for [`kernel_api::Attention`]. Unless it is `fused`, it is two
/// products and a softmax, over a transposed copy of dense values.
pub fn attention<'a>(native: &Native, operands: [TensorView<'a>; 3], fused: bool) -> Result<AttentionGraph<'a>, Error> {
    AttentionGraph::new(native.ggml, operands, fused)
}

/// Repacks `[n, k]` or `[experts, n, k]`, or gives `None` if ggml has no other layout for them.
pub fn repack(native: &Native, weights: &TensorView<'_>) -> Result<Option<Repacked>, Error> {
    Repacked::new(native.ggml, weights)
}

/// What ggml's decoder makes of whole blocks.
pub fn decode(native: &Native, format: Format, bytes: &[u8]) -> Result<Vec<f32>, Error> {
    native.ggml.decode(format, bytes)
}

/// What ggml's quantiser makes of one row, with all values equally important.
pub fn quantize(native: &Native, format: Format, values: &[f32]) -> Result<Vec<u8>, Error> {
    native.ggml.quantize(format, values, None)
}

/// What ggml's quantiser makes of rows, with a weight for each column.
pub fn quantize_weighted(native: &Native, format: Format, values: &[f32], columns: &[f32]) -> Result<Vec<u8>, Error> {
    native.ggml.quantize(format, values, Some(columns))
}
