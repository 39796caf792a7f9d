//! Operations on rows: every step, on rows of awkward lengths, with operands that repeat, and in place.

mod truth;

use kernel_api::{Activation, KernelKey, Operation, Pairs, RowInput, RowStep, RowsCall, RowsFamily};
use kernel_measure::Rng;

use crate::harness::floats::{Floats, UNWRITTEN};
use crate::harness::formula_suite::{Caller, FormulaCase, draw};
use crate::harness::operand::Order;
use crate::harness::verdict::Stop;

/// A step's operand: its shape, or the rows as the call found them.
#[derive(Clone, Copy, Debug)]
enum Operand {
    Drawn([usize; 3]),
    Original,
}

#[derive(Debug)]
pub(crate) struct Case {
    operation: Operation,
    shape: [usize; 3],
    steps: Vec<RowStep<Operand>>,
    order: Order,
    /// Whether the output holds the rows beforehand.
    in_place: bool,
}

fn step_lists(shape @ [outer, inner, len]: [usize; 3]) -> Vec<Vec<RowStep<Operand>>> {
    let [whole, by_column, by_row] = [shape, [1, 1, len], [outer, inner, 1]].map(Operand::Drawn);
    let rotation = |pairs, first| RowStep::Rotate {
        turns: Operand::Drawn([outer, 1, len.saturating_sub(first) / 2 * 4]),
        pairs,
        first: first.min(len),
    };
    let mut lists = vec![
        vec![],
        vec![RowStep::Add(whole), RowStep::Keep, RowStep::RmsNorm(1e-5), RowStep::Multiply(by_column)],
        vec![RowStep::LayerNorm(0.1), RowStep::Add(by_row)],
        vec![RowStep::L2Norm(1e-6), RowStep::Scale { factor: -0.7, bias: 0.0 }],
        vec![RowStep::L2Norm(1e3), rotation(Pairs::Halves, 0)],
        vec![rotation(Pairs::Adjacent, 3), RowStep::Scale { factor: 0.3, bias: 2.0 }],
        vec![RowStep::Multiply(by_row), RowStep::AddProduct(whole, by_row), RowStep::AddProduct(by_column, whole)],
        vec![RowStep::Activate(Activation::Silu), RowStep::Multiply(Operand::Original)],
        vec![RowStep::ClampedSwiglu { up: whole, slope: 1.702, limit: 1.5, shift: 1.0 }],
        vec![RowStep::Softmax(None)],
        vec![RowStep::Softmax(Some(Operand::Drawn([1, inner, 1])))],
    ];
    lists.extend(Activation::ALL.map(|activation| vec![RowStep::Activate(activation)]));
    lists
}

/// A step with its operands' values.
type FilledStep = RowStep<(Operand, Vec<f32>)>;

impl Case {
    /// The rows, and the steps.
    fn operands(&self, rng: &mut Rng) -> (Vec<f32>, Vec<FilledStep>) {
        let mut rows = draw(rng, &self.shape, 0.5, 2.0);
        if self.operation == Operation::TopRows {
            // Many ties.
            rows.iter_mut().for_each(|value| *value = value.round());
        }
        let mut values = |&operand: &Operand| match operand {
            Operand::Drawn(shape) => (operand, draw(rng, &shape, 0.5, 1.0)),
            Operand::Original => (operand, rows.clone()),
        };
        let steps = self.steps.iter().map(|step| step.map(&mut values)).collect();
        (rows, steps)
    }

    fn shape_of(&self, operand: Operand) -> [usize; 3] {
        if let Operand::Drawn(shape) = operand { shape } else { self.shape }
    }

    fn keeps(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, RowStep::Keep))
    }

    /// The length of a row of the output.
    fn written(&self) -> usize {
        match self.operation {
            Operation::SumRows => 1,
            Operation::TopRows => self.shape[2].min(8),
            _ => self.shape[2],
        }
    }
}

impl FormulaCase for Case {
    const COMMITTED: &'static str = include_str!("digests.txt");

