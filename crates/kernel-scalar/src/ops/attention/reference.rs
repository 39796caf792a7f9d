//! The attention of last resort: one query at a time, one position at a time, in f64.

use kernel_api::{AttentionCall, AttentionFamily, AttentionInputs, Error, Executor, FamilyKernel, QueryBlock, Scope};

use crate::wide::dot;

pub(super) struct Reference;

impl FamilyKernel<AttentionFamily> for Reference {
    fn run(&self, call: &mut AttentionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        let inputs = call.inputs();
        // Two rows of f32 for a query and a key, one of f32 for a value, and one of f64 for the sums.
        let bytes = inputs.length().saturating_mul(8).saturating_add(inputs.value_length().saturating_mul(12));
        call.for_each_block(1, 1, bytes, scope, executor, |block, scratch| {
            let (sums, rows) = scratch.split_at_mut(inputs.value_length() * size_of::<f64>());
            attend(&inputs, block, bytemuck::cast_slice_mut(sums), bytemuck::cast_slice_mut(rows))
                .expect("the shapes were checked");
        })
    }

    fn accepts(&self, _: &AttentionInputs<'_>) -> Result<(), Error> {
        Ok(())
    }
}

fn attend(
    inputs: &AttentionInputs<'_>,
    block: &mut QueryBlock<'_>,
    sums: &mut [f64],
    rows: &mut [f32],
) -> Result<(), Error> {
    let (key_head, index) = (block.key_head(), block.queries().start);
    let (token, head) = inputs.token_and_head(key_head, index);
    let (query, rows) = rows.split_at_mut(inputs.length());
    let (key, value) = rows.split_at_mut(inputs.length());
    inputs.decode_query(token, head, query)?;
    sums.fill(0.0);
    let (mut most, mut total) = (f64::MIN, 0.0);
    let mut add = |score: f64, value: &[f32]| {
        let next = most.max(score);
        let (old, new) = ((most - next).exp(), (score - next).exp());
        (most, total) = (next, total * old + new);
        sums.iter_mut().zip(value).for_each(|(sum, &element)| *sum = *sum * old + new * f64::from(element));
    };
    for position in inputs.visible(token) {
        let mut mask = [0.0];
        inputs.decode_mask(token, position, &mut mask)?;
        if mask == [f32::NEG_INFINITY] {
            continue;
        }
        inputs.decode_key(key_head, position, key)?;
        inputs.decode_value(key_head, position, value)?;
        let score = dot(query, key) * f64::from(inputs.scale());
        let score = inputs.soft_cap().map(f64::from).map_or(score, |cap| cap * (score / cap).tanh());
        let distance = inputs.position(token).abs_diff(position) as f64;
        let bias = f64::from(inputs.mask_factor(head)) * f64::from(mask[0]);
        add(score + bias - inputs.slope(head).map_or(0.0, f64::from) * distance, value);
    }
    if let Some(sink) = inputs.sink(head) {
        value.fill(0.0);
        add(sink.into(), value);
    }
    value.iter_mut().zip(sums).for_each(|(out, sum)| *out = if total == 0.0 { 0.0 } else { (*sum / total) as f32 });
    block.store(index, value);
    Ok(())
}
