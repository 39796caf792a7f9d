//! The steps on rows, as the manual's guarantees write them.

use std::sync::Arc;

use kernel_api::{
    Error, Executor, FamilyKernel, Offer, Pairs, Row, RowArithmetic, RowStep, RowsCall, RowsFamily, RowsInputs, Scope,
    Serving,
};

use crate::functions::{activate, exp, gate, max, min, tree};
use crate::fused::{Fma, madd, with_fma};
use crate::request::Request;

pub(super) const OFFER: Offer<Request> =
    Offer::new(&RowsFamily::descriptors("crates/kernel-scalar/src/ops/rows.rs"), |_, request| {
        Arc::new(Serving::new(Rows(request.fma())))
    });

struct Rows(Option<Fma>);

impl FamilyKernel<RowsFamily> for Rows {
    fn run(&self, call: &mut RowsCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        call.run(self, scope, executor)
    }

    fn accepts(&self, _: &RowsInputs<'_>) -> Result<(), Error> {
        Ok(())
    }
}

impl RowArithmetic for Rows {
    fn apply(&self, step: RowStep<&[f32]>, row: &mut Row<'_>) {
        with_fma!(self.0, apply(step, row.values()));
    }

    fn sum(&self, row: &mut Row<'_>) -> f32 {
        sum(row.values(), |sum, x| sum + x)
    }
}

#[inline(always)]
fn apply<const FUSED: bool>(step: RowStep<&[f32]>, row: &mut [f32]) {
    let len = row.len() as f32;
    let squares = |row: &[f32]| sum(row, |sum, x| madd::<FUSED>(x, x, sum));
    match step {
        RowStep::Add(a) => each(row, |x, at| x + entry(a, at)),
        RowStep::Multiply(a) => each(row, |x, at| x * entry(a, at)),
        RowStep::AddProduct(a, b) => each(row, |x, at| x + entry(a, at) * entry(b, at)),
        RowStep::Scale { factor, bias } => each(row, |x, _| if bias == 0.0 { x * factor } else { x * factor + bias }),
        RowStep::Activate(activation) => activate::<FUSED>(activation, row),
        RowStep::ClampedSwiglu { up, slope, limit, shift } => each(row, |x, at| {
            let x = min(x, limit);
            gate::<FUSED>(x, slope * x) * (min(max(entry(up, at), -limit), limit) + shift)
        }),
        RowStep::RmsNorm(epsilon) => divide_by(row, |row| (squares(row) / len + epsilon).sqrt()),
        RowStep::LayerNorm(epsilon) => {
            let mean = sum(row, |sum, x| sum + x) / len;
            each(row, |x, _| x - mean);
            divide_by(row, |row| (squares(row) / len + epsilon).sqrt());
        }
        RowStep::L2Norm(epsilon) => divide_by(row, |row| max(squares(row).sqrt(), epsilon)),
        RowStep::Softmax(sink) => {
            let sink = sink.map_or(f32::NEG_INFINITY, |sink| sink[0]);
            let most = row.iter().copied().fold(max(f32::MIN, sink), max);
            each(row, |x, _| exp::<FUSED>(x - most));
            let total = sum(row, |sum, x| sum + x) + exp::<FUSED>(sink - most);
            divide_by(row, |_| if total == 0.0 { 1.0 } else { total });
        }
        RowStep::Rotate { turns, pairs, first } => rotate::<FUSED>(&mut row[first..][..turns.len() / 2], turns, pairs),
        RowStep::Keep => {}
    }
}

#[inline(always)]
fn each(row: &mut [f32], function: impl Fn(f32, usize) -> f32) {
    for (at, x) in row.iter_mut().enumerate() {
        *x = function(*x, at);
    }
}

/// An operand has a value for each place, or one for all.
#[inline(always)]
fn entry(operand: &[f32], at: usize) -> f32 {
    *operand.get(at).unwrap_or(&operand[0])
}

/// By multiplying with the reciprocal.
#[inline(always)]
fn divide_by(row: &mut [f32], divisor: impl FnOnce(&[f32]) -> f32) {
    let factor = 1.0 / divisor(row);
    each(row, |x, _| x * factor);
}

/// `add` adds a value to its partial sum.
#[inline(always)]
fn sum(row: &[f32], add: impl Fn(f32, f32) -> f32) -> f32 {
    let mut totals = [0.0; Row::LINE];
    for stretch in row.chunks(Row::STRETCH) {
        let mut sums = [0.0; Row::LINE];
        for line in stretch.chunks(Row::LINE) {
            for (sum, &x) in sums.iter_mut().zip(line) {
                *sum = add(*sum, x);
            }
        }
        totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
    }
    tree(totals)
}

#[inline(always)]
fn rotate<const FUSED: bool>(values: &mut [f32], turns: &[f32], pairs: Pairs) {
    let ((cosines, sines), count) = (turns.split_at(values.len()), values.len() / 2);
    for pair in 0..count {
        let [a, b] = if pairs == Pairs::Adjacent { [2 * pair, 2 * pair + 1] } else { [pair, count + pair] };
        let turned = |own: usize, other: usize| madd::<FUSED>(values[own], cosines[own], values[other] * sines[own]);
        (values[a], values[b]) = (turned(a, b), turned(b, a));
    }
}
