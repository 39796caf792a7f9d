//! The convolution: each width, both layouts, a bias, an activation, and states in place, apart and thrown away.

use kernel_api::{Activation, Convolution, ConvolutionCall, ConvolutionFamily, KernelKey, Layout, State};
use kernel_measure::Rng;

use crate::harness::floats::{Floats, activated};
use crate::harness::formula_suite::{Caller, FormulaCase, draw};
use crate::harness::operand::Order;
use crate::harness::verdict::Stop;

#[derive(Clone, Copy, Debug, PartialEq)]
enum NewState {
    InPlace,
    Apart,
    ThrownAway,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    /// Sequences, tokens and channels.
    shape: [usize; 3],
    width: usize,
    /// With a bias and SiLU.
    is_fused: bool,
    state: NewState,
    inputs: Order,
    others: Order,
}

impl Case {
    /// The inputs, the weights, the bias and the state, each with its shape.
    fn operands(&self, rng: &mut Rng) -> [(Vec<usize>, Vec<f32>); 4] {
        let [sequences, _, channels] = self.shape;
        [self.shape.to_vec(), vec![channels, self.width], vec![channels], vec![sequences, channels, self.width - 1]]
            .map(|shape| {
                let values = draw(rng, &shape, 0.0, 1.0);
                (shape, values)
            })
    }
}

impl FormulaCase for Case {
    const COMMITTED: &'static str = include_str!("digests.txt");

    fn all(key: &KernelKey) -> Vec<Self> {
        let sizes = [
            ([1, 1, 256], 4),
            ([2, 2, 131], 4),
            ([1, 37, 45], 4),
            ([2, 17, 7], 3),
            ([1, 5, 20], 1),
            ([1, 19, 33], 21),
            ([2, 0, 9], 4),
            ([0, 3, 9], 2),
            ([1, 3, 0], 4),
        ];
        let states = [NewState::InPlace, NewState::Apart, NewState::ThrownAway];
        let all = sizes.into_iter().flat_map(|size| states.map(|state| (size, state)));
        // The last has enough work for several threads.
        let all = all.chain([(([1, 60, 520], 4), NewState::InPlace); 2]).enumerate();
        let case = |(index, ((shape, width), state))| {
            let others = if index % 2 == 0 { Order::Packed } else { Order::Gaps };
            let inputs = if key.operands()[0].layout() == Layout::Strided { Order::Transposed } else { others };
            Self { shape, width, is_fused: index % 4 < 2, state, inputs, others }
        };
        all.map(case).collect()
    }

    fn run(&self, rng: &mut Rng, in_pieces: bool, caller: &mut Caller<'_>) -> Result<Vec<Vec<f32>>, Stop> {
        let [inputs, weights, (_, bias), state] = self.operands(rng);
        let (inputs, weights) =
            (Floats::new(&inputs.0, self.inputs, &inputs.1), Floats::new(&weights.0, self.others, &weights.1));
        let before = Floats::new(&state.0, self.others, &state.1);
        let mut after =
            Floats::new(&state.0, Order::Packed, if self.state == NewState::InPlace { &state.1 } else { &[] });
        let mut output = Floats::new(&self.shape, self.others, &[]);
        let singles = if in_pieces && self.state != NewState::ThrownAway { self.shape[1].min(2) } else { 0 };
        for first in 0..=singles {
            let tokens = first..if first == singles { self.shape[1] } else { first + 1 };
            let plain = Convolution::new(inputs.view()?.slice(1, tokens.clone())?, weights.view()?)?;
            let convolution = if self.is_fused { plain.bias(&bias)?.then(Activation::Silu) } else { plain };
            let state = match self.state {
                NewState::ThrownAway => State::read_only(before.view()?),
                NewState::Apart if first == 0 => State::apart(before.view()?, after.view_mut()?),
                _ => State::in_place(after.view_mut()?),
            };
            caller.call::<ConvolutionFamily>(&mut ConvolutionCall::new(
                convolution,
                state,
                output.part_mut(1, tokens)?,
            )?)?;
        }
        Ok(vec![output.entries()?, after.entries()?])
    }

    fn truth(&self, rng: &mut Rng) -> Vec<Vec<f64>> {
        let [(_, inputs), (_, weights), (_, bias), (_, state)] = self.operands(rng);
        let ([sequences, tokens, channels], past) = (self.shape, self.width - 1);
        let (mut output, mut after) = (vec![0.0; inputs.len()], Vec::new());
        for (sequence, channel) in
            (0..sequences).flat_map(|sequence| (0..channels).map(move |channel| (sequence, channel)))
        {
            let place = |token: usize| (sequence * tokens + token) * channels + channel;
            let old = state[(sequence * channels + channel) * past..][..past].iter().copied();
            let history: Vec<_> = old.chain((0..tokens).map(|token| inputs[place(token)])).map(f64::from).collect();
            for (token, window) in history.windows(self.width).enumerate() {
                let sum: f64 =
                    window.iter().zip(&weights[channel * self.width..]).map(|(x, &w)| x * f64::from(w)).sum();
                output[place(token)] =
                    if self.is_fused { activated(Activation::Silu, sum + f64::from(bias[channel])) } else { sum };
            }
            after.extend(
                history[tokens..].iter().map(|&x| if self.state == NewState::ThrownAway { f64::NAN } else { x }),
            );
        }
        vec![output, after]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_digests_are_those_of_the_formulas() {
        crate::harness::formula_suite::assert_digests::<kernel_api::ConvolutionFamily, super::Case>("convolution");
    }
}
