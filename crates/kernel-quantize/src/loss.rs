//! What quantising lost.

use std::ops::AddAssign;

use kernel_formats::{Format, MAX_BLOCK_LEN};
use pulp::{Arch, Simd, WithSimd};

/// The values that are decoded at a time.
const STAGE: usize = 4 * MAX_BLOCK_LEN;
/// Each sum is kept in this many parts, on any instruction set.
const STRANDS: usize = 16;

/// How far the decoded values lie from the given ones, with no regard to importance.
///
/// The default is that of no values, and `+=` joins the losses of a tensor's parts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    squared_error: f64,
    squared_values: f64,
}

impl Loss {
    /// Reads the bytes back with the format's own decoder, so the figure owes nothing to the search.
    pub(crate) fn measure(arch: Arch, format: Format, values: &[f32], bytes: &[u8]) -> Self {
        let (mut stage, mut errors, mut squares) = ([0.0; STAGE], [0.0; STRANDS], [0.0; STRANDS]);
        for (values, bytes) in values.chunks(STAGE).zip(bytes.chunks(STAGE / format.block_len() * format.block_bytes()))
        {
            let decoded = &mut stage[..values.len()];
            format.decode(bytes, decoded).expect("the lengths fit");
            arch.dispatch(Compare { values, decoded, errors: &mut errors, squares: &mut squares });
        }
        Self { squared_error: errors.iter().sum(), squared_values: squares.iter().sum() }
    }

    /// The loss of the same values times a factor.
    #[cfg(any(unix, windows))]
    pub(crate) fn times(self, factor: f64) -> Self {
        let square = factor * factor;
        Self { squared_error: self.squared_error * square, squared_values: self.squared_values * square }
    }

    /// The root of the squared error over the sum of the given values' squares, or 0 if all of those are 0.
    pub fn relative_error(&self) -> f64 {
        if self.squared_values == 0.0 { 0.0 } else { (self.squared_error / self.squared_values).sqrt() }
    }
}

impl AddAssign for Loss {
    fn add_assign(&mut self, other: Self) {
        self.squared_error += other.squared_error;
        self.squared_values += other.squared_values;
    }
}

/// Adds some values to the sums. A closure would be compiled without the target features.
struct Compare<'a> {
    values: &'a [f32],
    decoded: &'a mut [f32],
    errors: &'a mut [f64; STRANDS],
    squares: &'a mut [f64; STRANDS],
}

impl WithSimd for Compare<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        for (decoded, value) in self.decoded.iter_mut().zip(self.values) {
            *decoded -= value;
        }
        add_squares(self.decoded, self.errors);
        add_squares(self.values, self.squares);
    }
}

#[inline(always)]
fn add_squares(values: &[f32], sums: &mut [f64; STRANDS]) {
    let (whole, rest) = values.as_chunks::<STRANDS>();
    let mut strands = *sums;
    for values in whole {
        for at in 0..STRANDS {
            strands[at] += f64::from(values[at]) * f64::from(values[at]);
        }
    }
    *sums = strands;
    for (sum, &value) in sums.iter_mut().zip(rest) {
        *sum += f64::from(value) * f64::from(value);
    }
}
