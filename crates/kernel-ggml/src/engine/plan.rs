//! Deciding, once for each shape of graph, what computes each node.

use std::collections::BTreeMap;
use std::ops::Range;

use super::read_ahead::ReadAhead;
use super::step_prefetch::StepPrefetch;
use crate::ggml::{Entry, Graph, Program, Shape, Templates};
use crate::operations::{Around, FindKind, Site, Step, admit};
use crate::report::Activity;
use crate::weights::Weights;

/// The most steps between two of ggml's barriers, which is also where a program can abort the graph.
const STEPS_IN_A_CALL: usize = 8;

/// What one of a program's calls does.
pub(super) struct Call {
    pub(super) steps: Range<usize>,
    /// What the time since the call before counts as.
    pub(super) activity: Activity,
}

pub(super) struct Plan {
    pub(super) shape: Shape,
    pub(super) nodes: usize,
    /// No step writes memory that it also reads, or writes it twice.
    pub(super) steps: Vec<Step>,
    pub(super) around: Around,
    /// The nodes that ggml computes, and why.
    pub(super) left: Vec<(usize, &'static str)>,
    pub(super) calls: Vec<Call>,
    pub(super) program: Program,
    /// These two are empty until [`note_addresses`](Self::note_addresses).
    pub(super) read_ahead: ReadAhead,
    pub(super) step_prefetch: StepPrefetch,
}

impl Plan {
    /// In a plan that `is_timed`, each step and each of ggml's nodes ends in a call of its own.
    pub(super) fn new<'a>(
        graph: &Graph<'_>,
        find: &'a FindKind<'a>,
        weights: &Weights,
        templates: &Templates,
        is_timed: bool,
    ) -> Self {
        let (mut steps, mut left, mut taken) = (Vec::new(), Vec::new(), vec![false; graph.len()]);
        for index in 0..graph.len() {
            if taken[index] || graph.node(index).is_idle() {
                continue;
            }
            match step_at(&Site { graph, index, taken: &taken, weights, find: &|name| find(name) }) {
                Ok(step) => {
                    step.nodes.iter().for_each(|&node| taken[node] = true);
                    steps.push(step);
                }
                Err(reason) => left.push((index, reason)),
            }
        }
        // A step may have taken a node that was passed.
        left.retain(|&(index, _)| !taken[index]);
        let around = connect(graph, find, &mut steps);

        let (mut entries, mut calls) = (Vec::with_capacity(graph.len()), Vec::<Call>::new());
        let (mut next_step, mut follows_a_step) = (0, false);
        for (index, &is_taken) in taken.iter().enumerate() {
            let node = graph.node(index);
            if steps.get(next_step).is_some_and(|step: &Step| step.nodes[0] == index) {
                match calls.last_mut().filter(|call| follows_a_step && call.steps.len() < STEPS_IN_A_CALL) {
                    Some(call) => {
                        call.steps.end += 1;
                        entries.push(Entry::Nothing);
                    }
                    None => {
                        calls.push(Call {
                            steps: next_step..next_step + 1,
                            activity: Activity::Taken(node.description()),
                        });
                        entries.push(Entry::Call);
                    }
                }
                (next_step, follows_a_step) = (next_step + 1, !is_timed);
            } else if is_taken || node.is_idle() {
                entries.extend((!is_timed).then_some(if is_taken { Entry::Nothing } else { Entry::Node(index) }));
            } else {
                entries.push(Entry::Node(index));
                if is_timed {
                    entries.push(Entry::Call);
                    calls.push(Call { steps: 0..0, activity: Activity::Left(node.description()) });
                }
                follows_a_step = false;
            }
        }
        let program = if is_timed { Program::apart(templates, entries) } else { Program::in_place(templates, entries) };
        let (read_ahead, step_prefetch) = Default::default();
        Self {
            shape: Shape::of(graph),
            nodes: graph.len(),
            steps,
            around,
            left,
            calls,
            program,
            read_ahead,
            step_prefetch,
        }
    }

    /// Once the weights are prepared, finds what to prefetch.
    pub(super) fn note_addresses(&mut self) {
        self.read_ahead = ReadAhead::new(self.steps.iter().map(|step| step.work.streams(&step.reads)));
        self.step_prefetch = StepPrefetch::new(&self.steps);
    }
}

fn connect<'a>(graph: &Graph<'_>, find: &'a FindKind<'a>, steps: &mut [Step]) -> Around {
    let (mut by_kind, mut all) = (BTreeMap::<_, Vec<_>>::new(), Around::default());
    steps.iter_mut().for_each(|step| by_kind.entry(graph.node(step.nodes[0]).operation()).or_default().push(step));
    for (name, steps) in by_kind {
        let Around { before, after } = find(name).map(|kind| kind.connect(graph, steps)).unwrap_or_default();
        all.before.extend(before);
        all.after.extend(after);
    }
    all
}

fn step_at(site: &Site<'_, '_>) -> Result<Step, &'static str> {
    let kind = (site.find)(site.node().operation())?;
    admit(kind, site.node())?;
    kind.gains(site)?;
    let step = kind.step(site);
    step.check().map(|()| step)
}
