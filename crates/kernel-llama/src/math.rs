//! The arithmetic between the products: norms, SiLU and softmax.
//!
//! These are plain loops that the compiler vectorises inside [`for_each_row`]. None fuses a multiply with an add, and
//! sums run over a fixed number of lanes, so their bits depend on neither the vector width nor a value's place in it.

use kernel_dispatch::{Executor, for_each_chunk};

/// Value `i` of a sum goes to lane `i % LANES`.
pub(crate) const LANES: usize = 16;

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

/// Combines the lanes pairwise, in a fixed order.
#[inline(always)]
fn reduce(mut lanes: [f32; LANES], combine: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// Folds value `i` into lane `i % LANES`.
#[inline(always)]
fn fold_lanes(values: &[f32], start: f32, fold: impl Fn(f32, f32) -> f32) -> [f32; LANES] {
    let (body, tail) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in body {
        for lane in 0..LANES {
            lanes[lane] = fold(lanes[lane], chunk[lane]);
        }
    }
    for (lane, &value) in lanes.iter_mut().zip(tail) {
        *lane = fold(*lane, value);
    }
    lanes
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
            let squares = reduce(fold_lanes(x, 0.0, |sum, x| sum + x * x), |a, b| a + b);
            let scale = 1.0 / (squares / len as f32 + epsilon).sqrt();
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

// tag::softmax[]
/// Turns the first `visible` scores, times `scale`, into probabilities, and the rest into zeros. The row is whole
/// lanes long. Masked entries add +0 to their lanes, so the result does not depend on how many there are.
#[inline(always)]
pub(crate) fn masked_softmax(row: &mut [f32], visible: usize, scale: f32) {
    let (scores, masked) = row.split_at_mut(visible.next_multiple_of(LANES));
    masked.fill(0.0);
    scores[visible..].fill(f32::NEG_INFINITY);

    let larger = |a: f32, b: f32| if a > b { a } else { b };
    let max = reduce(fold_lanes(scores, f32::NEG_INFINITY, larger), larger);
    for score in scores.iter_mut() {
        *score = exp((*score - max) * scale);
    }
    let share = 1.0 / reduce(fold_lanes(scores, 0.0, |sum, x| sum + x), |a, b| a + b);
    for score in scores {
        *score *= share;
    }
}
// end::softmax[]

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

    #[test]
    fn softmax_ignores_the_number_and_the_values_of_masked_scores() {
        let mut short: Vec<f32> = (0..2 * LANES).map(|i| (i as f32).sin() * 9.0).collect();
        let mut long = [&short[..19], &[f32::NAN; 4 * LANES - 19]].concat();
        masked_softmax(&mut short, 19, 0.5);
        masked_softmax(&mut long, 19, 0.5);
        assert_eq!(short[..19], long[..19]);
        assert!(long[19..].iter().all(|p| p.to_bits() == 0));
        assert!((long.iter().sum::<f32>() - 1.0).abs() < 1e-6);
    }
}
