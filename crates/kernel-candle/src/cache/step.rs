//! The operands of one call.

use candle_core::{Result, Tensor, bail};

/// The queries, keys and values of some tokens, each `[batch, heads, tokens, length]`.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) q: &'a Tensor,
    pub(super) k: &'a Tensor,
    pub(super) v: &'a Tensor,
    /// `[batch, tokens, positions]`
    pub(super) mask: Option<&'a Tensor>,
}

impl Step<'_> {
    /// Speaks of the axes in candle's order, which the kernels' own messages would not.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(other) = [self.q, self.k, self.v].iter().find(|tensor| !tensor.dtype().is_float()) {
            bail!("queries, keys and values must hold floats, not {}", other.dtype().as_str())
        }
        match (self.q.dims(), self.k.dims(), self.v.dims()) {
            (
                &[batch @ (1..), heads, tokens, length],
                k @ &[_, key_heads @ (1..), _, _],
                v @ &[_, _, _, value_length],
            ) if heads.is_multiple_of(key_heads)
                && k == [batch, key_heads, tokens, length]
                && v == [batch, key_heads, tokens, value_length] =>
            {
                Ok(())
            }
            (q, k, v) => bail!(
                "attention needs queries [batch, a multiple of the key heads, tokens, length], keys [batch, key heads, \
                 tokens, length] and values [batch, key heads, tokens, value length], with at least one sequence and \
                 key head, not {q:?}, {k:?} and {v:?}"
            ),
        }
    }

    /// `[batch, key heads, length, value length]`, which all of a cache's calls share.
    pub(super) fn sizes(&self) -> [usize; 4] {
        let (k, v) = (self.k.dims(), self.v.dims());
        [k[0], k[1], k[3], v[3]]
    }
}
