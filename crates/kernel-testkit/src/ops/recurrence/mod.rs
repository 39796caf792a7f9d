//! Recurrences: both kinds of gate, shared key heads, several sequences, snapshots, and states in place and apart.

use kernel_api::{Activation, KernelKey, Operation, Recurrence, RecurrenceCall, RecurrenceFamily, State};
use kernel_measure::Rng;

use crate::harness::floats::{Floats, activated};
use crate::harness::formula_suite::{Caller, FormulaCase, draw};
use crate::harness::operand::Order;
use crate::harness::verdict::Stop;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    is_scan: bool,
    sequences: usize,
    tokens: usize,
    heads: usize,
    key_heads: usize,
    value_length: usize,
    key_length: usize,
    has_gate_per_channel: bool,
    snapshots: usize,
    in_place: bool,
    order: Order,
}

impl Case {
    fn state_shape(&self) -> [usize; 4] {
        [self.sequences, self.heads, self.value_length, self.key_length]
    }

    /// The queries, keys, values, gates, rates and state, each with its shape.
    fn operands(&self, rng: &mut Rng) -> [([usize; 4], Vec<f32>); 6] {
        let of_tokens = |heads, len| [self.sequences, self.tokens, heads, len];
        let keys = of_tokens(self.key_heads, self.key_length);
        let gates = if self.has_gate_per_channel { self.key_length } else { 1 };
        let gates = if self.is_scan { [1, 1, self.heads, gates] } else { of_tokens(self.heads, gates) };
        // Keys of about length 1, as the delta rule needs to be stable.
        let key_size = 1.0 / (self.key_length.max(1) as f32).sqrt();
        [
            (keys, 0.0, 1.0),
            (keys, 0.0, key_size),
            (of_tokens(self.heads, self.value_length), 0.0, 1.0),
            (gates, -0.3, 0.1),
            (of_tokens(self.heads, 1), 0.5, if self.is_scan { 2.0 } else { 0.15 }),
            (self.state_shape(), 0.0, 0.5),
        ]
        .map(|(shape, centre, size)| (shape, draw(rng, &shape, centre, size)))
    }
}

impl FormulaCase for Case {
    const COMMITTED: &'static str = include_str!("digests.txt");

    fn all(key: &KernelKey) -> Vec<Self> {
        // Sequences, tokens, heads, key heads, value length, key length and snapshots.
        let sizes = [
            [1, 1, 2, 2, 128, 128, 1],
            [1, 5, 4, 2, 35, 128, 1],
            [2, 3, 6, 3, 17, 32, 2],
            [1, 131, 1, 1, 5, 16, 1],
            [2, 2, 3, 1, 1, 16, 4],
            [1, 7, 2, 1, 70, 48, 3],
            [1, 2, 1, 1, 18, 320, 1],
            [2, 0, 2, 1, 5, 16, 2],
            [0, 3, 2, 2, 5, 16, 1],
            [1, 3, 2, 2, 0, 16, 1],
            [2, 3, 2, 1, 6, 21, 1],
            [1, 2, 2, 1, 3, 0, 1],
        ];
        let is_scan = key.operation() == Operation::SelectiveScan;
        let both_gates = sizes.into_iter().flat_map(|sizes| [(sizes, false), (sizes, true)]).enumerate();
        let case = |(
            index,
            ([sequences, tokens, heads, key_heads, value_length, key_length, snapshots], has_gate_per_channel),
        ): (usize, ([usize; 7], bool))| {
            let (in_place, order) = (index % 4 % 3 == 0, [Order::Packed, Order::Gaps, Order::Interleaved][index % 3]);
            Self {
                is_scan,
                sequences,
                tokens,
                heads,
                key_heads,
                value_length,
                key_length,
                has_gate_per_channel,
                snapshots,
                in_place,
                order,
            }
        };
        both_gates.map(case).collect()
    }

