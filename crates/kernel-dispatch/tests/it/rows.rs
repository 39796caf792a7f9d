//! Operations on rows: extreme values, rotary tables and errors. The conformance suite has their ordinary results.

use std::f64::consts::TAU;

use kernel_dispatch::{
    Activation, Dispatcher, Error, Format, Pairs, Rotary, RotaryAxes, RowInput, RowStep, Scalar, Scope, Yarn,
};
use kernel_testkit::{activations, count_allocations};

use crate::support::*;

fn both_providers() -> [Dispatcher; 2] {
    [standard(), bare().install(Scalar)].map(|builder| builder.build().unwrap())
}

fn mapped(dispatcher: &Dispatcher, row: &[f32], step: RowStep<RowInput<'_>>) -> Vec<f32> {
    let mut out = vec![f32::NAN; row.len()];
    dispatcher.map_rows(row, &[step], &mut out, &mut Scope::new()).unwrap();
    out
}

#[test]
fn functions_are_close_to_f64_at_each_value_of_a_wide_range() {
    let inputs: Vec<f32> = (-3000..=3000).map(|step| (step as f32 / 700.0).powi(3)).collect();
    type Truth = fn(f64) -> f64;
    let functions: [(_, Truth); 5] = [
        (Activation::Exp, f64::exp),
        (Activation::Tanh, f64::tanh),
        (Activation::Softplus, |x| x.exp().ln_1p()),
        (Activation::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Activation::Silu, |x| x / (1.0 + (-x).exp())),
    ];
    for dispatcher in both_providers() {
        for (activation, function) in functions {
            for (&x, y) in inputs.iter().zip(mapped(&dispatcher, &inputs, RowStep::Activate(activation))) {
                let expected = function(x.into());
                assert!(
                    (f64::from(y) - expected).abs() <= 5e-7 * expected.abs(),
                    "{activation:?} of {x} is {y}, not {expected}"
                );
            }
        }
    }
}

#[test]
fn functions_reach_their_limits_and_keep_nan() {
    const LARGE: f32 = 1e10;
    for dispatcher in both_providers() {
        for activation in Activation::ALL {
            let expected = match activation {
                Activation::Sigmoid => [0.0, 1.0],
                Activation::Tanh => [-1.0, 1.0],
                Activation::Exp => [0.0, f32::INFINITY],
                _ => [0.0, LARGE],
            };
            let results = mapped(&dispatcher, &[-LARGE, LARGE, f32::NAN], RowStep::Activate(activation));
            assert!(results[..2] == expected && results[2].is_nan(), "{activation:?} gives {results:?}");
        }
    }
}

#[test]
fn hidden_values_at_the_end_change_no_bit_of_a_softmax_and_a_hidden_row_gives_zeros() {
    let seen = activations(1030, 1);
    let padded = [&seen[..], &[f32::NEG_INFINITY; 1200]].concat();
    for dispatcher in both_providers() {
        let [short, long] = [&seen, &padded].map(|row| mapped(&dispatcher, row, RowStep::Softmax(None)));
        assert_eq!(bits(&long), bits(&[short, vec![0.0; 1200]].concat()));
        assert_eq!(mapped(&dispatcher, &padded[1030..], RowStep::Softmax(None)), [0.0; 1200]);
    }
}

#[test]
fn equal_scores_come_in_order_of_place_and_nan_comes_last() {
    let (scores, mut places) = ([f32::NAN, -0.0, 2.0, f32::NEG_INFINITY, 0.0, 2.0], [0; 6]);
    standard().build().unwrap().top_rows(&scores, &[], 6, &mut places, &mut Scope::new()).unwrap();
    assert_eq!(places, [2, 5, 1, 4, 3, 0]);
}

#[test]
fn the_largest_values_of_a_long_row_are_those_that_a_stable_sort_puts_first() {
    let noise = activations(1000, 1);
    let rows: [fn(usize, f32) -> f32; 5] = [
        |_, x| x,
        |_, x| (2.0 * x).round(),
        |place, _| place as f32,
        |place, _| -(place as f32),
        |place, x| if place % 97 == 96 { x } else { f32::NAN },
    ];
    let dispatcher = standard().build().unwrap();
    for (nth, value) in rows.into_iter().enumerate() {
        let row: Vec<_> = noise.iter().enumerate().map(|(place, &x)| value(place, x)).collect();
        let mut sorted: Vec<_> = (0..row.len() as u32).collect();
        sorted.sort_by(|&a, &b| {
            let (a, b) = (row[a as usize], row[b as usize]);
            b.partial_cmp(&a).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        });
        for count in [1, 2, 8, 40, 499, 501, 1000] {
            let mut places = vec![u32::MAX; count];
            dispatcher.top_rows(&row[..], &[], count, &mut places, &mut Scope::new()).unwrap();
            assert_eq!(places, sorted[..count], "{count} of row {nth}");
        }
    }
}

