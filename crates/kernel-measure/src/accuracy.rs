//! Outputs against f64 arithmetic, within a bound that follows from the precision.

use kernel_api::{Error, Format, Precision, TensorView};

use crate::data::largest_magnitude;
use crate::formula::{Activations, WeightRow, dimensions};
use crate::rng::Rng;

/// Rows and columns in a sample.
const SAMPLE: usize = 16;

/// Why [`check_sample`] refused a product.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Inaccurate {
    /// An output is further from the f64 product than its precision allows.
    #[error("output [{row}, {column}] is {actual:e}, but f64 arithmetic gives {expected:e} ± {bound:.1e}")]
    #[allow(missing_docs, reason = "the message explains the fields")]
    Output { row: usize, column: usize, actual: f32, expected: f64, bound: f64 },
    /// The operands do not make a product of the output's size.
    #[error(transparent)]
    Operands(#[from] Error),
}

/// Checks up to 256 outputs of `y[m, n] = x[m, k] · w[n, k]ᵀ` against f64 arithmetic, the four corners among them.
///
/// | Precision | An output must be |
/// |---|---|
/// | `Exact` | within the worst-case error of `k` f32 additions |
/// | `Int8`, `Bf16` | as close to the product with the rounded activations, or to the true product |
/// | `Custom` | within eight standard deviations of the noise that int8 rounding adds, unless the weights are F32 |
///
/// # Errors
///
/// The first output that is out of bounds, or shapes that do not fit.
pub fn check_sample(x: &[f32], w: &TensorView<'_>, y: &[f32], precision: Precision) -> Result<(), Inaccurate> {
    let (m, n, k) = dimensions(x, w)?;
    if m.checked_mul(n) != Some(y.len()) {
        return Err(Error::OutputShape { expected: vec![m, n], actual: vec![y.len()] }.into());
    }
    let rows: Vec<_> = sample(m).map(|row| (row, Activations::new(x[row * k..][..k].to_vec(), w.format()))).collect();
    for column in sample(n) {
        let weights = WeightRow::new(&w.slice(0, column..column + 1)?)?;
        for (row, x) in &rows {
            let (estimate, actual) = (Estimate::new(x, &weights, precision), y[row * n + column]);
            if !estimate.admits(actual, 0.0) {
                let Estimate { value: expected, bound, .. } = estimate;
                return Err(Inaccurate::Output { row: *row, column, actual, expected, bound });
            }
        }
    }
    Ok(())
}

/// Every index, or the two ends and a seeded choice between them.
fn sample(len: usize) -> impl Iterator<Item = usize> {
    let mut rng = Rng::new(len as u64);
    (0..len.min(SAMPLE)).map(move |index| match index {
        _ if len <= SAMPLE => index,
        0 => 0,
        1 => len - 1,
        _ => rng.below(len),
    })
}

/// One output in f64, and how far from it a kernel may be.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub bound: f64,
    /// The product with unrounded activations, which any precision may give.
    truth: f64,
    /// Whether a correct kernel's f32 terms or sums could overflow.
    may_overflow: bool,
}

impl Estimate {
    pub fn new(x: &Activations, w: &WeightRow, precision: Precision) -> Self {
        let given = || x.values.iter().map(|&x| f64::from(x));
        let weights = || w.values.iter().map(|&w| f64::from(w));
        let truth: f64 = given().zip(weights()).map(|(x, w)| x * w).sum();
        let magnitudes = w.magnitudes();
        let size: f64 = given().zip(&magnitudes).map(|(x, w)| x.abs() * w).sum();
        // Rounding can double a small activation, and EPSILON is twice the error of one operation.
        let bound = (x.values.len() + 4) as f64 * (size * f64::from(f32::EPSILON) + f64::from(f32::MIN_POSITIVE));
        let (value, bound) = match precision {
            Precision::Bf16 if w.format == Format::BF16 => {
                (x.as_bf16().zip(weights()).map(|(x, w)| f64::from(x) * w).sum(), bound)
            }
            Precision::Int8 | Precision::Bf16 if !w.format.is_dense() => {
                (x.rounded().zip(weights()).map(|(x, w)| x * w).sum(), bound)
            }
            Precision::Custom(_) if w.format != Format::F32 => (truth, bound + 8.0 * rounding_noise(x, &magnitudes)),
            _ => (truth, bound),
        };
        // An int8 kernel multiplies the weights by the codes before it applies their scale.
        let largest = (127.0 * magnitudes.iter().sum::<f64>()).max(2.0 * size);
        Self { value, bound, truth, may_overflow: largest > f64::from(f32::MAX) }
    }

    /// Whether `actual` can be this output, added to `base`.
    pub fn admits(&self, actual: f32, base: f32) -> bool {
        if !actual.is_finite() {
            return self.may_overflow || !self.value.is_finite();
        }
        let bound = self.bound + f64::from(base.abs() * f32::EPSILON);
        let is_near = |value: f64| value.is_finite() && (f64::from(actual) - f64::from(base) - value).abs() <= bound;
        is_near(self.value) || is_near(self.truth)
    }
}

/// The standard deviation that an output gains when activations are rounded to int8 in spans of 256.
fn rounding_noise(x: &Activations, magnitudes: &[f64]) -> f64 {
    let variances = x.values.chunks(256).zip(magnitudes.chunks(256)).map(|(x, w)| {
        let step = f64::from(largest_magnitude(x)) / 127.0;
        step * step / 12.0 * w.iter().map(|w| w * w).sum::<f64>()
    });
    variances.sum::<f64>().sqrt()
}
