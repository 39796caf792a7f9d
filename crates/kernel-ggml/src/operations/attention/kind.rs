//! Which nodes of attention are taken, and their steps.

use std::sync::Arc;

use kernel_dispatch::Format;

use super::attend::{Attend, LISTS};
use super::ledger::Ledger;
use super::sharing::{Layer, Sharing};
use crate::ggml::{Graph, Handle, Known, Sketch, Tensor};
use crate::operations::step::{Around, Kind, Learned, PRECISION_F32, Site, Step, Verdict, require};

struct FlashAttention {
    known: Known,
    /// Where this ggml keeps each operand, if it has it.
    places: [Option<usize>; 6],
    /// Where it keeps the scale, ALiBi's largest bias and the soft cap.
    parameters: [usize; 3],
    ledger: Arc<Ledger>,
}

pub(crate) fn learn<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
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
    Ok(Learned { kind: Box::new(FlashAttention { known, places, parameters, ledger: Arc::default() }), trials })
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

    fn work(&self, index: usize, sharing: &mut Sharing<'_, '_>) -> Attend {
        let node = sharing.graph.node(index);
        let (operands, [value_length, heads, tokens, _]) = (self.operands(node), node.lengths());
        let [scale, max_bias, soft_cap] = self.parameters.map(|place| node.float_parameter(place));
        let mut factors = vec![0.0; if max_bias > 0.0 { heads } else { 0 }];
        if !factors.is_empty() {
            alibi_factors(max_bias, &mut factors);
        }
        let grouping = match operands {
            [Some(queries), Some(keys), _, Some(mask), _, lists] => {
                Some(sharing.grouping(Layer { index, queries, keys, mask, lists }))
            }
            _ => None,
        };
        let operands = operands.map(|each| each.map(Tensor::operand));
        Attend { index, operands, shape: [tokens, heads, value_length], scale, soft_cap, factors, grouping }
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
        let has_rows = |mask: Tensor<'_>| mask.format() == Some(Format::F16) && mask.operand().strides[0] == 2;
        require(mask.is_none_or(has_rows), "the mask is not rows of F16")?;
        require(queries.lengths()[2].is_multiple_of(keys.lengths()[2]), "the heads do not share the keys evenly")?;
        require(sinks.is_none_or(|sinks| sinks.format() == Some(Format::F32)), "the sinks are not F32")?;
        let is_list = |lists: Tensor<'_>| {
            lists.holds_indices() && lists.is_packed() && lists.lengths()[1] == streams && mask.is_some()
        };
        require(lists.is_none_or(is_list), "it has no list of positions for each stream")?;
        let is_cap = soft_cap == 0.0 || (soft_cap.is_normal() && soft_cap > 0.0);
        require(scale.is_finite() && is_cap, "the scale or the soft cap is out of range")
    }

    fn step(&self, site: &Site<'_, '_>) -> Step {
        let work = self.work(site.index, &mut Sharing::new(site.graph, &self.ledger));
        Step::new(work, [site.index], self.operands(site.node()).into_iter().flatten(), [site.node()])
    }

    fn connect(&self, graph: &Graph<'_>, steps: Vec<&mut Step>) -> Around {
        let mut sharing = Sharing::new(graph, &self.ledger);
        steps.into_iter().for_each(|step| step.work = Box::new(self.work(step.nodes[0], &mut sharing)));
        sharing.finish()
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
