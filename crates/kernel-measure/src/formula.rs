//! Each precision's formula, stated as plainly as possible. No kernel shares this code.

use kernel_api::{Error, Format, Operation, Precision, TensorView};
use kernel_formats::{IntegerBlock, IntegerForm, mul_add};

use crate::data::largest_magnitude;

/// The values that share an integer scale and minimum.
const GROUP: usize = 16;

/// The product `x[m, k] · w[n, k]ᵀ` with the bits that [`Promise::SameBits`](kernel_api::Promise::SameBits) requires.
///
/// `fused` chooses the class of the exact precision: true for a key that requires `fma`. `Int8` is `Exact` for
/// dense weights, and `Bf16` is the default for any but BF16 weights.
///
/// # Errors
///
/// If `w` is not a matrix with rows of one value at least, `x` is not whole rows, or the precision has no formula for
/// these weights.
pub fn formula(x: &[f32], w: &TensorView<'_>, precision: Precision, fused: bool) -> Result<Vec<f32>, Error> {
    let (m, n, k) = dimensions(x, w)?;
    let x: Vec<_> = x.chunks(k).map(|row| Activations::new(row.to_vec(), w.format())).collect();
    let mut y = vec![0.0; m * n];
    for column in 0..n {
        let weights = WeightRow::new(&w.slice(0, column..column + 1)?)?;
        for (row, x) in x.iter().enumerate() {
            y[row * n + column] = weights
                .formula(x, precision, fused)
                .ok_or(Error::Declined { reason: "the precision has no formula for these weights" })?;
        }
    }
    Ok(y)
}

/// `(m, n, k)`.
pub(crate) fn dimensions(x: &[f32], w: &TensorView<'_>) -> Result<(usize, usize, usize), Error> {
    match *w.shape() {
        [n, k] if k > 0 && x.len().is_multiple_of(k) => Ok((x.len() / k, n, k)),
        _ => Err(Error::Operands {
            operation: Operation::Matmul,
            activations: vec![x.len()],
            weights: w.shape().to_vec(),
            reason: "the weights must be [n, k] with k above 0, and the activations whole rows of k",
        }),
    }
}

/// One row of activations, as given and as rounded for weights in one format.
#[derive(Debug)]
pub struct Activations {
    pub values: Vec<f32>,
    codes: Vec<i32>,
    scales: Vec<f32>,
    span: usize,
}

impl Activations {
    pub fn new(values: Vec<f32>, weights: Format) -> Self {
        let span = if weights.block_len() == 256 { 256 } else { 32 };
        let (mut codes, mut scales) = (Vec::new(), Vec::new());
        for values in values.chunks(span) {
            let max = largest_magnitude(values);
            if max.is_finite() && f64::from(max) >= 1.0 / (1u128 << 119) as f64 {
                codes.extend(values.iter().map(|x| (x * (127.0 / max)).round_ties_even() as i32));
                scales.push(max / 127.0);
            } else {
                codes.extend(values.iter().map(|_| 0));
                scales.push(if max.is_finite() { 0.0 } else { f32::NAN });
            }
        }
        Self { values, codes, scales, span }
    }

    /// Each value's nearest bf16, or the even one of two.
    pub(crate) fn as_bf16(&self) -> impl Iterator<Item = f32> {
        self.values.iter().map(|&x| {
            // The power of two below, or the least normal one, has 128 steps to the next.
            let step = f64::from(f32::from_bits(x.to_bits() & 0x7f80_0000).max(f32::MIN_POSITIVE)) / 128.0;
            if x.is_finite() { ((f64::from(x) / step).round_ties_even() * step) as f32 } else { x }
        })
    }

    /// The values that the codes stand for.
    pub(crate) fn rounded(&self) -> impl Iterator<Item = f64> {
        let spans = self.codes.chunks(self.span).zip(&self.scales);
        spans.flat_map(|(codes, &scale)| codes.iter().map(move |&code| f64::from(code) * f64::from(scale)))
    }
}