/// Long rows are cut up and short ones go in bands, in scratch or in the output if that starts a cache line.
#[test]
fn steps_give_the_same_values_wherever_the_output_lies_and_however_the_rows_are_cut() {
    let dispatcher = standard().build().unwrap();
    for shape @ [outer, inner, len] in [[1, 1, 4097], [2, 2, 4160], [3, 70, 32], [70, 1, 48], [2, 150, 5]] {
        let count = outer * inner * len;
        let [x, by_column, by_row] = [count, len, outer * inner].map(|len| activations(len, len as u64));
        let steps = [
            RowStep::Add(view(&by_column, &[len]).into()),
            RowStep::Keep,
            RowStep::AddProduct(RowInput::Kept, view(&by_row, &[outer, inner, 1]).into()),
        ];
        let sums: Vec<_> = (0..count).map(|at| x[at] + by_column[at % len]).collect();
        let expected: Vec<_> = (0..count).map(|at| sums[at] + sums[at] * by_row[at / len]).collect();
        let mut memory = vec![0.0; count + 32];
        let line = memory.as_ptr().align_offset(64);
        for (start, in_place) in [(line, false), (line, true), (line + 1, false), (line + 1, true)] {
            memory.fill(7.0);
            let (out, mut kept) = (&mut memory[start..][..count], vec![0.0; count]);
            if in_place {
                out.copy_from_slice(&x);
            }
            let rows = if in_place { RowInput::Output } else { view(&x, &shape).into() };
            let (y, residual) = (output(out, &shape), output(&mut kept, &shape));
            dispatcher.map_rows_keeping(rows, &steps, y, residual, &mut Scope::new()).unwrap();
            assert!(bits(out) == bits(&expected) && bits(&kept) == bits(&sums), "{shape:?} from {start}");
            assert!(memory[..start].iter().chain(&memory[start + count..]).all(|&beside| beside == 7.0));
        }
    }
}

/// Holds one token's table to the angle of each pair, for pairs that are the halves of a head.
#[track_caller]
fn assert_turns(rotary: Rotary<'_>, positions: &[i32], magnitude: f64, angle: impl Fn(usize) -> f64) {
    let mut table = vec![0.0; rotary.turns_len()];
    rotary.turns(positions, &mut table).unwrap();
    let pairs = table.len() / 4;
    for pair in 0..pairs {
        let (sin, cos) = angle(pair).sin_cos();
        for (quarter, expected) in [cos, cos, -sin, sin].into_iter().enumerate() {
            let actual = f64::from(table[quarter * pairs + pair]);
            assert!(
                (actual - magnitude * expected).abs() < 1e-7 * magnitude,
                "pair {pair} has {actual}, not {expected}"
            );
        }
    }
}

fn frequency(pair: usize, values: usize) -> f64 {
    10_000f64.powf(-2.0 * pair as f64 / values as f64)
}

#[test]
fn angles_of_a_million_radians_are_as_accurate_as_small_ones() {
    let factors: Vec<f32> = (0..96).map(|pair| 1.0 + pair as f32 / 8.0).collect();
    let rotary = Rotary::new(192, 10_000.0, Pairs::Halves).factors(&factors).frequency_scale(0.5);
    for position in [0, 1, -7, 2_000_003] {
        assert_turns(rotary, &[position], 1.0, |pair| {
            f64::from(position) * frequency(pair, 192) * 0.5 / f64::from(factors[pair])
        });
    }
}

/// By the definitions in Peng et al., "YaRN: Efficient Context Window Extension of Large Language Models".
#[test]
fn yarn_keeps_the_fast_pairs_stretches_the_slow_ones_and_blends_between() {
    let yarn = Yarn { original_context: 4096, fast_turns: 32.0, slow_turns: 1.0, truncate: true, strength: 1.0 };
    let turns = |pair: usize| 4096.0 * frequency(pair, 64) / TAU;
    let (start, end) =
        ((0..32).rfind(|&pair| turns(pair) >= 32.0).unwrap(), (0..32).find(|&pair| turns(pair) <= 1.0).unwrap());
    let rotary = Rotary::new(64, 10_000.0, Pairs::Halves).frequency_scale(0.125).yarn(yarn);
    assert_turns(rotary, &[9001], 1.0 + 0.1 * 8f64.ln(), |pair| {
        let stretched = (pair.clamp(start, end) - start) as f64 / (end - start) as f64;
        9001.0 * frequency(pair, 64) * (1.0 - stretched + stretched / 8.0)
    });
}

