//! The logarithm, exponential, sine and cosine that rotary tables are made with. They use only the four basic operations
//! of f64, which every system rounds alike, and are right to 10⁻¹² or better.

use std::f64::consts::{LN_2, SQRT_2, TAU};

/// Adding 1.5 · 2⁵² and taking it away rounds to an integer.
const SHIFTER: f64 = 6_755_399_441_055_744.0;

#[inline]
fn round(x: f64) -> f64 {
    x + SHIFTER - SHIFTER
}

/// For a positive, normal `x`.
pub(super) fn ln(x: f64) -> f64 {
    let mut exponent = (x.to_bits() >> 52) as f64 - 1023.0;
    let mut mantissa = f64::from_bits(x.to_bits() & ((1 << 52) - 1) | 1f64.to_bits());
    if mantissa > SQRT_2 {
        (mantissa, exponent) = (mantissa / 2.0, exponent + 1.0);
    }
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let series = (0..11).rev().fold(0.0, |sum, term| sum * s * s + 1.0 / f64::from(2 * term + 1));
    exponent * LN_2 + 2.0 * s * series
}

/// For `x` within ±700.
pub(super) fn exp(x: f64) -> f64 {
    let exponent = round(x / LN_2);
    let rest = x - exponent * LN_2;
    let series = (1..15).rev().fold(1.0, |sum, term| 1.0 + sum * rest / f64::from(term));
    series * f64::from_bits(((exponent + 1023.0) as u64) << 52)
}

/// The cosine and the sine of an angle under 10¹⁵.
#[inline]
pub(super) fn cos_sin(angle: f64) -> [f64; 2] {
    let turns = angle * (1.0 / TAU);
    // The series of a quarter of the angle are short, and doubling it twice needs no choice of quadrant.
    let quarter = (turns - round(turns)) * (TAU / 4.0);
    let square = quarter * quarter;
    let series =
        |divisors: [f64; 7]| divisors.iter().rev().fold(1.0, |sum, divisor| 1.0 - sum * square * (1.0 / divisor));
    let cos = series([2.0, 12.0, 30.0, 56.0, 90.0, 132.0, 182.0]);
    let sin = quarter * series([6.0, 20.0, 42.0, 72.0, 110.0, 156.0, 210.0]);
    let double = |[cos, sin]: [f64; 2]| [(cos - sin) * (cos + sin), 2.0 * cos * sin];
    double(double([cos, sin]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agrees_with_the_systems_function() {
        for step in -2000..=2000 {
            let x = f64::from(step) * 0.0371;
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-13 && (ln(x.exp()) - x).abs() < 1e-13, "{x}");
            let [cos, sin] = cos_sin(x);
            assert!((cos - x.cos()).abs() < 1e-12 && (sin - x.sin()).abs() < 1e-12, "{x}");
        }
    }
}
