//! The functions of one value that the manual's guarantees write, on any lanes, and the reading of rows as vectors.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use kernel_api::{Activation, Row};

use crate::isa::lanes::Lanes;
use crate::isa::memory::{read, write};

/// The values whose sums are apart. Scratch comes in whole lines, each on a 64-byte boundary.
pub(super) const LINE: usize = Row::LINE;
pub(super) type Line = [f32; LINE];

const SIGN: u32 = 1 << 31;

/// Adding 1.5 · 2²³ + 126 rounds to an integer `n`, and leaves the biased exponent of `2ⁿ⁻¹` in the low bits.
const SHIFTER: f32 = 12_583_038.0;
/// The short part of ln 2, whose product with an exponent is exact, and the rest.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
/// An exponential is 0 below the least, so that none is denormal, and has overflowed at the most.
const LEAST: f32 = -86.0;
const MOST: f32 = 89.0;

#[inline(always)]
pub(super) fn negate<L: Lanes>(l: L, x: L::V) -> L::V {
    l.xor(x, l.splat(SIGN))
}

/// `limit` if that is less than `x`.
#[inline(always)]
pub(super) fn cap<L: Lanes>(l: L, x: L::V, limit: f32) -> L::V {
    negate(l, l.max(negate(l, x), l.splat_f32(-limit)))
}

/// The highest power comes first.
#[inline(always)]
fn polynomial<L: Lanes, const N: usize>(l: L, coefficients: [f32; N], x: L::V) -> L::V {
    let mut sum = l.splat_f32(coefficients[0]);
    for power in 1..N {
        sum = l.madd(sum, x, l.splat_f32(coefficients[power]));
    }
    sum
}

/// `[h, m]` such that `eˣ = 2h · (1 + m)`, where `h` is a power of two.
#[inline(always)]
fn exp_parts<L: Lanes>(l: L, x: L::V) -> [L::V; 2] {
    let x = cap(l, l.max(x, l.splat_f32(LEAST)), MOST);
    let shifted = l.madd(x, l.splat_f32(LOG2_E), l.splat_f32(SHIFTER));
    let n = l.sub(shifted, l.splat_f32(SHIFTER));
    let r = l.madd(n, l.splat_f32(-LN_2_LOW), l.madd(n, l.splat_f32(-LN_2_HIGH), x));
    let series = polynomial(l, const { [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5] }, r);
    [l.shl(shifted, 23), l.madd(l.mul(r, r), series, r)]
}

#[inline(always)]
fn exp<L: Lanes>(l: L, x: L::V) -> L::V {
    let [half, rest] = exp_parts(l, x);
    let halved = l.mul(l.add(l.splat_f32(1.0), rest), half);
    l.zero_below(x, l.splat_f32(LEAST), l.add(halved, halved))
}

/// `x · sigmoid(y)`.
#[inline(always)]
pub(super) fn gate<L: Lanes>(l: L, x: L::V, y: L::V) -> L::V {
    l.div(x, l.add(l.splat_f32(1.0), exp(l, negate(l, y))))
}

#[inline(always)]
fn softplus<L: Lanes>(l: L, x: L::V) -> L::V {
    const ATANH: [f32; 7] = [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
    let small = exp(l, l.or(x, l.splat(SIGN)));
    let s = l.div(small, l.add(l.splat_f32(2.0), small));
    l.madd(s, polynomial(l, ATANH, l.mul(s, s)), l.max(x, l.zero()))
}

#[inline(always)]
fn tanh<L: Lanes>(l: L, x: L::V) -> L::V {
    let [half, rest] = exp_parts(l, l.mul(l.mask(x, !SIGN), l.splat_f32(-2.0)));
    let power = l.add(half, half);
    let less_one = l.madd(power, rest, l.sub(power, l.splat_f32(1.0)));
    l.or(l.mask(l.div(less_one, l.add(l.splat_f32(2.0), less_one)), !SIGN), l.mask(x, SIGN))
}

#[inline(always)]
fn gelu<L: Lanes>(l: L, x: L::V) -> L::V {
    gate(l, x, l.mul(x, polynomial(l, [0.071_354_814, 1.595_769_2], l.mul(x, x))))
}

/// By formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn gelu_erf<L: Lanes>(l: L, x: L::V) -> L::V {
    const ERFC: [f32; 5] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let (size, less_half) = (cap(l, l.mask(x, !SIGN), 16.0), l.splat_f32(-0.5));
    let t = l.div(l.splat_f32(1.0), polynomial(l, [0.327_591_1, 1.0], l.mul(size, l.splat_f32(FRAC_1_SQRT_2))));
    let erfc = l.mul(l.mul(t, polynomial(l, ERFC, t)), exp(l, l.mul(l.mul(size, size), less_half)));
    l.madd(l.mul(size, less_half), erfc, l.max(x, l.zero()))
}

