//! Attention in plain Rust.
//!
//! ```text
//! for each block of a key head's queries
//!   for each segment that one of them sees    decoded once
//!     for each query that sees any of it      scores, weights and mix, merged into the query's totals
//! ```

use std::ops::Range;

use kernel_api::{AttentionCall, AttentionFamily, AttentionInputs, Error, Executor, FamilyKernel, QueryBlock, Scope};

use crate::functions::max;
use crate::fused::{Fma, madd, with_fma};
use crate::ops::attention::softmax::{Totals, cap, exp};

const SEGMENT: usize = AttentionInputs::SEGMENT;
/// Queries that share one decoding of a segment.
const QUERIES: usize = 32;
/// The multiply-adds that make one more thread worth waking.
const GRAIN: usize = 1 << 16;

pub(crate) struct Segmented {
    pub(crate) fma: Option<Fma>,
}

impl FamilyKernel<AttentionFamily> for Segmented {
    fn run(&self, call: &mut AttentionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        let inputs = call.inputs();
        self.accepts(&inputs)?;
        let sizes = [inputs.tokens(), inputs.heads(), inputs.positions(), inputs.length() + inputs.value_length()];
        let workers = sizes.into_iter().fold(1, usize::saturating_mul) / GRAIN;
        call.for_each_block(QUERIES, workers, Scratch::bytes(&inputs), scope, executor, |block, scratch| {
            let scratch = &mut Scratch::new(&inputs, bytemuck::cast_slice_mut(scratch));
            with_fma!(self.fma, attend(&inputs, block, scratch)).expect("the shapes were checked");
        })
    }

    fn accepts(&self, inputs: &AttentionInputs<'_>) -> Result<(), Error> {
        inputs.require_listed_rows()
    }
}

/// One thread's memory.
struct Scratch<'a> {
    /// A segment's keys, as `[element][position]`.
    keys: &'a mut [[f32; SEGMENT]],
    /// A segment's values, as `[position][element]`.
    values: &'a mut [f32],
    /// One key, on its way into `keys`.
    key: &'a mut [f32],
    /// One query's weighted sum of a segment's values.
    mix: &'a mut [f32],
    /// Each query's weighted sum of the values so far.
    outputs: &'a mut [f32],
}

impl<'a> Scratch<'a> {
    fn bytes(inputs: &AttentionInputs<'_>) -> usize {
        let for_values = inputs.value_length().saturating_mul(SEGMENT + 1 + QUERIES);
        inputs.length().saturating_mul(SEGMENT + 1).saturating_add(for_values).saturating_mul(size_of::<f32>())
    }

    fn new(inputs: &AttentionInputs<'_>, memory: &'a mut [f32]) -> Self {
        let (keys, memory) = memory.split_at_mut(SEGMENT * inputs.length());
        let (values, memory) = memory.split_at_mut(SEGMENT * inputs.value_length());
        let (key, memory) = memory.split_at_mut(inputs.length());
        let (mix, outputs) = memory.split_at_mut(inputs.value_length());
        Self { keys: keys.as_chunks_mut().0, values, key, mix, outputs }
    }

    /// Decodes these positions, which lie in one segment.
    fn decode(&mut self, inputs: &AttentionInputs<'_>, key_head: usize, positions: Range<usize>) -> Result<(), Error> {
        let len = inputs.value_length();
        for position in positions {
            let place = position % SEGMENT;
            inputs.decode_key(key_head, position, self.key)?;
            self.keys.iter_mut().zip(&*self.key).for_each(|(keys, element)| keys[place] = *element);
            inputs.decode_value(key_head, position, &mut self.values[place * len..][..len])?;
        }
        Ok(())
    }
}

