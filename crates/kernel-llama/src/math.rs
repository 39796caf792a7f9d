//! The arithmetic between the products: norms and SiLU.
//!
//! These are plain loops that the compiler vectorises inside [`for_each_row`]. None fuses a multiply with an add, and
//! sums run over a fixed number of lanes, so their bits depend on neither the vector width nor a value's place in it.

use kernel_dispatch::{Executor, for_each_chunk};

/// Value `i` of a sum goes to lane `i % LANES`.
const LANES: usize = 16;

/// The values that make a piece of work worth another thread: some 5 µs of it.
const GRAIN: usize = 1 << 14;

// tag::rows[]
/// Calls `work(index, row)` for each row of `len` values, with the widest vectors that the processor has. Mark the
/// closure `#[inline(always)]`, or it is compiled for the baseline.
pub(crate) fn for_each_row(
    executor: &dyn Executor,
    values: &mut [f32],
    len: usize,
    work: impl Fn(usize, &mut [f32]) + Sync,
) {
    let rows = GRAIN.div_ceil(len);
    for_each_chunk(executor, values, rows * len, |chunk, values| {
        vectorize(
            #[inline(always)]
            || {
                for (index, row) in values.chunks_exact_mut(len).enumerate() {
                    work(chunk * rows + index, row);
                }
            },
        );
    });
}

/// The `FnOnce` bound matters: a closure of another kind is called through a shim, which is not inlined and so is
/// compiled for the baseline.
fn vectorize(work: impl FnOnce()) {
    pulp::Arch::new().dispatch(work);
}
// end::rows[]

/// `eˣ` within 3 · 10⁻⁷ of its value. It is exactly 0 below −87, and stops growing at 88.
#[inline(always)]
fn exp(x: f32) -> f32 {
    /// Adding 1.5 · 2²³ rounds to an integer, and leaves that integer in the low bits.
    const ROUND: f32 = 12_582_912.0;
    /// ln 2 in two parts. The first is short, so its product with an exponent is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];

    // x = n · ln 2 + r, with |r| ≤ ln 2 / 2, so eˣ = 2ⁿ · eʳ.
    let bounded = if x > 88.0 { 88.0 } else { x };
    let shifted = bounded * std::f32::consts::LOG2_E + ROUND;
    let n = shifted - ROUND;
    let r = bounded - n * LN_2[0] - n * LN_2[1];
    let square = r * r;
    let high = (1.0 / 24.0 + r * (1.0 / 120.0)) + square * (1.0 / 720.0);
    let series = 1.0 + (r + square * ((0.5 + r * (1.0 / 6.0)) + square * high));
    let power = f32::from_bits((shifted.to_bits() << 23).wrapping_add(1.0f32.to_bits()));
    if x < -87.0 { 0.0 } else { series * power }
}

/// Adds the square of value `i` to lane `i % LANES`, then the lanes pairwise, in a fixed order.
#[inline(always)]
fn sum_of_squares(values: &[f32]) -> f32 {
    let (body, tail) = values.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for chunk in body {
        for lane in 0..LANES {
            lanes[lane] += chunk[lane] * chunk[lane];
        }
    }
    for (lane, value) in lanes.iter_mut().zip(tail) {
        *lane += value * value;
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] += lanes[lane + half];
        }
    }
    lanes[0]
}

/// Scales each row of `x` to a root mean square of 1, then by `gains`.
pub(crate) fn rms_norm(executor: &dyn Executor, x: &[f32], gains: &[f32], epsilon: f32, out: &mut [f32]) {
    let len = gains.len();
    for_each_row(
        executor,
        out,
        len,
        #[inline(always)]
        |row, out| {
            let x = &x[row * len..][..len];
            let scale = 1.0 / (sum_of_squares(x) / len as f32 + epsilon).sqrt();
            for ((out, x), gain) in out.iter_mut().zip(x).zip(gains) {
                *out = x * scale * gain;
            }
        },
    );
}

/// Replaces each value of `gate` by `silu(gate) · up`. Both have rows of `len` values.
pub(crate) fn gated_silu(executor: &dyn Executor, gate: &mut [f32], up: &[f32], len: usize) {
    for_each_row(
        executor,
        gate,
        len,
        #[inline(always)]
        |row, gate| {
            for (gate, up) in gate.iter_mut().zip(&up[row * len..]) {
                *gate = *gate / (1.0 + exp(-*gate)) * up;
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use kernel_dispatch::Serial;

    use super::*;

    #[test]
    fn exp_is_close_to_the_f64_function_over_its_whole_range() {
        for step in -87_000..=88_000 {
            let x = step as f32 / 1000.0;
            let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 3e-7, "exp({x}) is off by {error}");
        }
    }

    #[test]
    fn exp_ends_in_zero_and_a_finite_value_and_keeps_nan() {
        assert_eq!([f32::NEG_INFINITY, -1e30, -87.1].map(|x| exp(x).to_bits()), [0; 3]);
        assert!(exp(f32::INFINITY).is_finite());
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn silu_has_the_same_bits_in_a_vector_and_alone() {
        let gate: Vec<f32> = (0..203).map(|i| (i as f32 - 101.0) * 0.173).collect();
        let (up, mut together, mut alone) = (vec![1.5; gate.len()], gate.clone(), gate);
        gated_silu(&Serial, &mut together, &up, up.len());
        gated_silu(&Serial, &mut alone, &up, 1);
        assert_eq!(together, alone);
    }
}
