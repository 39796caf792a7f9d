//! Deciding, once for each shape of graph, what computes each node.

use std::ops::Range;

use crate::ggml::{Entry, Graph, Program, Shape, Templates};
use crate::operations::{Kind, Site, Step, admit};
use crate::report::Activity;
use crate::weights::Weights;

/// The most steps between two of ggml's barriers, which is also where a program can abort the graph.
const STEPS_IN_A_CALL: usize = 8;

/// The kind with a name, or why there is none.
pub(super) type FindKind<'a> = dyn Fn(&str) -> Result<&'a dyn Kind, &'static str> + 'a;

/// What one of a program's calls does.
pub(super) struct Call {
    pub(super) steps: Range<usize>,
    /// What the time since the call before counts as.
    pub(super) activity: Activity,
}

pub(super) struct Plan {
    pub(super) shape: Shape,
    /// No step writes memory that it also reads, or writes it twice.
    pub(super) steps: Vec<Step>,
    /// The nodes that ggml computes, and why.
    pub(super) left: Vec<(usize, &'static str)>,
    pub(super) calls: Vec<Call>,
    pub(super) program: Program,
}

impl Plan {
    /// In a plan that `is_timed`, each step and each of ggml's nodes ends in a call of its own.
    pub(super) fn new(
        graph: &Graph<'_>,
        find: &FindKind<'_>,
        weights: &Weights,
        templates: &Templates,
        is_timed: bool,
    ) -> Self {
        let (mut steps, mut left, mut taken) = (Vec::new(), Vec::new(), vec![false; graph.len()]);
        let (mut entries, mut calls) = (Vec::with_capacity(graph.len()), Vec::<Call>::new());
        let mut follows_a_step = false;
        for index in 0..graph.len() {
            let node = graph.node(index);
            if taken[index] || node.is_idle() {
                entries.extend((!is_timed).then_some(if taken[index] { Entry::Nothing } else { Entry::Node(index) }));
                continue;
            }
            let step = match step_at(&Site { graph, index, taken: &taken, weights }, find) {
                Ok(step) => step,
                Err(reason) => {
                    left.push((index, reason));
                    entries.push(Entry::Node(index));
                    if is_timed {
                        entries.push(Entry::Call);
                        calls.push(Call { steps: 0..0, activity: Activity::Left(node.description()) });
                    }
                    follows_a_step = false;
                    continue;
                }
            };
            match calls.last_mut().filter(|call| follows_a_step && call.steps.len() < STEPS_IN_A_CALL) {
                Some(call) => {
                    call.steps.end += 1;
                    entries.push(Entry::Nothing);
                }
                None => {
                    calls.push(Call {
                        steps: steps.len()..steps.len() + 1,
                        activity: Activity::Taken(node.description()),
                    });
                    entries.push(Entry::Call);
                }
            }
            step.nodes.iter().for_each(|&node| taken[node] = true);
            steps.push(step);
            follows_a_step = !is_timed;
        }
        let program = if is_timed { Program::apart(templates, entries) } else { Program::in_place(templates, entries) };
        Self { shape: graph.shape(), steps, left, calls, program }
    }
}

fn step_at(site: &Site<'_, '_>, find: &FindKind<'_>) -> Result<Step, &'static str> {
    let kind = find(site.node().operation())?;
    admit(kind, site.node())?;
    kind.gains(site)?;
    let step = kind.step(site);
    if step.reads.iter().chain(&step.writes).any(|span| span.addresses().start == 0) {
        return Err("a tensor has no memory");
    }
    let overlaps = |(index, write)| step.reads.iter().chain(&step.writes[..index]).any(|other| other.overlaps(write));
    if step.writes.iter().enumerate().any(overlaps) { Err("its result overlaps an operand") } else { Ok(step) }
}
