//! Rotary position embedding.

use kernel_dispatch::Executor;

use crate::buffer::zeroed;
use crate::error::Error;
use crate::math::for_each_row;

/// The cosine and sine by which each pair of a head's values turns at each position.
pub(crate) struct Rotary {
    /// `[position, head_len / 2, 2]`
    turns: Vec<f32>,
    head_len: usize,
}

impl Rotary {
    /// Each pair's frequency is divided by its entry in `factors`.
    pub(crate) fn new(positions: usize, base: f32, factors: &[f32]) -> Result<Self, Error> {
        let head_len = 2 * factors.len();
        let mut turns = zeroed(&[positions, head_len])?;
        for (pair, &factor) in factors.iter().enumerate() {
            let frequency = f64::from(base).powf(-2.0 * pair as f64 / head_len as f64) / f64::from(factor);
            for (position, turns) in turns.chunks_exact_mut(head_len).enumerate() {
                let (sin, cos) = (position as f64 * frequency).sin_cos();
                turns[2 * pair..][..2].copy_from_slice(&[cos as f32, sin as f32]);
            }
        }
        Ok(Self { turns, head_len })
    }

    /// Turns every head in rows of `len` values, the first of which is at position `start`. GGUF files order a head
    /// so that the two values of a pair are neighbours.
    pub(crate) fn apply(&self, executor: &dyn Executor, rows: &mut [f32], len: usize, start: usize) {
        for_each_row(
            executor,
            rows,
            len,
            #[inline(always)]
            |index, row| {
                let turns = self.turns[(start + index) * self.head_len..][..self.head_len].as_chunks().0;
                for head in row.chunks_exact_mut(self.head_len) {
                    for ([a, b], [cos, sin]) in head.as_chunks_mut().0.iter_mut().zip(turns) {
                        (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
                    }
                }
            },
        );
    }
}