/// Weights under one float step, with each value's integer scale multiplied in.
#[derive(Debug)]
struct Stretch {
    d: f32,
    dmin: f32,
    codes: Vec<i32>,
    minimums: Vec<i32>,
}

/// One row of weights, decoded and, where it has that form, as integers.
#[derive(Debug)]
pub struct WeightRow {
    pub(crate) format: Format,
    pub values: Vec<f32>,
    integers: Option<(IntegerForm, Vec<Stretch>)>,
}

impl WeightRow {
    /// `row` has the shape `[1, k]`.
    pub fn new(row: &TensorView<'_>) -> Result<Self, Error> {
        let (format, mut values) = (row.format(), vec![0.0; row.shape()[1]]);
        row.decode(&mut values)?;
        let Some((form, bytes)) = format.integer_form().zip(row.row(0)) else {
            return Ok(Self { format, values, integers: None });
        };
        let (mut block, mut stretches) = (IntegerBlock::default(), Vec::new());
        for bytes in bytes.chunks(format.block_bytes()) {
            form.unpack(bytes, &mut block)?;
            for (index, &d) in block.d().iter().enumerate() {
                let places = index * form.stretch()..(index + 1) * form.stretch();
                let codes =
                    places.clone().map(|at| i32::from(block.scales()[at / GROUP]) * i32::from(block.codes()[at]));
                let minimums = places.map(|at| i32::from(block.minimums()[at / GROUP]));
                stretches.push(Stretch { d, dmin: block.dmin(), codes: codes.collect(), minimums: minimums.collect() });
            }
        }
        Ok(Self { format, values, integers: Some((form, stretches)) })
    }

    /// One output, if the precision has a formula for this row.
    pub fn formula(&self, x: &Activations, precision: Precision, fused: bool) -> Option<f32> {
        match precision {
            Precision::Bf16 if self.format == Format::BF16 => {
                Some(x.as_bf16().zip(&self.values).fold(0.0, |acc, (x, &w)| mul_add(x, w, acc)))
            }
            Precision::Int8 | Precision::Bf16 if !self.format.is_dense() => self.int8(x),
            Precision::Int8 | Precision::Bf16 | Precision::Exact => {
                let pairs = x.values.iter().zip(&self.values);
                Some(pairs.fold(0.0, |acc, (&x, &w)| if fused { mul_add(x, w, acc) } else { acc + x * w }))
            }
            _ => None,
        }
    }

    fn int8(&self, x: &Activations) -> Option<f32> {
        let (form, stretches) = self.integers.as_ref()?;
        let mut acc = 0.0;
        for (index, (stretch, a)) in stretches.iter().zip(x.codes.chunks(form.stretch())).enumerate() {
            let sum = |w: &[i32]| w.iter().zip(a).map(|(&w, &a)| i64::from(w) * i64::from(a)).sum::<i64>() as f32;
            let da = x.scales[index * form.stretch() / x.span];
            acc += match form.has_minimums() {
                true => da * (stretch.d * sum(&stretch.codes) - stretch.dmin * sum(&stretch.minimums)),
                false => da * (stretch.d * sum(&stretch.codes)),
            };
        }
        Some(acc)
    }

    /// The size of each weight's two terms before they cancel, which is what rounding errors grow with.
    pub(crate) fn magnitudes(&self) -> Vec<f64> {
        let Some((_, stretches)) = &self.integers else {
            return self.values.iter().map(|&value| f64::from(value.abs())).collect();
        };
        let size = |step: f32, integer: i32| (f64::from(step) * f64::from(integer)).abs();
        stretches
            .iter()
            .flat_map(|s| s.codes.iter().zip(&s.minimums).map(move |(&code, &min)| size(s.d, code) + size(s.dmin, min)))
            .collect()
    }
}
