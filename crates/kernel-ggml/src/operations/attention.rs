//! `FLASH_ATTN_EXT`. In ggml's order of axes, innermost first:
//!
//! ```text
//! queries        [length, tokens, heads, streams]
//! keys, values   [length, positions, key heads, streams]
//! mask           [positions, tokens or more, 1, a divisor of the streams]
//! lists          [positions, streams], from ggml 1.0: where each stream's positions lie in one shared cache
//! result         [value length, heads, tokens, streams]
//! ```

use kernel_dispatch::{Attention, Dispatcher, Error, Executor, Scope, TensorView, TensorViewMut, for_each_chunk};

use super::{Verdict, is_f32, mask, require};
use crate::ffi::{Memory, Node};

/// The listed positions that a thread copies at a time.
const COPIED_TOGETHER: usize = 128;

pub(super) fn check(node: &Node) -> Verdict {
    let [queries, keys, values, mask, sinks, lists] = &node.sources;
    require(is_f32(queries), "the queries are not F32")?;
    require(keys.format().is_some() && values.format().is_some(), "the cache's format is unknown")?;
    require(keys.lengths[1..] == values.lengths[1..], "the keys and the values have different heads or positions")?;
    require(!mask.is_present() || mask.lengths[2] == 1, "the heads have masks of their own")?;
    require(!sinks.is_present() || sinks.is_packed_f32(), "the sinks are not F32 without gaps")?;
    let is_list = lists.holds_indices() && lists.lengths[1] == queries.lengths[3] && mask.is_present();
    require(!lists.is_present() || is_list, "the sixth operand is not a list of positions for each stream")?;
    let is_cap = node.soft_cap == 0.0 || (node.soft_cap.is_normal() && node.soft_cap > 0.0);
    require(node.scale.is_finite() && is_cap, "the scale or the soft cap is out of range")
}

pub(super) fn attend(node: &Node, memory: Memory<'_>, dispatcher: &Dispatcher, scope: &mut Scope) -> Result<(), Error> {
    let ([.., masks, sinks, lists], bytes) = (&node.sources, memory.sources);
    let [value_length, heads, tokens, _] = node.output.lengths;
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
            let mut attend_to = |[keys, values]: [TensorView<'_>; 2], scope: &mut Scope| {
                let mut attention = Attention::new(keys, values);
                if masks.is_present() {
                    let mask = of_stream(3, &[1, 0])?.slice(0, 0..tokens)?.slice(1, 0..keys.shape()[0])?;
                    attention = match mask::causal_positions(mask, dispatcher.executor()) {
                        Some(seen) => Attention::new(keys.slice(0, 0..seen)?, values.slice(0, 0..seen)?).causal(),
                        None if node.max_bias > 0.0 => attention.mask(mask).mask_factors(factors),
                        None => attention.mask(mask),
                    };
                }
                attention = attention.scale(node.scale);
                if node.soft_cap != 0.0 {
                    attention = attention.soft_cap(node.soft_cap);
                }
                if sinks.is_present() {
                    attention = attention.sinks(sink_scores);
                }
                let output = TensorViewMut::from_slice(output, &[tokens, heads, value_length])?;
                dispatcher.attention(of_stream(0, &[1, 2, 0])?, &attention, output, scope)
            };
            let cache = [of_stream(1, &[1, 2, 0])?, of_stream(2, &[1, 2, 0])?];
            if !lists.is_present() {
                attend_to(cache, scope)?;
                continue;
            }
            scope.with_scratch(lists.lengths[0], |list: &mut [u32], scope| {
                list.iter_mut().zip(lists.indices(bytes[5], stream)).for_each(|(slot, position)| *slot = position);
                with_listed(cache, list, dispatcher.executor(), scope, attend_to)
            })?;
        }
        Ok(())
    })
}

/// Lends the keys and values at the listed positions: in place if they are neighbours, and otherwise as a copy. A
/// negative entry is padding, which the mask hides, so its row may hold anything.
fn with_listed(
    cache: [TensorView<'_>; 2],
    list: &[u32],
    executor: &dyn Executor,
    scope: &mut Scope,
    work: impl FnOnce([TensorView<'_>; 2], &mut Scope) -> Result<(), Error>,
) -> Result<(), Error> {
    let is_listed = |position: &u32| position.cast_signed() >= 0;
    let list = &list[..list.iter().rposition(is_listed).map_or(0, |last| last + 1)];
    if list.iter().zip(list.iter().skip(1)).all(|(&position, &next)| is_listed(&position) && next == position + 1) {
        let first = list.first().map_or(0, |&first| first as usize);
        let [keys, values] = cache.map(|rows| rows.slice(0, first..first + list.len()));
        return work([keys?, values?], scope);
    }
    let (positions, key_heads) = (cache[0].shape()[0], cache[0].shape()[1]);
    if let Some(&index) = list.iter().find(|position| is_listed(position) && **position as usize >= positions) {
        return Err(Error::OutOfRange { what: "listed position", index: index as usize, len: positions });
    }
    let sizes = cache.map(|rows| key_heads * rows.row(0).map_or(0, <[u8]>::len));
    scope.with_scratch(list.len() * (sizes[0] + sizes[1]), |copy: &mut [u8], scope| {
        let (keys, values) = copy.split_at_mut(list.len() * sizes[0]);
        for ((rows, size), copy) in cache.iter().zip(sizes).zip([&mut *keys, &mut *values]) {
            for_each_chunk(executor, copy, COPIED_TOGETHER * size, |chunk, copy| {
                let wanted = copy.chunks_exact_mut(size).zip(&list[chunk * COPIED_TOGETHER..]);
                for (copy, &position) in wanted.filter(|(_, position)| is_listed(position)) {
                    for (head, copy) in copy.chunks_exact_mut(size / key_heads).enumerate() {
                        copy.copy_from_slice(rows.row(position as usize * key_heads + head).expect("it is in range"));
                    }
                }
            });
        }
        let view = |like: TensorView<'_>, bytes| {
            TensorView::new(like.format(), bytes, &[list.len(), key_heads, like.shape()[2]])
        };
        work([view(cache[0], keys)?, view(cache[1], values)?], scope)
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
