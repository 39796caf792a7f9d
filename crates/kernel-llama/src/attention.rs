//! Causal attention over an F16 cache of keys and values, which the kernels read in place.

use kernel_dispatch::{Dispatcher, Element, Scope, TensorView, TensorViewMut, f16};

use crate::config::Config;
use crate::math::{LANES, for_each_row, masked_softmax};
use crate::{Error, zeroed};

/// The tokens that attend together. A block sees no key beyond its last token, which skips most of the masked half of
/// the scores, and its scores are few enough to stay in the processor's cache between the two products.
const BLOCK: usize = 32;

/// The F16 values in a cache line.
const LINE: usize = 32;

/// One layer's keys and values. Each is laid out so that the outputs of its product are neighbours in memory, which
/// the kernels read fastest.
pub(crate) struct Cache {
    /// `[kv_heads, head_len, stride]`
    keys: Vec<f16>,
    /// `[kv_heads, stride, head_len]`
    values: Vec<f16>,
    kv_heads: usize,
    head_len: usize,
    /// Room for positions. It is an odd number of cache lines, so that the rows of keys do not all fall into a few sets
    /// of the processor's cache.
    stride: usize,
}

impl Cache {
    pub(crate) fn new(config: &Config, positions: usize) -> Result<Self, Error> {
        let Config { kv_heads, head_len, .. } = *config;
        let stride = (positions.div_ceil(LINE) | 1).saturating_mul(LINE);
        let shape = [kv_heads, head_len, stride];
        Ok(Self { keys: zeroed(&shape)?, values: zeroed(&shape)?, kv_heads, head_len, stride })
    }

    // tag::store[]
    /// Stores the keys and values, both `[tokens, kv_heads, head_len]`, of the tokens from position `start` on.
    pub(crate) fn store(&mut self, start: usize, keys: &[f32], values: &[f32]) -> Result<(), Error> {
        let (len, stride) = (self.head_len, self.stride);
        let mut rounded = [f16::ZERO; LINE];
        for (index, (key, value)) in keys.chunks_exact(len).zip(values.chunks_exact(len)).enumerate() {
            let (position, head) = (start + index / self.kv_heads, index % self.kv_heads);
            f16::encode(value, &mut self.values[(head * stride + position) * len..][..len])?;
            let mut rows = self.keys[head * len * stride..].chunks_exact_mut(stride);
            for part in key.chunks(LINE) {
                let rounded = &mut rounded[..part.len()];
                f16::encode(part, rounded)?;
                rounded.iter().zip(&mut rows).for_each(|(value, row)| row[position] = *value);
            }
        }
        Ok(())
    }
    // end::store[]

    // tag::views[]
    /// The first keys as weights: `[kv_heads, positions, head_len]`.
    fn keys(&self, positions: usize) -> Result<TensorView<'_>, Error> {
        let strides = [self.head_len * self.stride, 1, self.stride];
        Ok(TensorView::from_slice_strided(&self.keys, &[self.kv_heads, positions, self.head_len], &strides)?)
    }

    /// The first values as weights: `[kv_heads, head_len, positions]`.
    fn values(&self, positions: usize) -> Result<TensorView<'_>, Error> {
        let strides = [self.stride * self.head_len, 1, self.head_len];
        Ok(TensorView::from_slice_strided(&self.values, &[self.kv_heads, self.head_len, positions], &strides)?)
    }
    // end::views[]
}

/// Attention for any layer, with room for one block's scores.
pub(crate) struct Attention {
    /// `[heads, tokens, positions]`, with each row padded to whole lanes.
    scores: Vec<f32>,
    heads: usize,
    head_len: usize,
}

impl Attention {
    pub(crate) fn new(config: &Config, positions: usize) -> Result<Self, Error> {
        let Config { heads, head_len, .. } = *config;
        Ok(Self { scores: zeroed(&[heads, BLOCK, positions.div_ceil(LANES), LANES])?, heads, head_len })
    }

    // tag::attend[]
    /// Mixes the cached values for the tokens from position `start` on, whose own keys and values are in the cache
    /// already. `queries` and `out` are `[tokens, heads, head_len]`.
    pub(crate) fn attend(
        &mut self,
        dispatcher: &Dispatcher,
        cache: &Cache,
        start: usize,
        queries: &[f32],
        out: &mut [f32],
        scope: &mut Scope,
    ) -> Result<(), Error> {
        let (heads, len) = (self.heads, self.head_len);
        let (row, scale) = (heads * len, 1.0 / (len as f32).sqrt());
        for (block, (queries, out)) in queries.chunks(BLOCK * row).zip(out.chunks_mut(BLOCK * row)).enumerate() {
            let (first, tokens) = (start + block * BLOCK, queries.len() / row);
            let positions = first + tokens;
            let padded = positions.next_multiple_of(LANES);
            let scores = &mut self.scores[..heads * tokens * padded];
            // Strides put the heads first, so nothing is copied.
            let (head_shape, head_strides) = ([heads, tokens, len], [len, row, 1]);
            let (score_shape, score_strides) = ([heads, tokens, positions], [tokens * padded, padded, 1]);

            let x = TensorView::from_slice_strided(queries, &head_shape, &head_strides)?;
            let y = TensorViewMut::from_slice_strided(scores, &score_shape, &score_strides)?;
            dispatcher.batched_matmul(x, cache.keys(positions)?, y, scope)?;

            for_each_row(
                dispatcher.executor(),
                scores,
                padded,
                #[inline(always)]
                |index, scores| masked_softmax(scores, first + index % tokens + 1, scale),
            );

            let x = TensorView::from_slice_strided(scores, &score_shape, &score_strides)?;
            let y = TensorViewMut::from_slice_strided(out, &head_shape, &head_strides)?;
            dispatcher.batched_matmul(x, cache.values(positions)?, y, scope)?;
        }
        Ok(())
    }
    // end::attend[]
}
