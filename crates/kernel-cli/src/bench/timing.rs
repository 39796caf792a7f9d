//! Times whole dispatcher calls on seeded data.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kernel_dispatch::{
    AlignedBytes, Dispatcher, Error, Format, Layout, Operation, Prepared, Scope, TensorView, TensorViewMut, Weights,
    WeightsRef,
};
use kernel_measure::Fastest;
use serde::Serialize;

use crate::memory;

const DURATION: Duration = Duration::from_millis(400);
const LEAST_CYCLES: usize = 2;
/// More than the caches of all but the largest servers.
const COLD_BYTES: usize = 400_000_000;
/// With smaller matrices, a cold cycle would mostly read the handles of its copies.
const LEAST_COLD_MATRIX: usize = 4096;
/// Data is generated this many values at a time, so that only the checked allocations are large.
const PIECE: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq)]
pub struct Matrix {
    pub format: Format,
    pub n: usize,
    pub k: usize,
}

impl Matrix {
    pub fn bytes(self) -> Result<usize, Error> {
        let Self { format, n, k } = self;
        if !k.is_multiple_of(format.block_len()) {
            return Err(Error::PartialBlock { format, values: k });
        }
        format.row_bytes(k).and_then(|row| row.checked_mul(n)).ok_or_else(|| Error::Overflow { shape: vec![n, k] })
    }

    fn filled(self, fill: impl FnOnce(&mut [u8])) -> Result<Weights> {
        let mut bytes = AlignedBytes::zeroed(self.bytes()?).context("there is not enough memory for the weights")?;
        fill(bytes.as_mut());
        Ok(Weights::new(self.format, bytes, &[self.n, self.k])?)
    }

    fn seeded(self) -> Result<Weights> {
        let (format, block_len, block_bytes) = (self.format, self.format.block_len(), self.format.block_bytes());
        self.filled(|bytes| {
            for (piece, seed) in bytes.chunks_mut(PIECE / block_len * block_bytes).zip(1..) {
                piece.copy_from_slice(&kernel_measure::weights(format, piece.len() / block_bytes, block_len, seed));
            }
        })
    }
}

#[derive(Serialize)]
pub struct Timing {
    pub format: &'static str,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    threads: usize,
    /// Whether the weights were reordered.
    prepared: bool,
    cold: bool,
    pub provider: &'static str,
    pub tier: Option<&'static str>,
    pub precision: &'static str,
    key: String,
    calls: usize,
    pub seconds: f64,
    pub gops: f64,
    /// Of weights.
    pub gb_per_second: f64,
}

pub struct Bench {
    dispatcher: Dispatcher,
    matrix: Matrix,
    /// In file order, for checking results.
    original: Weights,
    /// What one cycle multiplies by: the same values, each in memory of its own.
    copies: Vec<Prepared>,
    cold: bool,
}

impl Bench {
    pub fn new(dispatcher: Dispatcher, matrix: Matrix, prepare: bool, cold: bool) -> Result<Self> {
        let bytes = matrix.bytes()?;
        ensure!(
            !cold || bytes >= LEAST_COLD_MATRIX,
            "--cold needs weights of {LEAST_COLD_MATRIX} bytes or more, not {bytes}"
        );
        let original = matrix.seeded()?;
        let mut copies =
            vec![if prepare { dispatcher.prepare(&original)? } else { Prepared::unchanged(original.clone()) }];
        while cold && copies.len() * bytes < COLD_BYTES {
            copies.push(if is_reordered(&copies[0]) {
                // Without room, `prepare` shares the original, which would stay in the cache.
                Some(dispatcher.prepare(&original)?)
                    .filter(is_reordered)
                    .context("there is not enough memory for --cold")?
            } else {
                Prepared::unchanged(matrix.filled(|copy| copy.copy_from_slice(original.view().bytes()))?)
            });
        }
        Ok(Self { dispatcher, matrix, original, copies, cold })
    }

    /// The mean call of the fastest cycle. Unless the bench is cold, a cycle is one call.
    pub fn time(&self, m: usize) -> Result<Timing> {
        let Matrix { format, n, k } = self.matrix;
        let (mut values, mut y, mut scope) = (memory::zeros(&[m, k])?, memory::zeros(&[m, n])?, Scope::new());
        for (piece, seed) in values.chunks_mut(PIECE).zip(1..) {
            piece.copy_from_slice(&kernel_measure::activations(piece.len(), seed));
        }
        y.fill(f32::NAN);
        let x = TensorView::from_slice(&values, &[m, k])?;
        let plan = self.dispatcher.plan(Operation::Matmul, x, &self.copies[0]);
        let kernel = plan.kernel().map_err(Clone::clone)?;

        let mut output = TensorViewMut::from_slice(&mut y, &[m, n])?;
        let Fastest { calls: cycles, seconds } = fastest_cycle(|| {
            self.copies.iter().try_for_each(|weights| self.dispatcher.matmul(x, weights, &mut output, &mut scope))
        })?;
        kernel_measure::check_sample(&values, &self.original.view(), &y, kernel.key().precision())
            .with_context(|| format!("{kernel} gave a wrong result"))?;

        let seconds = seconds / self.copies.len() as f64;
        Ok(Timing {
            format: format.name(),
            m,
            n,
            k,
            threads: self.dispatcher.executor().threads(),
            prepared: is_reordered(&self.copies[0]),
            cold: self.cold,
            provider: kernel.provider(),
            tier: kernel.target().map(|target| target.name()),
            precision: kernel.key().precision().name(),
            key: kernel.key().to_string(),
            calls: cycles * self.copies.len(),
            seconds,
            gops: 2e-9 * m as f64 * n as f64 * k as f64 / seconds,
            gb_per_second: 1e-9 * self.matrix.bytes()? as f64 / seconds,
        })
    }
}

fn is_reordered(weights: &Prepared) -> bool {
    WeightsRef::from(weights).key().layout() == Layout::Prepared
}

pub fn fastest_cycle(cycle: impl FnMut() -> Result<(), Error>) -> Result<Fastest, Error> {
    kernel_measure::fastest(|cycles, time| cycles >= LEAST_CYCLES && time >= DURATION, cycle)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn cold_weights_are_400_mb_of_distinct_aligned_copies() {
        let matrix = Matrix { format: Format::Q8_0, n: 1000, k: 3200 };
        // With no provider, preparing shares the weights: the copies must be distinct all the same.
        let bench = Bench::new(Dispatcher::builder().build().unwrap(), matrix, true, true).unwrap();
        let copies: Vec<_> = bench.copies.iter().map(|copy| WeightsRef::from(copy).view().unwrap().bytes()).collect();
        assert_eq!(copies.iter().map(|copy| copy.as_ptr()).collect::<HashSet<_>>().len(), 118);
        assert!(copies.iter().all(|copy| copy.as_ptr().addr() % 64 == 0 && *copy == copies[0]));
        assert!(copies[0].iter().filter(|&&byte| byte != 0).count() > 3_000_000);
    }
}
