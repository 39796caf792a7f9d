//! The functions of one value, and the tree that ends a sum, as the manual's guarantees write them.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use kernel_api::{Activation, Row};

use crate::fused::madd;

/// `1.5 · 2²³ + 126`. Adding it rounds to an integer `n`, and leaves the biased exponent of `2ⁿ⁻¹` in the low bits.
const SHIFTER: f32 = 12_583_038.0;
/// ln 2 in two parts. The first is short, so its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
/// Below the first an exponential is 0, so that none is denormal. The second has overflowed.
const RANGE: [f32; 2] = [-86.0, 89.0];
/// The series of `(eʳ − 1 − r) / r²`, highest power first, like the other polynomials.
const EXP: [f32; 6] = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5];
/// The series of `2 · atanh(s) / s`, in `s²`.
const ATANH: [f32; 7] = [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
/// Formula 7.1.26 of Abramowitz and Stegun: `erfc(z) = t · ERFC(t) · e^(−z²)`, with `t = 1 / (1 + ERFC_SLOPE · z)`.
const ERFC: [f32; 5] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6];
const ERFC_SLOPE: f32 = 0.327_591_1;
/// `2·√(2/π)`, and that times 0.044715.
const GELU: [f32; 2] = [1.595_769_2, 0.071_354_814];

/// `b` if that is larger, so a NaN in `a` stays and one in `b` is passed over.
#[inline(always)]
pub(crate) fn max(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

#[inline(always)]
pub(crate) fn min(a: f32, b: f32) -> f32 {
    if b < a { b } else { a }
}

#[inline(always)]
fn polynomial<const FUSED: bool>(coefficients: &[f32], x: f32) -> f32 {
    coefficients[1..].iter().fold(coefficients[0], |sum, &coefficient| madd::<FUSED>(sum, x, coefficient))
}

/// `[h, m]` such that `eˣ = 2h · (1 + m)`, where `h` is a power of two.
#[inline(always)]
fn exp_parts<const FUSED: bool>(x: f32) -> [f32; 2] {
    let x = min(max(x, RANGE[0]), RANGE[1]);
    let shifted = madd::<FUSED>(x, LOG2_E, SHIFTER);
    let n = shifted - SHIFTER;
    let r = madd::<FUSED>(n, -LN_2[1], madd::<FUSED>(n, -LN_2[0], x));
    [f32::from_bits(shifted.to_bits() << 23), madd::<FUSED>(r * r, polynomial::<FUSED>(&EXP, r), r)]
}

#[inline(always)]
pub(crate) fn exp<const FUSED: bool>(x: f32) -> f32 {
    let [half, rest] = exp_parts::<FUSED>(x);
    if x < RANGE[0] { 0.0 } else { (1.0 + rest) * half * 2.0 }
}

/// `x · sigmoid(y)`.
#[inline(always)]
pub(crate) fn gate<const FUSED: bool>(x: f32, y: f32) -> f32 {
    x / (1.0 + exp::<FUSED>(-y))
}

#[inline(always)]
pub(crate) fn softplus<const FUSED: bool>(x: f32) -> f32 {
    let small = exp::<FUSED>(-x.abs());
    let s = small / (2.0 + small);
    madd::<FUSED>(s, polynomial::<FUSED>(&ATANH, s * s), max(x, 0.0))
}

#[inline(always)]
fn tanh<const FUSED: bool>(x: f32) -> f32 {
    let [half, rest] = exp_parts::<FUSED>(x.abs() * -2.0);
    let less_one = madd::<FUSED>(half * 2.0, rest, half * 2.0 - 1.0);
    (less_one / (2.0 + less_one)).copysign(x)
}

#[inline(always)]
fn gelu_erf<const FUSED: bool>(x: f32) -> f32 {
    let size = min(x.abs(), 16.0);
    let z = size * FRAC_1_SQRT_2;
    let t = 1.0 / madd::<FUSED>(z, ERFC_SLOPE, 1.0);
    let erfc = t * polynomial::<FUSED>(&ERFC, t) * exp::<FUSED>(size * size * -0.5);
    madd::<FUSED>(size * -0.5, erfc, max(x, 0.0))
}

/// Replaces each value by the function of it.
#[inline(always)]
pub(crate) fn activate<const FUSED: bool>(activation: Activation, values: &mut [f32]) {
    for x in values {
        *x = match activation {
            Activation::Silu => gate::<FUSED>(*x, *x),
            Activation::Gelu => gate::<FUSED>(*x, *x * madd::<FUSED>(*x * *x, GELU[1], GELU[0])),
            Activation::GeluErf => gelu_erf::<FUSED>(*x),
            Activation::GeluQuick => gate::<FUSED>(*x, *x * 1.702),
            Activation::Sigmoid => gate::<FUSED>(1.0, *x),
            Activation::Softplus => softplus::<FUSED>(*x),
            Activation::Tanh => tanh::<FUSED>(*x),
            Activation::Exp => exp::<FUSED>(*x),
            Activation::Relu => max(*x, 0.0),
        };
    }
}

/// Adds the second half of the partial sums to the first, until one is left.
#[inline(always)]
pub(crate) fn tree(mut sums: [f32; Row::LINE]) -> f32 {
    for half in [8, 4, 2, 1] {
        (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
    }
    sums[0]
}
