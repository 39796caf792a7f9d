//! Seeded inputs, and the check of a result. Every buffer starts on a cache line, as ggml's own do.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use anyhow::Result;
use kernel_dispatch::{AlignedBytes, Format, Operation, Precision, TensorView, Weights};
use kernel_measure::{Rng, activations, check_sample, weights};
use kernel_snapshot::Case;

use crate::cases::Job;

/// Cold cases cycle through this many bytes of weights, which no cache holds.
pub(crate) const COLD_BYTES: usize = 400_000_000;

/// f32 values that start on a cache line.
#[derive(Debug)]
pub struct Floats(AlignedBytes);

impl Floats {
    /// NaNs, so that an output which is never written fails its check.
    pub fn unwritten(len: usize) -> Self {
        let mut floats = Self(AlignedBytes::zeroed(len * size_of::<f32>()).expect("there is memory for the case"));
        floats.fill(f32::NAN);
        floats
    }

    /// Bell-shaped values.
    pub fn seeded(len: usize, seed: u64) -> Self {
        let mut floats = Self::unwritten(len);
        floats.copy_from_slice(&activations(len, seed));
        floats
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// Equal copies of a case's weights in `format`: one, or enough to be cold.
pub(crate) fn weight_copies(format: Format, case: &Case, cold: bool) -> Result<Vec<Weights>> {
    let bytes = weights(format, case.matrices * case.n, case.k, 1);
    let shape = [case.matrices, case.n, case.k];
    let count = if cold { COLD_BYTES / bytes.len() + 1 } else { 1 };
    repeat(format, &bytes, &shape[usize::from(case.matrices == 1)..], count)
}

fn repeat(format: Format, bytes: &[u8], shape: &[usize], count: usize) -> Result<Vec<Weights>> {
    let mut pool = AlignedBytes::zeroed(bytes.len() * count)?;
    pool.chunks_mut(bytes.len().max(1)).for_each(|copy| copy.copy_from_slice(bytes));
    let pool = Arc::new(pool);
    (0..count).map(|copy| Ok(Weights::shared(format, pool.clone(), copy * bytes.len(), shape)?)).collect()
}

/// The dense stack `[matrices, n, k]`, stored as `[matrices, k, n]`.
pub(crate) fn stored_transposed(stack: &Weights) -> Result<Weights> {
    let (format, view) = (stack.format(), stack.view().transpose(1, 2)?);
    let (mut values, mut bytes) = (vec![0.0; view.shape().iter().product()], vec![0; view.bytes().len()]);
    view.decode(&mut values)?;
    format.encode(&values, &mut bytes)?;
    Ok(repeat(format, &bytes, view.shape(), 1)?.remove(0))
}

/// One call of a pass.
pub(crate) struct Step {
    /// Which copy of the weights it reads.
    pub(crate) copy: usize,
    /// `[tokens, used]` in an indexed product.
    pub(crate) ids: Vec<u32>,
}

/// What a contender does between two readings of the clock: one call, or in a cold case calls that read every copy.
pub(crate) struct Pass<'a> {
    pub(crate) job: &'a Job,
    pub(crate) x: Floats,
    pub(crate) steps: Vec<Step>,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(job: &'a Job, copies: usize) -> Self {
        let Case { m, k, batch, matrices, cold, .. } = job.case;
        let mut rng = Rng::new(3);
        let mut shuffled = || {
            let mut experts: Vec<u32> = (0..matrices as u32).collect();
            (1..matrices).for_each(|last| experts.swap(last, rng.below(last + 1)));
            experts
        };
        let mut steps = Vec::new();
        for copy in 0..if cold { copies } else { 1 } {
            match job.operation {
                // One token reads few experts, so it takes several calls to read them all.
                Operation::IndexedMatmul if cold => {
                    steps.extend(shuffled().chunks_exact(batch).map(|ids| Step { copy, ids: ids.to_vec() }));
                }
                Operation::IndexedMatmul => {
                    steps.push(Step { copy, ids: (0..m).flat_map(|_| shuffled().into_iter().take(batch)).collect() });
                }
                _ => steps.push(Step { copy, ids: Vec::new() }),
            }
        }
        let heads = if job.operation == Operation::BatchedMatmul { batch } else { 1 };
        Self { job, x: Floats::seeded(heads * m * k, 2), steps }
    }

    /// The shapes of one call's activations and output.
    pub(crate) fn shapes(&self) -> [Vec<usize>; 2] {
        let Case { m, n, k, batch, .. } = self.job.case;
        match self.job.operation {
            Operation::BatchedMatmul => [vec![batch, m, k], vec![batch, m, n]],
            Operation::IndexedMatmul => [vec![m, k], vec![m, batch, n]],
            _ => [vec![m, k], vec![m, n]],
        }
    }

    /// The values in one call's output.
    pub(crate) fn output_len(&self) -> usize {
        self.job.case.batch * self.job.case.m * self.job.case.n
    }

    /// The bytes of weights that one call reads.
    pub(crate) fn weight_bytes(&self) -> u64 {
        let (Job { format, case, .. }, ids) = (self.job, &self.steps[0].ids);
        let read = (0..case.matrices as u32).filter(|matrix| ids.is_empty() || ids.contains(matrix)).count();
        (read * case.n * case.k / format.block_len() * format.block_bytes()) as u64
    }

    /// Holds a sample of the first and last call's outputs to f64 arithmetic.
    pub(crate) fn check(&self, w: &TensorView<'_>, y: &[f32], precision: Precision) -> Result<()> {
        let Case { m, n, k, batch, matrices, .. } = self.job.case;
        let ends = |len: usize| (0..len).step_by((len - 1).max(1));
        for index in ends(self.steps.len()) {
            let (ids, y) = (&self.steps[index].ids, &y[index * self.output_len()..]);
            if ids.is_empty() {
                for head in ends(batch) {
                    let (x, y) = (&self.x[head * m * k..][..m * k], &y[head * m * n..][..m * n]);
                    check_sample(x, &w.matrix(head * matrices / batch)?, y, precision)?;
                }
            }
            for row in (0..ids.len()).step_by(ids.len() / 8 + 1) {
                let (x, y) = (&self.x[row / batch * k..][..k], &y[row * n..][..n]);
                check_sample(x, &w.matrix(ids[row] as usize)?, y, precision)?;
            }
        }
        Ok(())
    }
}