#[test]
fn each_pair_follows_the_position_of_its_axis() {
    let (positions, rotary) = ([11, 23, 37, 41], Rotary::new(16, 10_000.0, Pairs::Halves));
    for (axes, followed, exponents) in [
        (RotaryAxes::Sections([2, 1, 2, 1]), [0, 0, 1, 2, 2, 3, 0, 0], [0, 1, 2, 3, 4, 5, 6, 7]),
        (RotaryAxes::Interleaved([3, 2, 1, 2]), [0, 1, 2, 0, 1, 3, 0, 3], [0, 1, 2, 3, 4, 5, 6, 7]),
        (RotaryAxes::Restarting([4, 4, 0, 0]), [0, 0, 0, 0, 1, 1, 1, 1], [0, 2, 4, 6, 0, 2, 4, 6]),
    ] {
        assert_turns(rotary.axes(axes), &positions, 1.0, |pair| {
            f64::from(positions[followed[pair]]) * frequency(exponents[pair], 16)
        });
    }
}

#[test]
fn bad_rotary_settings_are_errors_that_write_nothing() {
    let (new, mut table) = (|values, base| Rotary::new(values, base, Pairs::Adjacent), [7.0; 8]);
    let yarn = Yarn { original_context: 0, fast_turns: 32.0, slow_turns: 1.0, truncate: true, strength: 1.0 };
    let good = new(4, 100.0);
    for rotary in [
        new(3, 100.0),
        new(4, 0.0),
        new(4, f32::NAN),
        good.factors(&[1.0]),
        good.factors(&[1.0, 0.0]),
        good.yarn(yarn),
        good.axes(RotaryAxes::Sections([0; 4])),
    ] {
        assert!(matches!(rotary.turns(&[1], &mut table), Err(Error::InvalidOption { .. })), "{rotary:?}");
    }
    assert!(matches!(good.turns(&[1, 2], &mut table), Err(Error::OperandShape { .. })));
    assert_eq!(table, [7.0; 8]);
}

#[test]
fn mismatched_steps_are_errors_that_leave_the_output_untouched() {
    let (dispatcher, scope, values) = (standard().build().unwrap(), &mut Scope::new(), [1.0; 12]);
    let (rows, halves, mut out) = (view(&values, &[3, 4]), seeded(Format::F16, &[1, 4], 1), [7.0; 12]);
    let operand = |shape: &[usize]| view(&values[..shape.iter().product()], shape).into();
    let rotate = |len, first| RowStep::Rotate { turns: operand(&[len]), pairs: Pairs::Halves, first };
    let mut error =
        |step| dispatcher.map_rows(rows, &[RowStep::RmsNorm(0.0), step], output(&mut out, &[3, 4]), scope).unwrap_err();
    for step in [
        RowStep::Add(operand(&[3])),
        RowStep::Multiply(operand(&[2, 4])),
        RowStep::Softmax(Some(operand(&[4]))),
        rotate(6, 0),
        rotate(8, 1),
    ] {
        assert!(matches!(error(step), Error::OperandShape { .. }), "{step:?}");
    }
    for step in [
        RowStep::RmsNorm(-1.0),
        RowStep::LayerNorm(f32::NAN),
        RowStep::Keep,
        RowStep::Add(RowInput::Kept),
        RowStep::Add(halves.view().into()),
    ] {
        assert!(matches!(error(step), Error::InvalidOption { .. }), "{step:?}");
    }
    assert!(matches!(
        dispatcher.map_rows(rows, &[], output(&mut out, &[4, 3]), scope),
        Err(Error::OperandShape { .. })
    ));
    assert!(matches!(
        dispatcher.sum_rows(rows, &[], output(&mut out, &[3, 4]), scope),
        Err(Error::OperandShape { .. })
    ));
    assert!(matches!(dispatcher.top_rows(rows, &[], 5, &mut [0; 15], scope), Err(Error::InvalidOption { .. })));
    assert!(matches!(dispatcher.top_rows(rows, &[], 2, &mut [0; 5], scope), Err(Error::OperandShape { .. })));
    assert_eq!(out, [7.0; 12]);
}

#[test]
fn rows_in_any_format_are_decoded_and_a_warm_call_allocates_nothing() {
    let (dispatcher, mut scope, mut out) = (standard().build().unwrap(), Scope::new(), [0.0; 64]);
    let (rows, steps) = (seeded(Format::Q8_0, &[2, 32], 1), [RowStep::Scale { factor: 2.0, bias: 0.0 }]);
    let mut call = || dispatcher.map_rows(rows.view(), &steps, output(&mut out, &[2, 32]), &mut scope).unwrap();
    call();
    assert_eq!(count_allocations(call), 0);
    assert_eq!(out[..], decoded(&rows.view()).iter().map(|value| 2.0 * value).collect::<Vec<_>>());
    assert_eq!(dispatcher.plan_rows(view(&out, &[64]), &steps).kernel().unwrap().provider(), fastest());
}