#[inline(always)]
fn attend<const FUSED: bool>(
    inputs: &AttentionInputs<'_>,
    block: &mut QueryBlock<'_>,
    scratch: &mut Scratch<'_>,
) -> Result<(), Error> {
    let (key_head, queries, len) = (block.key_head(), block.queries(), inputs.value_length());
    let reach =
        inputs.visible(queries.start / inputs.group()).start..inputs.visible((queries.end - 1) / inputs.group()).end;
    let mut totals = [Totals::NOTHING; QUERIES];
    scratch.outputs.fill(0.0);
    for segment in reach.start / SEGMENT..reach.end.div_ceil(SEGMENT) {
        let within = |range: &Range<usize>| range.start.max(segment * SEGMENT)..range.end.min((segment + 1) * SEGMENT);
        let mut decoded = false;
        for (index, query) in queries.clone().enumerate() {
            let (token, head) = inputs.token_and_head(key_head, query);
            let positions = within(&inputs.visible(token));
            if positions.is_empty() {
                continue;
            }
            let mask = &mut [0.0; SEGMENT][..positions.len()];
            let masked = inputs.decode_mask(token, positions.start, mask)?;
            if mask.iter().all(|&mask| mask == f32::NEG_INFINITY) {
                continue;
            }
            if !std::mem::replace(&mut decoded, true) {
                scratch.decode(inputs, key_head, within(&reach))?;
            }
            let scores = &mut [0.0; SEGMENT][..positions.len()];
            score::<FUSED>(inputs, (token, head), positions.start, masked.then_some(mask), scratch.keys, scores);
            let part = mix::<FUSED>(scores, mask, &scratch.values[positions.start % SEGMENT * len..], scratch.mix);
            totals[index].merge::<FUSED>(&mut scratch.outputs[index * len..][..len], part, scratch.mix);
        }
    }
    scratch.mix.fill(0.0);
    for ((query, totals), output) in queries.zip(&mut totals).zip(scratch.outputs.chunks_exact_mut(len)) {
        if let Some(sink) = inputs.sink(inputs.token_and_head(key_head, query).1) {
            totals.merge::<FUSED>(output, Totals { max: sink, sum: 1.0 }, scratch.mix);
        }
        totals.normalize(output);
        block.store(query, output);
    }
    Ok(())
}

/// Turns zeros into one query's scores, from position `first` on. Those that the mask hides may be anything.
#[inline(always)]
fn score<const FUSED: bool>(
    inputs: &AttentionInputs<'_>,
    (token, head): (usize, usize),
    first: usize,
    mask: Option<&[f32]>,
    keys: &[[f32; SEGMENT]],
    scores: &mut [f32],
) {
    for (element, keys) in inputs.query(token, head).iter().zip(keys) {
        let scaled = element * inputs.scale();
        for (score, &key) in scores.iter_mut().zip(&keys[first % SEGMENT..]) {
            *score = madd::<FUSED>(scaled, key, *score);
        }
    }
    if let Some(limit) = inputs.soft_cap() {
        for score in &mut *scores {
            *score = cap::<FUSED>(*score, limit);
        }
    }
    if let Some(mask) = mask {
        let factor = inputs.mask_factor(head);
        scores.iter_mut().zip(mask).for_each(|(score, mask)| *score += factor * mask);
    }
    if let Some(slope) = inputs.slope(head) {
        let own = inputs.position(token);
        scores.iter_mut().zip(first..).for_each(|(score, position)| *score -= slope * own.abs_diff(position) as f32);
    }
}

/// Weighs the values that the mask does not hide, and sums them into `out`.
#[inline(always)]
fn mix<const FUSED: bool>(scores: &[f32], mask: &[f32], values: &[f32], out: &mut [f32]) -> Totals {
    let rows = scores.iter().zip(values.chunks_exact(out.len())).zip(mask);
    let seen = rows.filter_map(|(row, &mask)| (mask != f32::NEG_INFINITY).then_some(row));
    let mut totals = Totals { max: seen.clone().fold(f32::MIN, |most, (&score, _)| max(most, score)), sum: 0.0 };
    out.fill(0.0);
    for (score, value) in seen {
        let weight = exp::<FUSED>(score - totals.max);
        totals.sum += weight;
        for (out, &element) in out.iter_mut().zip(value) {
            *out = madd::<FUSED>(weight, element, *out);
        }
    }
    totals
}
