//! `FLASH_ATTN_EXT`. In ggml's order of axes, innermost first:
//!
//! ```text
//! queries        [length, tokens, heads, streams]
//! keys, values   [length, positions, key heads, streams]
//! mask           [positions, tokens or more, 1, a divisor of the streams]
//! result         [value length, heads, tokens, streams]
//! ```

use kernel_dispatch::{Attention, Dispatcher, Error, Scope, TensorViewMut};

use super::{Verdict, is_f32, require};
use crate::ffi::{Memory, Node};

pub(super) fn check(node: &Node) -> Verdict {
    let [queries, keys, values, mask, sinks] = &node.sources;
    require(is_f32(queries), "the queries are not F32")?;
    require(keys.format().is_some() && values.format().is_some(), "the cache's format is unknown")?;
    require(keys.lengths[1..] == values.lengths[1..], "the keys and the values have different heads or positions")?;
    require(!mask.is_present() || mask.lengths[2] == 1, "the heads have masks of their own")?;
    require(!sinks.is_present() || sinks.is_packed_f32(), "the sinks are not F32 without gaps")?;
    let is_cap = node.soft_cap == 0.0 || (node.soft_cap.is_normal() && node.soft_cap > 0.0);
    require(node.scale.is_finite() && is_cap, "the scale or the soft cap is out of range")
}

pub(super) fn attend(node: &Node, memory: Memory<'_>, dispatcher: &Dispatcher, scope: &mut Scope) -> Result<(), Error> {
    let ([_, keys, _, mask, sinks], bytes) = (&node.sources, memory.sources);
    let ([value_length, heads, tokens, _], positions) = (node.output.lengths, keys.lengths[1]);
    scope.with_scratch(2 * heads, |per_head: &mut [f32], scope| {
        let (factors, sink_scores) = per_head.split_at_mut(heads);
        if node.max_bias > 0.0 {
            alibi_factors(node.max_bias, factors);
        }
        if sinks.is_present() {
            sinks.view(bytes[4], &[0])?.decode(sink_scores)?;
        }
        for (stream, output) in memory.output.chunks_exact_mut(tokens * heads * value_length).enumerate() {
            let of_stream = |source: usize, axes: &[usize]| {
                let tensor = &node.sources[source];
                let start = stream % tensor.lengths[3] * tensor.strides[3];
                tensor.view(bytes[source].get(start..).unwrap_or_default(), axes)
            };
            let mut attention = Attention::new(of_stream(1, &[1, 2, 0])?, of_stream(2, &[1, 2, 0])?).scale(node.scale);
            if mask.is_present() {
                attention = attention.mask(of_stream(3, &[1, 0])?.slice(0, 0..tokens)?.slice(1, 0..positions)?);
            }
            if node.max_bias > 0.0 {
                attention = attention.mask_factors(factors);
            }
            if node.soft_cap != 0.0 {
                attention = attention.soft_cap(node.soft_cap);
            }
            if sinks.is_present() {
                attention = attention.sinks(sink_scores);
            }
            let output = TensorViewMut::from_slice(output, &[tokens, heads, value_length])?;
            dispatcher.attention(of_stream(0, &[1, 2, 0])?, &attention, output, scope)?;
        }
        Ok(())
    })
}

/// ALiBi's slopes. The heads up to a power of two fall evenly, in the exponent, to `2^-max_bias`, and the others lie
/// halfway between those.
fn alibi_factors(max_bias: f32, factors: &mut [f32]) {
    let whole = 1 << factors.len().ilog2();
    for (head, factor) in factors.iter_mut().enumerate() {
        let steps = if head < whole { (head + 1) as f64 } else { (head - whole) as f64 + 0.5 };
        *factor = (-f64::from(max_bias) * steps / whole as f64).exp2() as f32;
    }
}

#[cfg(test)]
mod tests {
    /// The slopes of Press et al., "Train Short, Test Long", for a number of heads that is no power of two.
    #[test]
    fn six_heads_get_the_slopes_of_four_and_every_other_one_of_eight() {
        let mut factors = [0.0; 6];
        super::alibi_factors(8.0, &mut factors);
        assert_eq!(factors, [1.0 / 4.0, 1.0 / 16.0, 1.0 / 64.0, 1.0 / 256.0, 1.0 / 2.0, 1.0 / 8.0]);
    }
}
