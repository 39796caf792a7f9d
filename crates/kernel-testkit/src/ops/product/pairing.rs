//! Which rows meet in each operation, and the judging of an output.

use kernel_api::{Error, OperandKey, Promise, TensorViewMut};
use kernel_measure::Rng;
use kernel_measure::accuracy::Estimate;
use kernel_measure::formula::{Activations, WeightRow};

use super::cases::{Case, Form};
use crate::guarded::Guarded;
use crate::harness::exam::Subject;
use crate::harness::operand::{Operand, guard, row_offsets};

/// A NaN that no arithmetic gives, so that it marks what was never written.
const UNWRITTEN: u32 = 0x7fc5_a5a5;

/// A form's leading dimensions, and its meaning, worked out without the API's help.
pub(super) struct Pairing {
    pub(super) x: Vec<usize>,
    pub(super) w: Vec<usize>,
    y: Vec<usize>,
    pub(super) ids: Vec<u32>,
    /// For each row of the output, its row of activations and its matrix of weights.
    sources: Vec<(usize, usize)>,
}

impl Pairing {
    pub(super) fn new(form: Form, rng: &mut Rng) -> Self {
        match form {
            Form::Plain([outer, m]) => {
                let rows = if outer == 1 { vec![m] } else { vec![outer, m] };
                let sources = (0..outer * m).map(|row| (row, 0)).collect();
                Self { x: rows.clone(), w: vec![], y: rows, ids: vec![], sources }
            }
            Form::Batched { x, w, m } => {
                let y = [x[0].max(w[0]), x[1].max(w[1])];
                let matrix =
                    |of: [usize; 2], batch: usize| batch / y[1] * of[0] / y[0] * of[1] + batch % y[1] * of[1] / y[1];
                let sources = (0..y[0] * y[1] * m).map(|row| (matrix(x, row / m) * m + row % m, matrix(w, row / m)));
                let sources = sources.collect();
                Self { x: vec![x[0], x[1], m], w: w.to_vec(), y: vec![y[0], y[1], m], ids: vec![], sources }
            }
            Form::Indexed { tokens, used, experts, per_slot } => {
                let ids: Vec<u32> = (0..tokens * used).map(|_| rng.below(experts) as u32).collect();
                let source = |(row, &id): (usize, &u32)| (if per_slot { row } else { row / used }, id as usize);
                let sources = ids.iter().enumerate().map(source).collect();
                let x = if per_slot { vec![tokens, used] } else { vec![tokens] };
                Self { x, w: vec![experts], y: vec![tokens, used], ids, sources }
            }
        }
    }

    /// The output by the formula, row after row.
    #[cfg(test)]
    pub(super) fn promised(&self, subject: &Subject, x: &Operand, w: &Operand, n: usize) -> Result<Vec<f32>, Error> {
        let table = &expectations(subject, x, w)?;
        let rows = self.sources.iter().map(|&(row, matrix)| (&table[x.rows[row]], &w.rows[matrix * n..][..n]));
        Ok(rows.flat_map(|(expected, columns)| columns.iter().filter_map(|&column| expected[column].bits)).collect())
    }
}

/// One projection's output, and what it held before the call.
pub(super) struct Output {
    shape: Vec<usize>,
    strides: Vec<usize>,
    accumulate: bool,
    before: Vec<f32>,
    pub(super) values: Guarded<f32>,
}

impl Output {
    pub(super) fn new(case: &Case, pairing: &Pairing, n: usize, rng: &mut Rng) -> Self {
        let shape = [&pairing.y[..], &[n]].concat();
        let (strides, extent) = case.y.strides(OperandKey::F32, &shape);
        let strides = strides.iter().map(|stride| stride / size_of::<f32>()).collect();
        let mut before = vec![f32::from_bits(UNWRITTEN); extent / size_of::<f32>()];
        if case.accumulate {
            before.fill_with(|| rng.normal());
        }
        let values = guard(&before, case.offset.map(|offset| offset % 16));
        Self { shape, strides, accumulate: case.accumulate, before, values }
    }