    fn all(key: &KernelKey) -> Vec<Self> {
        let shapes = [[2, 3, 64], [3, 2, 37], [2, 9, 7], [1, 1, 1100], [5, 4, 1], [0, 2, 5], [2, 2, 0]];
        let (operation, mut cases) = (key.operation(), Vec::new());
        for (turn, shape) in shapes.into_iter().chain([[4, 3, 3000]]).enumerate() {
            let mut lists = step_lists(shape);
            match operation {
                Operation::MapRows if turn < shapes.len() => {}
                // Enough work for several threads.
                Operation::MapRows => lists = vec![lists.swap_remove(1); 2],
                Operation::SumRows => lists = vec![vec![], vec![RowStep::Activate(Activation::Sigmoid)]],
                _ => lists = vec![vec![], vec![RowStep::Scale { factor: -1.0, bias: 0.0 }]],
            }
            for (index, steps) in (turn..).zip(lists) {
                let order = [Order::Packed, Order::Gaps, Order::Interleaved][index % 3];
                cases.push(Self {
                    operation,
                    shape,
                    steps,
                    order,
                    in_place: operation == Operation::MapRows && index % 2 == 1,
                });
            }
        }
        cases
    }

    fn run(&self, rng: &mut Rng, in_pieces: bool, caller: &mut Caller<'_>) -> Result<Vec<Vec<f32>>, Stop> {
        let (values, steps) = self.operands(rng);
        let place = |(operand, values): &(Operand, Vec<f32>)| {
            (*operand, Floats::new(&self.shape_of(*operand), self.order, values))
        };
        let (steps, rows): (Vec<_>, _) =
            (steps.iter().map(|step| step.map(place)).collect(), Floats::new(&self.shape, self.order, &values));
        let shape = [self.shape[0], self.shape[1], self.written()];
        let mut output = Floats::new(&shape, self.order, if self.in_place { &values } else { &[] });
        let mut kept = Floats::new(&self.shape, Order::Gaps, &[]);
        let steps = steps.iter().map(|step| {
            step.map(|(operand, floats)| match operand {
                Operand::Original if self.in_place && !in_pieces => RowInput::Output,
                _ => RowInput::View(floats.view().expect("the strides suit the shape")),
            })
        });
        let steps: Vec<_> = steps.collect();
        match self.operation {
            Operation::SumRows => {
                caller.call::<RowsFamily>(&mut RowsCall::sum(rows.view()?, &steps, output.view_mut()?)?)?
            }
            Operation::TopRows => {
                let mut places = vec![u32::MAX; shape.iter().product()];
                caller.call::<RowsFamily>(&mut RowsCall::top(rows.view()?, &steps, shape[2], &mut places)?)?;
                return Ok(vec![
                    places.iter().map(|&place| if place == u32::MAX { UNWRITTEN } else { place as f32 }).collect(),
                ]);
            }
            _ => {
                let mut from = if self.in_place { RowInput::Output } else { rows.view()?.into() };
                for steps in if in_pieces && !steps.is_empty() { steps.chunks(1).collect() } else { vec![&steps[..]] } {
                    let kept =
                        steps.iter().any(|step| matches!(step, RowStep::Keep)).then(|| kept.view_mut()).transpose()?;
                    caller.call::<RowsFamily>(&mut RowsCall::map(from, steps, output.view_mut()?, kept)?)?;
                    from = RowInput::Output;
                }
            }
        }
        Ok([output.entries()?].into_iter().chain(self.keeps().then(|| kept.entries()).transpose()?).collect())
    }

    fn truth(&self, rng: &mut Rng) -> Vec<Vec<f64>> {
        let ((values, steps), [outer, inner, len]) = (self.operands(rng), self.shape);
        let (mut output, mut kept) = (Vec::new(), Vec::new());
        for number in 0..outer * inner {
            let row_of = |values: &[f32], [a, b, len]: [usize; 3]| -> Vec<f64> {
                values[(number / inner % a * b + number % inner % b) * len..][..len].iter().map(|&x| x.into()).collect()
            };
            let mut row = row_of(&values, self.shape);
            for step in &steps {
                row = truth::apply(&step.map(|(operand, values)| row_of(values, self.shape_of(*operand))), &row);
                kept.extend(row.iter().filter(|_| matches!(step, RowStep::Keep)));
            }
            match self.operation {
                Operation::SumRows => output.push(row.iter().sum()),
                Operation::TopRows => {
                    let mut places: Vec<_> = (0..len).collect();
                    places.sort_by(|&a, &b| row[b].partial_cmp(&row[a]).expect("no value is NaN"));
                    output.extend(places[..self.written()].iter().map(|&place| place as f64));
                }
                _ => output.extend(row),
            }
        }
        vec![output, kept]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_digests_are_those_of_the_formulas() {
        crate::harness::formula_suite::assert_digests::<kernel_api::RowsFamily, super::Case>("rows");
    }
}
