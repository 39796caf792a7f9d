//! `FLASH_ATTN_EXT`. In ggml's order of axes, innermost first:
//!
//! ```text
//! queries        [length, tokens, heads, streams]
//! keys, values   [length, positions, key heads, streams]
//! mask           [positions, tokens or more, a divisor of the heads, a divisor of the streams]
//! sinks          [heads]
//! lists          [positions, streams], from ggml 1.0: where each stream's positions lie in one shared cache
//! result         [value length, heads, tokens, streams]
//! ```

use std::ops::Range;

use kernel_dispatch::{Attention, Dispatcher, Error, Format, Scope, TensorView, TensorViewMut};

use super::lists::with_listed;
use super::mask;
use super::step::{Dispatchers, Kind, Learned, Memory, PRECISION_F32, Site, Step, Verdict, Work, require};
use crate::ggml::{Handle, Known, Operand, Sketch, Tensor};

/// The operands, in the order of the table above.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const MASK: usize = 3;
const SINKS: usize = 4;
const LISTS: usize = 5;

struct FlashAttention {
    known: Known,
    /// Where this ggml keeps each operand, if it has it.
    places: [Option<usize>; 6],
    /// Where it keeps the scale, ALiBi's largest bias and the soft cap.
    parameters: [usize; 3],
}

pub(super) fn learn<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let (scale, max_bias, soft_cap) = (0.4, 3.0, 1.5);
    let queries = sketch.floats("F32", &[32, 3, 6])?;
    let (keys, values) = (sketch.floats("F16", &[32, 8, 2])?, sketch.floats("F16", &[32, 8, 2])?);
    // An old ggml demands a mask whose tokens are padded to 64.
    let (mask, sinks) = (sketch.floats("F16", &[8, 64, 3])?, sketch.floats("F32", &[6])?);
    let node = sketch.flash_attn_ext(queries, keys, values, mask, scale, max_bias, soft_cap)?;
    sketch.flash_attn_ext_add_sinks(node, sinks)?;

    let mut places = [None; 6];
    for (place, operand) in places.iter_mut().zip([queries, keys, values, mask, sinks]) {
        *place = Some(node.place_of(operand)?);
    }
    let lists = sketch.indices(&[8], &[7, 0, 0, 3, 2, 2, 5, 0])?;
    let listed = sketch.flash_attn_ext_rows(queries, keys, values, mask, lists, scale, 0.0, 0.0).ok();
    places[LISTS] = listed.map(|listed| listed.place_of(lists)).transpose()?;

    let place_of = |value: f32| node.parameter_with(value.to_bits());
    let parameters = [place_of(scale)?, place_of(max_bias)?, place_of(soft_cap)?];
    let known = Known {
        sources: places.into_iter().flatten().collect(),
        parameters: parameters.into_iter().chain(hints(sketch, node)?).collect(),
    };
    let trials = [node].into_iter().chain(listed).collect();
    Ok(Learned { kind: Box::new(FlashAttention { known, places, parameters }), trials })
}

/// The places of parameters that change nothing for us: the precision of the sums, which is always f32, and a bound on
/// the positions that a token sees.
fn hints<'s>(sketch: &'s Sketch<'_>, node: Handle<'s>) -> Result<Vec<usize>, String> {
    const MOST_SEEN: i32 = 8;
    let precision =
        sketch.prec_set_acc(node, PRECISION_F32).or_else(|_| sketch.flash_attn_ext_set_prec(node, PRECISION_F32));
    let set = [(precision, PRECISION_F32), (sketch.flash_attn_ext_set_n_kv_max(node, MOST_SEEN), MOST_SEEN)];
    set.into_iter().filter(|(set, _)| set.is_ok()).map(|(_, value)| node.parameter_with(value as u32)).collect()
}

impl FlashAttention {
    fn operands<'g>(&self, node: Tensor<'g>) -> [Option<Tensor<'g>>; 6] {
        self.places.map(|place| node.source(place?))
    }
}

impl Kind for FlashAttention {
    fn known(&self) -> &Known {
        &self.known
    }

    fn check(&self, node: Tensor<'_>) -> Verdict {
        let [Some(queries), Some(keys), Some(values), mask, sinks, lists] = self.operands(node) else {
            return Err("an operand is missing");
        };
        let [scale, _, soft_cap] = self.parameters.map(|place| node.float_parameter(place));
        let streams = queries.lengths()[3];
        require(queries.format() == Some(Format::F32), "the queries are not F32")?;
        require(keys.format().is_some() && values.format().is_some(), "the cache's format is unknown")?;
        require(
            keys.lengths()[1..] == values.lengths()[1..],
            "the keys and the values have different heads or positions",
        )?;
        require([1, streams].contains(&keys.lengths()[3]), "streams share their keys in groups")?;
        require(mask.is_none_or(|mask| mask.format() == Some(Format::F16)), "the mask is not F16")?;
        require(sinks.is_none_or(|sinks| sinks.format() == Some(Format::F32)), "the sinks are not F32")?;
        let is_list = |lists: Tensor<'_>| lists.holds_indices() && lists.lengths()[1] == streams && mask.is_some();
        require(lists.is_none_or(is_list), "it has no list of positions for each stream")?;
        let is_cap = soft_cap == 0.0 || (soft_cap.is_normal() && soft_cap > 0.0);
        require(scale.is_finite() && is_cap, "the scale or the soft cap is out of range")
    }

