//! A call, as one product of ggml's.

use kernel_api::{Call, Error, Executor, Kernel, OperandKey, Operation, Prepared, Scope, TensorView, WeightsRef};

use crate::ffi::{Ggml, Graph, Repacked, Source, check_size, repeats_an_expert, strides_of};

/// Serves every key of the provider, since ggml chooses its own code by the weights' type.
pub(crate) struct GgmlKernel {
    ggml: &'static Ggml,
}

impl GgmlKernel {
    pub(crate) fn new(ggml: &'static Ggml) -> Self {
        Self { ggml }
    }

    /// Computes a call that is not empty into `y`, which has no gaps.
    fn compute(&self, call: &Call<'_, '_>, y: &mut [f32], scope: &mut Scope, threads: usize) -> Result<(), Error> {
        let (weights, ids) = (source(call.weights())?, call.ids());
        let (mut x, mut used) = (*call.activations(), 1);
        // An expert that a token repeats is safe once each slot counts as a token.
        if call.operation() == Operation::IndexedMatmul && !repeats_an_expert(ids, x.shape()[1]) {
            used = x.shape()[1];
            if x.strides()[1] == 0 {
                // The slots share a row, which ggml then rounds only once.
                x = x.slice(1, 0..1)?;
            }
        }
        without_gaps(&x, scope, |x, scope| {
            let mut graph = Graph::new(self.ggml, 1)?;
            match call.operation() {
                Operation::IndexedMatmul => graph.indexed(weights, x, (ids, used), y)?,
                _ => graph.matmul(weights, x, 1, y)?,
            }
            graph.compute(threads, scope)
        })
    }
}

impl Kernel for GgmlKernel {
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        if !matches!(call.operation(), Operation::Matmul | Operation::IndexedMatmul) || call.all_weights().len() != 1 {
            return Err(Error::Declined { reason: "ggml is bound for plain and indexed products, one at a time" });
        }
        self.accepts(call.activations(), call.weights())?;
        let (rows, k) = rows_of(call.activations());
        let shape = call.weights().shape();
        let n = shape[shape.len() - 2];
        if rows == 0 || n == 0 {
            return Ok(());
        }
        // ggml can neither add to an output nor leave gaps in it.
        scope.with_scratch(rows * n, |y: &mut [f32], scope| {
            if k == 0 {
                y.fill(0.0);
            } else {
                self.compute(call, y, scope, executor.threads())?;
            }
            y.chunks_exact(n).enumerate().try_for_each(|(row, sums)| call.store(row, 0, sums))
        })
    }

    fn accepts(&self, activations: &TensorView<'_>, weights: &WeightsRef<'_>) -> Result<(), Error> {
        if activations.key() != OperandKey::F32 {
            return Err(Error::Declined { reason: "the activations are not rows of f32" });
        }
        check_size(rows_of(activations).0, weights.shape())?;
        match source(weights)? {
            Source::InPlace(view) if !view.bytes().is_empty() => strides_of(&view).map(drop),
            _ => Ok(()),
        }
    }

    fn prepare(&self, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
        Ok(Repacked::new(self.ggml, weights)?.map(|repacked| Prepared::new(weights, repacked)))
    }
}

fn source<'a>(weights: &WeightsRef<'a>) -> Result<Source<'a>, Error> {
    weights.prepared().map_or_else(|| weights.view().map(Source::InPlace), |repacked| Ok(Source::Repacked(repacked)))
}

/// The number of rows, and their length.
fn rows_of(view: &TensorView<'_>) -> (usize, usize) {
    let (leading, len) = view.shape().split_at(view.shape().len() - 1);
    (leading.iter().product(), len[0])
}

/// Lends `work` the activations as one aligned run: where they lie if they are one, else as a copy.
fn without_gaps(
    x: &TensorView<'_>,
    scope: &mut Scope,
    work: impl FnOnce(&[f32], &mut Scope) -> Result<(), Error>,
) -> Result<(), Error> {
    let (rows, k) = rows_of(x);
    if let Some(values) = x.reshape(&[rows, k]).ok().and_then(|flat| bytemuck::try_cast_slice(flat.bytes()).ok()) {
        return work(values, scope);
    }
    scope.with_scratch(rows * k, |copy: &mut [f32], scope| {
        x.decode(copy)?;
        work(copy, scope)
    })
}
