//! The shapes, strides and ids that ggml can take.

use std::ffi::c_int;

use kernel_api::{Error, Layout, TensorView};

use crate::error::require;

/// A shape as `[matrices, n, k]`.
pub(super) fn matrices_of(shape: &[usize]) -> Result<[usize; 3], Error> {
    match *shape {
        [n, k] => Ok([1, n, k]),
        [matrices, n, k] => Ok([matrices, n, k]),
        _ => Err(Error::Declined { reason: "ggml takes one matrix of weights, or one stack" }),
    }
}

/// Parts of ggml index activations, outputs and the rows of each expert with a C `int`.
pub(crate) fn check_size(rows: usize, weights: &[usize]) -> Result<(), Error> {
    let fits = |&len: &usize| len.checked_mul(rows.max(1)).is_some_and(|count| c_int::try_from(count).is_ok());
    require(weights.iter().all(fits), "the product is too large for ggml's 32-bit indices")
}

/// Whether one token names an expert twice. ggml's repacked kernel gives each expert room for one row a token, and
/// would write past it.
pub(crate) fn repeats_an_expert(ids: &[u32], used: usize) -> bool {
    ids.chunks(used.max(1)).any(|token| (1..token.len()).any(|slot| token[..slot].contains(&token[slot])))
}

/// The strides of matrices and of rows, in bytes, if ggml can read the weights in place.
pub(crate) fn strides_of(weights: &TensorView<'_>) -> Result<[usize; 2], Error> {
    let (format, [matrices, n, k]) = (weights.format(), matrices_of(weights.shape())?);
    require(weights.layout() != Layout::Strided, "ggml needs the values of a row side by side")?;
    let (block, strides) = (format.block_bytes(), weights.strides());
    let row_bytes = k / format.block_len() * block;
    let row = if n > 1 { strides[strides.len() - 2] } else { row_bytes };
    let matrix = if matrices > 1 { strides[0] } else { row.saturating_mul(n) };
    let gapless = row_bytes.saturating_mul(n);
    let apart = row >= row_bytes && matrix >= row_bytes && weights.bytes().len() >= gapless.saturating_mul(matrices);
    require(apart, "ggml takes no rows of weights that repeat or overlap")?;
    // ggml divides a stride by the block's size, and would read the wrong rows.
    require(row.is_multiple_of(block) && matrix.is_multiple_of(block), "ggml needs strides of whole blocks")?;
    // A C compiler may use aligned vector loads once it has stepped whole values to a boundary.
    let aligned = !format.is_dense() || weights.bytes().as_ptr().addr().is_multiple_of(block);
    require(aligned, "ggml needs dense weights aligned to their size").map(|()| [matrix, row])
}
