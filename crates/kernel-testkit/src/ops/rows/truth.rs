//! The steps on rows in f64, as their equations have them.

use kernel_api::{Pairs, RowStep};

use crate::harness::floats::{activated, sigmoid};

/// Each operand has a value for each place, or one for all.
pub(super) fn apply(step: &RowStep<Vec<f64>>, row: &[f64]) -> Vec<f64> {
    let each = |function: &dyn Fn(f64, usize) -> f64| row.iter().enumerate().map(|(at, &x)| function(x, at)).collect();
    let (len, squares) = (row.len() as f64, |centre: f64| row.iter().map(|x| (x - centre).powi(2)).sum::<f64>());
    let entry = |operand: &[f64], at: usize| operand[at % operand.len()];
    match step {
        RowStep::Add(a) => each(&|x, at| x + entry(a, at)),
        RowStep::Multiply(a) => each(&|x, at| x * entry(a, at)),
        RowStep::AddProduct(a, b) => each(&|x, at| x + entry(a, at) * entry(b, at)),
        &RowStep::Scale { factor, bias } => each(&|x, _| x * f64::from(factor) + f64::from(bias)),
        &RowStep::Activate(activation) => each(&|x, _| activated(activation, x)),
        RowStep::ClampedSwiglu { up, slope, limit, shift } => {
            let [slope, limit, shift] = [*slope, *limit, *shift].map(f64::from);
            each(&|x, at| x.min(limit) * sigmoid(slope * x.min(limit)) * (entry(up, at).clamp(-limit, limit) + shift))
        }
        &RowStep::RmsNorm(epsilon) => {
            let size = (squares(0.0) / len + f64::from(epsilon)).sqrt();
            each(&|x, _| x / size)
        }
        &RowStep::LayerNorm(epsilon) => {
            let mean = row.iter().sum::<f64>() / len;
            let size = (squares(mean) / len + f64::from(epsilon)).sqrt();
            each(&|x, _| (x - mean) / size)
        }
        &RowStep::L2Norm(epsilon) => {
            let size = squares(0.0).sqrt().max(epsilon.into());
            each(&|x, _| x / size)
        }
        RowStep::Softmax(sink) => {
            let total = row.iter().chain(sink.iter().flatten()).map(|x| x.exp()).sum::<f64>();
            each(&|x, _| x.exp() / total)
        }
        RowStep::Rotate { turns, pairs, first } => each(&|x, at| {
            let len = turns.len() / 2;
            let Some(own) = at.checked_sub(*first).filter(|&own| own < len) else { return x };
            let other = if *pairs == Pairs::Adjacent { own ^ 1 } else { (own + len / 2) % len };
            x * turns[own] + row[first + other] * turns[len + own]
        }),
        RowStep::Keep => row.to_vec(),
    }
}