    fn is_ordinary(&self) -> bool {
        self.key_length > 0 && self.key_length.is_multiple_of(16)
    }

    fn run(&self, rng: &mut Rng, in_pieces: bool, caller: &mut Caller<'_>) -> Result<Vec<Vec<f32>>, Stop> {
        let operands = self.operands(rng);
        let [queries, keys, values, gates, rates, before] =
            operands.each_ref().map(|(shape, values)| Floats::new(shape, self.order, values));
        let shape = [&[self.snapshots][..], &self.state_shape()].concat();
        let mut after = Floats::new(&shape, Order::Packed, if self.in_place { &operands[5].1 } else { &[] });
        let mut output = Floats::new(&operands[2].0, self.order, &[]);
        // The last piece has a token for each snapshot.
        let singles = if in_pieces { self.tokens.saturating_sub(self.snapshots).min(2) } else { 0 };
        for first in 0..=singles {
            let tokens = first..if first == singles { self.tokens } else { first + 1 };
            let [q, k, v, rates] = [&queries, &keys, &values, &rates].map(|each| each.view()?.slice(1, tokens.clone()));
            let inputs = match self.is_scan {
                true => Recurrence::selective_scan(v?, rates?, gates.view()?, k?, q?)?,
                false => Recurrence::delta_rule(q?, k?, v?, gates.view()?.slice(1, tokens.clone())?, rates?)?,
            };
            let after = after.view_mut()?;
            let state =
                if self.in_place || first > 0 { State::in_place(after) } else { State::apart(before.view()?, after) };
            caller.call::<RecurrenceFamily>(&mut RecurrenceCall::new(inputs, state, output.part_mut(1, tokens)?)?)?;
        }
        Ok(vec![output.entries()?, after.entries()?])
    }

    fn truth(&self, rng: &mut Rng) -> Vec<Vec<f64>> {
        let [queries, keys, values, gates, rates, mut state] =
            self.operands(rng).map(|(_, values)| Vec::from_iter(values.into_iter().map(f64::from)));
        let Self { is_scan, tokens, heads, key_heads, value_length, key_length: len, .. } = *self;
        let (mut output, mut snapshots) = (vec![0.0; values.len()], vec![vec![f64::NAN; state.len()]; self.snapshots]);
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        snapshots[0] = state.clone();
        for token in 0..tokens {
            for number in 0..self.sequences * heads * value_length {
                let (sequence, head) = (number / value_length / heads, number / value_length % heads);
                let (time, row) = (sequence * tokens + token, &mut state[number * len..][..len]);
                let key_head = if is_scan { head * key_heads / heads } else { head % key_heads };
                let [query, key] = [&queries, &keys].map(|all| &all[(time * key_heads + key_head) * len..][..len]);
                let (rate, place) =
                    (rates[time * heads + head], (time * heads + head) * value_length + number % value_length);
                let rate = if is_scan { activated(Activation::Softplus, rate) } else { rate };
                for (channel, entry) in row.iter_mut().enumerate() {
                    let gate = if is_scan { head } else { time * heads + head };
                    let gate = gates[if self.has_gate_per_channel { gate * len + channel } else { gate }];
                    *entry *= (if is_scan { rate * gate } else { gate }).exp();
                }
                let change = rate * (values[place] - if is_scan { 0.0 } else { dot(row, key) });
                row.iter_mut().zip(key).for_each(|(entry, key)| *entry += change * key);
                output[place] = dot(row, query) / if is_scan { 1.0 } else { (len.max(1) as f64).sqrt() };
            }
            if let Some(snapshot) = snapshots.get_mut(tokens - 1 - token) {
                snapshot.clone_from(&state);
            }
        }
        vec![output, snapshots.concat()]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_digests_are_those_of_the_formulas() {
        crate::harness::formula_suite::assert_digests::<kernel_api::RecurrenceFamily, super::Case>("recurrence");
    }
}
