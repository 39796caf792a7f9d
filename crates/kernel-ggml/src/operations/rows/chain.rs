//! Fusing a node with those that follow it and carry on from its rows.
//!
//! The last node's result is stored, and so is one other that is still needed, such as a residual. The rest are skipped.
//! Each step rounds as it would alone, so fusing changes no bit.

use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use kernel_dispatch::{Error, RowInput, RowStep, Scope, TensorView, TensorViewMut};

use crate::ggml::{Operand, Span, Tensor};
use crate::operations::angles::Angles;
use crate::operations::link::{Link, Term};
use crate::operations::part::{self, Part};
use crate::operations::step::{Dispatchers, Memory, READS, Site, Step, Work};
use crate::prefetch::addresses_of;

/// The most nodes in a pass, and the most steps.
const NODES: usize = 12;
const STEPS: usize = 16;

struct Member<'g> {
    index: usize,
    node: Tensor<'g>,
    result: Part,
    steps: Vec<RowStep<Term>>,
}

/// The longest pass that starts with this link.
pub(super) fn step(site: &Site<'_, '_>, Link { rows, steps }: Link) -> Step {
    let member =
        |index, node, steps| Member { index, node, result: Part::of(node).expect("the node was admitted"), steps };
    let mut members = vec![member(site.index, site.node(), steps)];
    for (index, node) in site.next().take(NODES - 1) {
        let link = site.kind_of(node).and_then(|kind| kind.link(node));
        let Some(steps) = link.and_then(|link| link.after(&members[members.len() - 1].result)) else { break };
        members.push(member(index, node, steps));
    }
    let fused = (2..=members.len())
        .rev()
        .find_map(|count| fuse(site, &rows, &members[..count]).filter(|step| step.check().is_ok()));
    fused.or_else(|| fuse(site, &rows, &members[..1])).expect("one node is a pass")
}

fn fuse(site: &Site<'_, '_>, rows: &Part, members: &[Member<'_>]) -> Option<Step> {
    let (last, earlier) = members.split_last()?;
    let is_needed = |&at: &usize| {
        let Member { node, result: Part { span, .. }, .. } = &members[at];
        let replaces = |later: &Member<'_>| {
            later.result.span == *span || (later.node.is_fresh() && later.result.span.overlaps(span))
        };
        !members[at + 1..].iter().any(replaces) && !site.is_dead(*node, span, last.index)
    };
    let needed: Vec<_> = (0..earlier.len()).filter(is_needed).collect();
    let kept = match needed[..] {
        [] => None,
        [at] => Some(at),
        _ => return None,
    };
    let mut builder = Builder { members, kept, reads: Vec::new(), operands: Vec::new(), turns: None, is_sound: true };
    let (rows, mut steps) = (builder.place(rows, 0), Vec::new());
    for (at, member) in members.iter().enumerate() {
        steps.extend(member.steps.iter().map(|step| step.map(|term| builder.term(term, at))));
        steps.extend((kept == Some(at)).then_some(RowStep::Keep));
    }
    let Builder { reads, operands, turns, is_sound, .. } = builder;
    let names = members.iter().map(|member| member.node.description()).collect();
    let writes = [last].into_iter().chain(kept.map(|at| &members[at])).map(|member| member.result.span.clone());
    (is_sound && reads.len() <= READS && steps.len() <= STEPS).then(|| {
        let pass = Pass { shape: part::shape(last.result.lengths()), rows, steps, operands, turns, names };
        Step::on_spans(pass, members.iter().map(|member| member.index), reads, writes)
    })
}

/// Where a pass finds an operand.
#[derive(Clone, Copy)]
enum Place {
    /// Among its operands.
    Read(usize),
    Output,
    Kept,
    Turns,
}

/// A table, and the places of its positions and factors among the reads.
type Turns = (Arc<Angles>, usize, Option<usize>);