/// Replaces each vector of some scratch by an expression of it, and of its first value's place.
macro_rules! each_vector {
    ($lanes:ty, $values:expr, |$x:ident, $at:pat_param| $result:expr) => {
        for (index, vector) in bytemuck::cast_slice_mut::<f32, <$lanes>::V>($values).iter_mut().enumerate() {
            let ($x, $at) = (*vector, index * <$lanes>::LANES);
            *vector = $result;
        }
    };
}
pub(super) use each_vector;

pub(super) type Activate = fn(Activation, &mut [f32]);

/// Replaces each value of some scratch by the function of it.
#[inline(never)]
pub(super) fn activate<L: Lanes>(activation: Activation, values: &mut [f32]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || match activation {
            Activation::Silu => each_vector!(L, values, |x, _| gate(l, x, x)),
            Activation::Gelu => each_vector!(L, values, |x, _| gelu(l, x)),
            Activation::GeluErf => each_vector!(L, values, |x, _| gelu_erf(l, x)),
            Activation::GeluQuick => each_vector!(L, values, |x, _| gate(l, x, l.mul(x, l.splat_f32(1.702)))),
            Activation::Sigmoid => each_vector!(L, values, |x, _| gate(l, l.splat_f32(1.0), x)),
            Activation::Softplus => each_vector!(L, values, |x, _| softplus(l, x)),
            Activation::Tanh => each_vector!(L, values, |x, _| tanh(l, x)),
            Activation::Exp => each_vector!(L, values, |x, _| exp(l, x)),
            Activation::Relu => each_vector!(L, values, |x, _| l.max(x, l.zero())),
        },
    );
}

/// The vector from `at` on, at any address.
#[inline(always)]
pub(super) fn get<L: Lanes>(values: &[f32], at: usize) -> L::V {
    read(bytemuck::must_cast_slice(&values[at..]))
}

#[inline(always)]
pub(super) fn set<L: Lanes>(values: &mut [f32], at: usize, vector: L::V) {
    write(bytemuck::must_cast_slice_mut(&mut values[at..]), vector);
}

/// As [`get`], with zeros past the end.
#[inline(always)]
pub(super) fn get_padded<L: Lanes>(values: &[f32], at: usize) -> L::V {
    #[cold]
    fn last_line(values: &[f32], at: usize) -> Line {
        std::array::from_fn(|lane| values.get(at + lane).copied().unwrap_or(0.0))
    }
    match values.get(at..at + L::LANES) {
        Some(whole) => get::<L>(whole, 0),
        None => get::<L>(&last_line(values, at), 0),
    }
}

/// Adds the second half of a line's partial sums to the first, until they fill one vector.
#[inline(always)]
pub(super) fn fold_line<L: Lanes>(l: L, line: &Line) -> L::V {
    match LINE / L::LANES {
        1 => get::<L>(line, 0),
        2 => l.add(get::<L>(line, 0), get::<L>(line, 8)),
        _ => l.add(l.add(get::<L>(line, 0), get::<L>(line, 8)), l.add(get::<L>(line, 4), get::<L>(line, 12))),
    }
}
