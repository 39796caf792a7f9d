//! The Llama forward pass in f64, one token at a time, as the equations have it.

use crate::tiny::{EPSILON, HEADS, KV_HEADS, LAYERS, ROTARY_BASE, Tiny};

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// A matrix and its companions.
struct Linear {
    matrix: Vec<Vec<f64>>,
    scale: f64,
    bias: Vec<f64>,
}

fn vector(tiny: &Tiny, name: &str) -> Option<Vec<f64>> {
    tiny.tensors.get(name).map(|tensor| tensor.rows().concat())
}

fn linear(tiny: &Tiny, stem: &str) -> Linear {
    let stem = if tiny.tensors.contains_key(&format!("{stem}.weight")) { stem } else { "token_embd" };
    let matrix = tiny.tensors[&format!("{stem}.weight")].rows();
    let scale = vector(tiny, &format!("{stem}.scale")).map_or(1.0, |scale| scale[0]);
    let bias = vector(tiny, &format!("{stem}.bias")).unwrap_or(vec![0.0; matrix.len()]);
    Linear { matrix, scale, bias }
}

fn project(Linear { matrix, scale, bias }: &Linear, x: &[f64]) -> Vec<f64> {
    matrix.iter().zip(bias).map(|(row, bias)| dot(row, x) * scale + bias).collect()
}

fn norm(gains: &[Vec<f64>], x: &[f64]) -> Vec<f64> {
    let size = (dot(x, x) / x.len() as f64 + EPSILON).sqrt();
    x.iter().zip(&gains[0]).map(|(x, gain)| x / size * gain).collect()
}

fn rotate(x: &[f64], position: usize, factors: &[f64]) -> Vec<f64> {
    let head_len = 2 * factors.len();
    let pairs = x.chunks(2).enumerate().flat_map(|(index, pair)| {
        let angle = position as f64 / ROTARY_BASE.powf((2 * index % head_len) as f64 / head_len as f64);
        let angle = angle / factors[index % (head_len / 2)];
        [pair[0] * angle.cos() - pair[1] * angle.sin(), pair[0] * angle.sin() + pair[1] * angle.cos()]
    });
    pairs.collect()
}

fn attend(queries: &[f64], keys: &[Vec<f64>], values: &[Vec<f64>]) -> Vec<f64> {
    let (head_len, mut mixed) = (queries.len() / HEADS, Vec::new());
    for (head, query) in queries.chunks(head_len).enumerate() {
        let start = head / (HEADS / KV_HEADS) * head_len;
        let weights: Vec<f64> =
            keys.iter().map(|key| (dot(query, &key[start..]) / (head_len as f64).sqrt()).exp()).collect();
        for index in start..start + head_len {
            let column: Vec<f64> = values.iter().map(|value| value[index]).collect();
            mixed.push(dot(&weights, &column) / weights.iter().sum::<f64>());
        }
    }
    mixed
}

/// `[tokens, vocabulary]`
pub fn logits(tiny: &Tiny, tokens: &[u32]) -> Vec<f64> {
    let tensor = |name: &str| tiny.tensors.get(&format!("{name}.weight")).map(|tensor| tensor.rows());
    let Linear { matrix: embeddings, scale, .. } = linear(tiny, "token_embd");
    let factors = vector(tiny, "rope_freqs.weight").unwrap_or(vec![1.0; tiny.head_len / 2]);
    let mut states: Vec<Vec<f64>> =
        tokens.iter().map(|&id| embeddings[id as usize].iter().map(|value| value * scale).collect()).collect();
    for layer in 0..LAYERS {
        let [attn_norm, ffn_norm] =
            ["attn_norm", "ffn_norm"].map(|part| tensor(&format!("blk.{layer}.{part}")).unwrap());
        let [q, k, v, attn_output, gate, up, down] =
            ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
                .map(|part| linear(tiny, &format!("blk.{layer}.{part}")));
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for (position, state) in states.iter_mut().enumerate() {
            let x = norm(&attn_norm, state);
            keys.push(rotate(&project(&k, &x), position, &factors));
            values.push(project(&v, &x));
            let mixed = attend(&rotate(&project(&q, &x), position, &factors), &keys, &values);
            state.iter_mut().zip(project(&attn_output, &mixed)).for_each(|(state, change)| *state += change);

            let x = norm(&ffn_norm, state);
            let gated = project(&gate, &x).into_iter().zip(project(&up, &x)).map(|(g, up)| g / (1.0 + (-g).exp()) * up);
            let change = project(&down, &gated.collect::<Vec<_>>());
            state.iter_mut().zip(change).for_each(|(state, change)| *state += change);
        }
    }
    let (gains, output) = (tensor("output_norm").unwrap(), linear(tiny, "output"));
    states.iter().flat_map(|state| project(&output, &norm(&gains, state))).collect()
}
