//! Seeded stand-ins for a layer, the same on every target.

use kernel_testkit::Rng;

pub(super) const ROW_LEN: usize = 256;

/// Bell-shaped, with heavier tails and a size that drifts along the row.
pub(super) fn weights(len: usize, seed: u64) -> Vec<f32> {
    let (mut rng, mut size) = (Rng::new(seed), 0.0);
    let value = |at| {
        if at % 16 == 0 {
            size = 0.08 + 0.04 * rng.uniform();
        }
        size * rng.normal() * if rng.below(16) == 0 { 2.0 } else { 1.0 }
    };
    (0..len).map(value).collect()
}

/// Mean squares of activations, of which a few are far larger than the rest.
pub(super) fn importance(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = Rng::new(seed);
    (0..len).map(|_| (0.2 + rng.uniform()) * if rng.below(32) == 0 { 20.0 } else { 1.0 }).collect()
}