    /// Restores the old contents, and lends the output to a call.
    pub(super) fn view(&mut self) -> Result<TensorViewMut<'_>, Error> {
        self.values.copy_from_slice(&self.before);
        let view = TensorViewMut::from_slice_strided(&mut self.values, &self.shape, &self.strides)?;
        Ok(if self.accumulate { view.accumulating() } else { view })
    }

    pub(super) fn is_untouched(&self) -> bool {
        bytemuck::cast_slice::<f32, u32>(&self.values) == bytemuck::cast_slice(&self.before)
    }

    /// Compares every entry with what is expected, and gives the reason if one differs.
    pub(super) fn judge(&self, subject: &Subject, pairing: &Pairing, x: &Operand, w: &Operand) -> Result<(), String> {
        let table = expectations(subject, x, w).map_err(|error| error.to_string())?;
        let (n, mut is_gap) = (self.shape[self.shape.len() - 1], vec![true; self.before.len()]);
        let starts = row_offsets(&self.shape, &self.strides);
        for (row, (start, &(x_row, matrix))) in starts.into_iter().zip(&pairing.sources).enumerate() {
            for (column, &w_row) in w.rows[matrix * n..][..n].iter().enumerate() {
                let at = start + column;
                table[x.rows[x_row]][w_row]
                    .judge(self.values[at], self.accumulate.then(|| self.before[at]))
                    .map_err(|reason| format!("output [{row}, {column}] {reason}"))?;
                is_gap[at] = false;
            }
        }
        match (0..is_gap.len()).find(|&at| is_gap[at] && self.values[at].to_bits() != self.before[at].to_bits()) {
            Some(at) => Err(format!("entry {at} of the output's buffer was written, but lies between rows")),
            None => Ok(()),
        }
    }
}

/// What one row of activations times one row of weights must give.
struct Expected {
    estimate: Estimate,
    bits: Option<f32>,
}

impl Expected {
    fn judge(&self, actual: f32, base: Option<f32>) -> Result<(), String> {
        if actual.to_bits() == UNWRITTEN {
            return Err("was never written".to_owned());
        }
        if !self.estimate.admits(actual, base.unwrap_or(0.0)) {
            let expected = self.estimate.value + f64::from(base.unwrap_or(0.0));
            return Err(format!("is {actual:e}, but f64 arithmetic gives {expected:e} ± {:.1e}", self.estimate.bound));
        }
        match self.bits.map(|sum| base.map_or(sum, |base| base + sum)) {
            Some(expected) if expected.to_bits() != actual.to_bits() && !(expected.is_nan() && actual.is_nan()) => {
                Err(format!("is {actual:e}, but SameBits requires {expected:e}"))
            }
            _ => Ok(()),
        }
    }
}

/// For each distinct row of activations, for each distinct row of weights.
fn expectations(subject: &Subject, x: &Operand, w: &Operand) -> Result<Vec<Vec<Expected>>, Error> {
    let (precision, fused) = (subject.key.precision(), subject.key.capabilities().contains("fma"));
    let weights = w.distinct().map(|row| WeightRow::new(&row?)).collect::<Result<Vec<_>, _>>()?;
    let no_formula =
        || Error::Declined { reason: "it promises SameBits, but this precision and format have no formula" };
    let rows = x.distinct().map(|row| {
        let x = Activations::new(WeightRow::new(&row?)?.values, subject.key.format());
        let columns = weights.iter().map(|w| {
            let bits = || w.formula(&x, precision, fused).ok_or_else(no_formula);
            let bits = subject.promises.contains(&Promise::SameBits).then(bits).transpose()?;
            Ok(Expected { estimate: Estimate::new(&x, w, precision), bits })
        });
        columns.collect()
    });
    rows.collect()
}