    fn step(&self, site: &Site<'_, '_>) -> Step {
        let (node, operands) = (site.node(), self.operands(site.node()));
        let [scale, max_bias, soft_cap] = self.parameters.map(|place| node.float_parameter(place));
        let [value_length, heads, tokens, _] = node.lengths();
        let mut factors = vec![0.0; if max_bias > 0.0 { heads } else { 0 }];
        if !factors.is_empty() {
            alibi_factors(max_bias, &mut factors);
        }
        let shape = [tokens, heads, value_length];
        let work = Attend { operands: operands.map(|each| each.map(Tensor::operand)), shape, scale, soft_cap, factors };
        Step::new(work, [site.index], operands.into_iter().flatten(), [node])
    }
}

struct Attend {
    operands: [Option<Operand>; 6],
    /// One stream's result: tokens, heads and the values' length.
    shape: [usize; 3],
    scale: f32,
    /// 0 means none.
    soft_cap: f32,
    /// ALiBi's, for each head, or none.
    factors: Vec<f32>,
}

/// One stream's operands.
struct Stream<'a> {
    queries: TensorView<'a>,
    /// `[heads or fewer, tokens or more, positions]`.
    masks: Option<TensorView<'a>>,
    sinks: Option<&'a [f32]>,
}

impl Work for Attend {
    fn summaries(&self) -> Vec<String> {
        let name = |operand: usize| self.operands[operand].and_then(|each| each.format).map_or("", Format::name);
        vec![format!("FLASH_ATTN_EXT with {} keys and {} values", name(KEYS), name(VALUES))]
    }

    fn run(&self, mut memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error> {
        let (dispatcher, mut reads) = (&dispatchers.rounding, memory.reads.iter());
        let operands = self.operands.each_ref().map(|operand| Some((operand.as_ref()?, *reads.next()?)));
        scope.with_scratch(self.shape[1], |sinks: &mut [f32], scope| {
            if let Some((operand, bytes)) = operands[SINKS] {
                operand.view(bytes, &[0])?.decode(sinks)?;
            }
            for (index, output) in memory.writes[0].chunks_exact_mut(self.shape.iter().product()).enumerate() {
                let of_stream = |operand: usize, axes: &[usize]| {
                    let (operand, bytes) = operands[operand].ok_or(Error::Declined { reason: "it is missing" })?;
                    operand.view(&bytes[index % operand.lengths[3] * operand.strides[3]..], axes)
                };
                let stream = Stream {
                    queries: of_stream(QUERIES, &[1, 2, 0])?,
                    masks: operands[MASK].map(|_| of_stream(MASK, &[2, 1, 0])).transpose()?,
                    sinks: operands[SINKS].map(|_| &*sinks),
                };
                let cache = [of_stream(KEYS, &[1, 2, 0])?, of_stream(VALUES, &[1, 2, 0])?];
                let mut attend = |cache: [TensorView<'_>; 2], scope: &mut Scope| {
                    self.attend(&stream, cache, output, dispatcher, scope)
                };
                match operands[LISTS] {
                    None => attend(cache, scope)?,
                    Some((lists, bytes)) => scope.with_scratch(lists.lengths[0], |list: &mut [u32], scope| {
                        list.iter_mut().zip(lists.indices(bytes, index)).for_each(|(slot, position)| *slot = position);
                        with_listed(cache, list, dispatcher.executor(), scope, attend)
                    })?,
                }
            }
            Ok(())
        })
    }
}

impl Attend {
    /// A call has one mask, so heads with masks of their own take a call each.
    fn attend(
        &self,
        stream: &Stream<'_>,
        cache: [TensorView<'_>; 2],
        output: &mut [f32],
        dispatcher: &Dispatcher,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        let [tokens, heads, value_length] = self.shape;
        if stream.masks.is_none_or(|masks| masks.shape()[0] == 1) {
            let attention = self.options(stream, cache, 0..heads, dispatcher)?;
            return dispatcher.attention(
                stream.queries,
                &attention,
                TensorViewMut::from_slice(output, &self.shape)?,
                scope,
            );
        }
        for head in 0..heads {
            let key_head = head * cache[0].shape()[1] / heads;
            let [keys, values] = cache.map(|rows| rows.slice(1, key_head..key_head + 1));
            let attention = self.options(stream, [keys?, values?], head..head + 1, dispatcher)?;
            let (shape, strides) = ([tokens, 1, value_length], [heads * value_length, value_length, 1]);
            let output = TensorViewMut::from_slice_strided(&mut output[head * value_length..], &shape, &strides)?;
            dispatcher.attention(stream.queries.slice(1, head..head + 1)?, &attention, output, scope)?;
        }
        Ok(())
    }

    /// For heads that share a mask.
    fn options<'a>(
        &'a self,
        stream: &Stream<'a>,
        [keys, values]: [TensorView<'a>; 2],
        heads: Range<usize>,
        dispatcher: &Dispatcher,
    ) -> Result<Attention<'a>, Error> {
        let mut attention = Attention::new(keys, values);
        if let Some(masks) = stream.masks {
            let mask = masks.matrix(heads.start % masks.shape()[0])?;
            let mask = mask.slice(0, 0..self.shape[0])?.slice(1, 0..keys.shape()[0])?;
            attention = match mask::causal_positions(mask, dispatcher.executor()) {
                Some(seen) => Attention::new(keys.slice(0, 0..seen)?, values.slice(0, 0..seen)?).causal(),
                None if self.factors.is_empty() => attention.mask(mask),
                None => attention.mask(mask).mask_factors(&self.factors[heads.clone()]),
            };
        }
        attention = attention.scale(self.scale);
        if self.soft_cap != 0.0 {
            attention = attention.soft_cap(self.soft_cap);
        }
        Ok(stream.sinks.map_or(attention, |sinks| attention.sinks(&sinks[heads])))
    }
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