struct Builder<'a, 'g> {
    members: &'a [Member<'g>],
    kept: Option<usize>,
    reads: Vec<Span>,
    /// Each with its place among the reads.
    operands: Vec<(usize, Operand)>,
    turns: Option<Turns>,
    /// Whether each operand holds what it would if the nodes were computed one by one.
    is_sound: bool,
}

impl Builder<'_, '_> {
    /// For an operand of the member `at`.
    fn term(&mut self, term: &Term, at: usize) -> Place {
        match term {
            Term::Stored(part) => self.place(part, at),
            Term::Turns(angles, positions, factors) => {
                let turns =
                    (angles.clone(), self.read(positions, at), factors.as_ref().map(|factors| self.read(factors, at)));
                self.is_sound &= self.turns.replace(turns).is_none();
                Place::Turns
            }
        }
    }

    fn place(&mut self, part: &Part, at: usize) -> Place {
        let stored = [(Some(self.members.len() - 1), Place::Output), (self.kept, Place::Kept)];
        if let Some(&(_, place)) =
            stored.iter().find(|(member, _)| member.is_some_and(|member| part.is(&self.members[member].result)))
        {
            self.require_stored(&part.span, at);
            return place;
        }
        let read = self.read(&part.span, at);
        self.operands.push((read, part.operand));
        Place::Read(self.operands.len() - 1)
    }

    fn read(&mut self, span: &Span, at: usize) -> usize {
        self.require_stored(span, at);
        self.reads.push(span.clone());
        self.reads.len() - 1
    }

    /// The member `at` must not read the result of an earlier one that is skipped.
    fn require_stored(&mut self, span: &Span, at: usize) {
        let writer = self.members[..at].iter().rposition(|member| member.result.span.overlaps(span));
        self.is_sound &= writer.is_none() || writer == self.kept;
    }
}

struct Pass {
    shape: [usize; 4],
    rows: Place,
    steps: Vec<RowStep<Place>>,
    operands: Vec<(usize, Operand)>,
    turns: Option<Turns>,
    names: Vec<&'static str>,
}

impl Work for Pass {
    fn summaries(&self) -> Vec<String> {
        vec![self.names.join(", ") + if self.names.len() > 1 { " in one pass" } else { "" }]
    }

    fn parts(&self) -> Vec<Range<usize>> {
        vec![addresses_of(&*self.steps), addresses_of(&*self.operands)]
    }

    fn run(&self, memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error> {
        let Some((angles, positions, factors)) = &self.turns else {
            return self.pass(memory, None, dispatchers, scope);
        };
        let (positions, factors) = (memory.reads[*positions], factors.map(|place| memory.reads[place]));
        angles.with_turns(bytemuck::cast_slice(positions), factors.map_or(&[], bytemuck::cast_slice), |turns| {
            let turns = TensorView::from_slice(turns, &[self.shape[1], 1, turns.len() / self.shape[1]])?;
            self.pass(memory, Some(turns), dispatchers, scope)
        })
    }
}

impl Pass {
    fn pass(
        &self,
        memory: Memory<'_>,
        turns: Option<TensorView<'_>>,
        dispatchers: &Dispatchers,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        let mut views = ArrayVec::<_, READS>::new();
        for (read, operand) in &self.operands {
            views.push(part::view(operand, memory.reads[*read])?);
        }
        let input = |place: &Place| match *place {
            Place::Read(operand) => RowInput::View(views[operand]),
            Place::Output => RowInput::Output,
            Place::Kept => RowInput::Kept,
            Place::Turns => RowInput::View(turns.expect("the pass has a table")),
        };
        let mut steps = ArrayVec::<_, STEPS>::new();
        steps.extend(self.steps.iter().map(|step| step.map(input)));
        let mut outputs = memory.writes.into_iter().map(|values| TensorViewMut::from_slice(values, &self.shape));
        let (output, dispatcher) = (outputs.next().expect("a pass has a result")?, &dispatchers.rounding);
        match outputs.next() {
            None => dispatcher.map_rows(input(&self.rows), &steps, output, scope),
            Some(kept) => dispatcher.map_rows_keeping(input(&self.rows), &steps, output, kept?, scope),
        }
    }
}
