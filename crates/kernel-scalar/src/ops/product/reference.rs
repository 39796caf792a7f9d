//! The kernel of last resort.

use kernel_api::{Call, Error, Executor, Kernel, Scope, TensorView, WeightsRef};

use crate::wide::dot;

/// Rows of activations that share one decoding of a row of weights.
const ROWS: usize = 16;

/// A kernel for any product, any formats and any layouts but [`Prepared`](kernel_api::Layout::Prepared).
///
/// It decodes rows through their views and sums in f64, on the calling thread. So it is accurate and slow, and its bits
/// are those of neither precision.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Kernel for Reference {
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
        let (x, w) = (*call.activations(), call.weights().view()?);
        if call.all_weights().len() > 1 {
            return Err(Error::Declined { reason: "the reference kernel takes one projection at a time" });
        }
        let (rows, k, n) = (row_count(&x), x.shape()[x.shape().len() - 1], w.shape()[w.shape().len() - 2]);
        if rows == 0 || n == 0 {
            return Ok(());
        }
        scope.with_scratch(k.saturating_mul(rows.min(ROWS) + 1), |scratch: &mut [f32], _| {
            let (weights, activations) = scratch.split_at_mut(k);
            let mut first = 0;
            while let Some(matrix) = call.matrix_of(first) {
                let count = (first..).take(ROWS).take_while(|&row| call.matrix_of(row) == Some(matrix)).count();
                (0..count).try_for_each(|row| decode_row(&x, first + row, &mut activations[row * k..][..k]))?;
                for column in 0..n {
                    decode_row(&w, matrix * n + column, weights)?;
                    for row in 0..count {
                        call.store(first + row, column, &[dot(&activations[row * k..][..k], weights) as f32])?;
                    }
                }
                first += count;
            }
            Ok(())
        })
    }

    fn accepts(&self, _: &TensorView<'_>, weights: &WeightsRef<'_>) -> Result<(), Error> {
        weights.view().map(drop)
    }
}

fn row_count(view: &TensorView<'_>) -> usize {
    view.shape().iter().rev().skip(1).product()
}

fn decode_row(view: &TensorView<'_>, row: usize, out: &mut [f32]) -> Result<(), Error> {
    if let Ok(row) = u32::try_from(row) {
        return view.decode_rows(&[row], out);
    }
    // `decode_rows` cannot name this row, so narrow each leading axis to it.
    let (mut part, mut rest) = (*view, row);
    for (axis, &len) in view.shape().iter().enumerate().rev().skip(1) {
        part = part.slice(axis, rest % len..rest % len + 1)?;
        rest /= len;
    }
    part.decode(out)
}
