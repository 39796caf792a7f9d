//! Seeded operands.

use kernel_api::Format;
use kernel_formats::MAX_BLOCK_LEN;

use crate::rng::Rng;
use crate::steps::Steps;

/// Weights beyond this many values are copied from the first ones, which keeps large tensors quick to make.
const FRESH_VALUES: usize = 1 << 18;
/// The values in one such copy, at most.
const COPIED_VALUES: usize = 1 << 11;

/// Bell-shaped values with mean 0 and variance 1.
pub fn activations(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = Rng::new(!seed);
    (0..len).map(|_| rng.normal()).collect()
}

/// `rows` rows of `k` weights in file order, with random codes and finite, normal scales of a realistic size.
///
/// A format from another crate gets random bytes, drawn again until the block decodes to moderate numbers.
///
/// # Panics
///
/// If `k` is not whole blocks, the size overflows, or a thousand random blocks in a row decode to non-finite values.
pub fn weights(format: Format, rows: usize, k: usize, seed: u64) -> Vec<u8> {
    let Some(len) = format.row_bytes(k).and_then(|row| row.checked_mul(rows)) else {
        panic!("{rows} rows of {k} values are not whole {format} blocks of {}, or are too many", format.block_len());
    };
    let (size, mut rng) = (format.block_bytes(), Rng::new(seed));
    let fresh = (len / size).min(FRESH_VALUES / format.block_len());
    let mut bytes = Vec::with_capacity(len);
    bytes.resize(fresh * size, 0);
    if format.is_dense() {
        let values: Vec<f32> = (0..fresh).map(|_| rng.normal()).map(|w| 0.03 * w + 1e-4f32.copysign(w)).collect();
        format.encode(&values, &mut bytes).expect("dense formats have encoders");
    } else if let Some(steps) = Steps::of(format) {
        rng.fill(&mut bytes);
        bytes.chunks_exact_mut(size).for_each(|block| steps.set_typical(block, &mut rng));
    } else {
        bytes.chunks_exact_mut(size).for_each(|block| draw_foreign(format, block, &mut rng));
    }
    let run = COPIED_VALUES / format.block_len();
    while bytes.len() < len {
        let start = rng.below(fresh - run) * size;
        bytes.extend_from_within(start..start + (run * size).min(len - bytes.len()));
    }
    bytes
}

fn draw_foreign(format: Format, block: &mut [u8], rng: &mut Rng) {
    let values = &mut [0.0; MAX_BLOCK_LEN][..format.block_len()];
    // A format may have no moderate blocks, so later draws settle for finite ones.
    for allowed in [1e-3..=1e3, 0.0..=f32::MAX] {
        for _ in 0..1000 {
            rng.fill(block);
            format.decode(block, values).expect("this is one block");
            if allowed.contains(&largest_magnitude(values)) {
                return;
            }
        }
    }
    panic!("random {format} blocks do not decode to finite values");
}

/// Taken on the bits, so that a NaN wins.
pub(crate) fn largest_magnitude(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0))
}
