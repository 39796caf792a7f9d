//! Every figure here comes from reading the bytes with `kernel-formats`, whose decoders are held against ggml's.

mod awkward_rows;
mod data;
mod least_error;
#[cfg(any(unix, windows))]
mod model;
mod refusals;
mod same_bytes;
mod worked_examples;

use crate::{Format, Quantizer, Serial, needs_importance};

fn quantised() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|format| format.block_len() > 1)
}

/// With even importance, if the format needs some.
fn plain(format: Format, row_len: usize) -> Quantizer {
    Quantizer::new(format, row_len, needs_importance(format).then(|| vec![1.0; row_len]).as_deref()).unwrap()
}

fn encode(quantizer: &Quantizer, values: &[f32]) -> Vec<u8> {
    // Not zeros, which would hide a byte that is left unwritten.
    let mut bytes = vec![0xa5; quantizer.format.row_bytes(values.len()).unwrap()];
    quantizer.encode(values, &mut bytes, &Serial).unwrap();
    bytes
}

fn round_trip(quantizer: &Quantizer, values: &[f32]) -> Vec<f32> {
    let mut decoded = vec![0.0; values.len()];
    quantizer.format.decode(&encode(quantizer, values), &mut decoded).unwrap();
    decoded
}

/// `importance` repeats along the values.
fn squared_error(values: &[f32], decoded: &[f32], importance: &[f32]) -> f64 {
    let errors = values.iter().zip(decoded).map(|(&value, &decoded)| (f64::from(value) - f64::from(decoded)).powi(2));
    errors.zip(importance.iter().cycle()).map(|(error, &weight)| error * f64::from(weight)).sum()
}

fn relative_error(values: &[f32], decoded: &[f32]) -> f64 {
    (squared_error(values, decoded, &[1.0]) / squared_error(values, &vec![0.0; values.len()], &[1.0])).sqrt()
}
