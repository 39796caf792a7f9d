//! Recurrences and the convolution: worked examples, and errors that leave the state alone.

use kernel_dispatch::{Convolution, Error, Format, Recurrence, Scope, State, TensorView};

use crate::support::*;

static ONES: [f32; 256] = [1.0; 256];

fn ones(shape: &[usize]) -> TensorView<'static> {
    view(&ONES[..shape.iter().product()], shape)
}

#[test]
fn the_delta_rule_replaces_what_a_key_recalls() {
    let dispatcher = standard().build().unwrap();
    for (len, provider) in [(16, fastest()), (4, "scalar")] {
        // Two tokens write 6 and then 10 under one key, at half strength and with no decay: 3, then 3 + (10 − 3) / 2.
        let keys: Vec<f32> = (0..2 * len).map(|at| if at % len == 0 { 1.0 } else { 0.0 }).collect();
        let (keys, each) = (view(&keys, &[2, 1, len]), |values| view(values, &[2, 1, 1]));
        let rule = Recurrence::delta_rule(keys, keys, each(&[6.0, 10.0]), each(&[0.0; 2]), each(&[0.5; 2])).unwrap();
        let (before, mut snapshots, mut out) = (vec![0.0; len], vec![9.0; 3 * len], [0.0; 2]);
        let state = State::apart(view(&before, &[len]), output(&mut snapshots, &[3, 1, 1, 1, len]));
        dispatcher.recur(&rule, state, output(&mut out, &[2, 1, 1]), &mut Scope::new()).unwrap();
        assert_eq!(out, [3.0, 6.5].map(|recalled| recalled / (len as f32).sqrt()));
        assert_eq!([0, 1, 2].map(|back| snapshots[back * len]), [6.5, 3.0, 9.0]);
        assert_eq!(dispatcher.plan_recurrence(&rule).kernel().unwrap().provider(), provider);
    }
}

#[test]
fn a_convolution_weighs_the_oldest_input_first_and_remembers_the_last() {
    let (dispatcher, mut state, mut out) = (standard().build().unwrap(), [1.0, 2.0], [0.0; 3]);
    let convolution = Convolution::new(view(&[3.0, 4.0, 5.0], &[3, 1]), view(&[100.0, 10.0, 1.0], &[3])).unwrap();
    let convolution = convolution.bias(&[0.5]).unwrap();
    dispatcher
        .convolve(&convolution, State::in_place(&mut state), output(&mut out, &[3, 1]), &mut Scope::new())
        .unwrap();
    assert_eq!((out, state), ([123.5, 234.5, 345.5], [4.0, 5.0]));
    assert_eq!(dispatcher.plan_convolution(&convolution).kernel().unwrap().provider(), fastest());
}

#[test]
fn operands_in_another_format_are_converted_first() {
    let (dispatcher, halves) = (standard().build().unwrap(), seeded(Format::F16, &[3, 1, 16], 1));
    let floats = decoded(&halves.view());
    let results = [halves.view(), view(&floats, &[3, 1, 16])].map(|rows| {
        let (mut state, mut out) = ([0.0; 256], [0.0; 48]);
        let scan = Recurrence::selective_scan(rows, ones(&[3, 1, 1]), view(&[-1.0], &[1]), rows, rows).unwrap();
        let in_place = State::in_place(output(&mut state, &[16, 16]));
        dispatcher.recur(&scan, in_place, output(&mut out, &[3, 1, 16]), &mut Scope::new()).unwrap();
        (bits(&state), bits(&out))
    });
    assert_eq!(results[0], results[1]);
}

#[test]
fn mismatched_operands_are_named() {
    let good: [&[usize]; 5] = [&[3, 2, 16], &[3, 2, 16], &[3, 4, 5], &[3, 4, 1], &[3, 4, 1]];
    let bad: [(_, &[usize], _); 5] = [
        (0, &[3, 1, 16], "queries"),
        (1, &[3, 3, 16], "keys"),
        (1, &[2, 2, 16], "keys"),
        (3, &[3, 4, 5], "gates"),
        (4, &[3, 4], "strengths"),
    ];
    for (place, shape, name) in bad {
        let mut operands = good.map(ones);
        operands[place] = ones(shape);
        let [queries, keys, values, gates, strengths] = operands;
        let error = Recurrence::delta_rule(queries, keys, values, gates, strengths).unwrap_err();
        assert!(matches!(error, Error::OperandShape { operand, .. } if operand == name), "{error}");
    }
    assert!(matches!(
        Convolution::new(ones(&[3, 8]), ones(&[7, 4])),
        Err(Error::OperandShape { operand: "weights", .. })
    ));
    assert!(matches!(
        Convolution::new(ones(&[3, 8]), ones(&[8, 4])).unwrap().bias(&ONES[..7]),
        Err(Error::OperandShape { operand: "bias", .. })
    ));
}

#[test]
fn an_error_leaves_the_state_and_the_output_untouched() {
    let (dispatcher, mut state, mut out) = (standard().build().unwrap(), [7.0; 32], [7.0; 6]);
    let rule = Recurrence::delta_rule(
        ones(&[3, 1, 16]),
        ones(&[3, 1, 16]),
        ones(&[3, 1, 2]),
        ones(&[3, 1, 1]),
        ones(&[3, 1, 1]),
    )
    .unwrap();
    let mut recur = |state_shape: &[usize], shape: &[usize], mut scope| {
        dispatcher.recur(&rule, State::in_place(output(&mut state, state_shape)), output(&mut out, shape), &mut scope)
    };
    assert!(matches!(recur(&[16, 2], &[3, 1, 2], Scope::new()), Err(Error::OperandShape { operand: "state", .. })));
    assert!(matches!(recur(&[2, 16], &[3, 2, 1], Scope::new()), Err(Error::OperandShape { operand: "output", .. })));
    assert!(matches!(recur(&[2, 16], &[3, 1, 2], Scope::with_limit(0)), Err(Error::ScratchLimit { .. })));

    let convolution = Convolution::new(ones(&[3, 2]), ones(&[2, 4])).unwrap();
    let misshapen = State::in_place(output(&mut state[..6], &[3, 2]));
    let result = dispatcher.convolve(&convolution, misshapen, output(&mut out, &[3, 2]), &mut Scope::new());
    assert!(matches!(result, Err(Error::OperandShape { operand: "state", .. })));
    assert_eq!((state, out), ([7.0; 32], [7.0; 6]));
}
