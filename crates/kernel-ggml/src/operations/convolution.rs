//! `SSM_CONV`, and the nodes around it. In ggml's order of axes, llama.cpp builds:
//!
//! ```text
//! CONCAT     of the state [width − 1, channels, sequences] and a projection's rows, transposed
//! SSM_CONV   of that by the weights [width, channels], which gives [channels, tokens, sequences]
//! ADD        of a bias, in some models
//! UNARY      in most
//! CPY        of the concatenation's last columns to the cache of states
//! ```
//!
//! Together they are one call, which reads the projection's rows as they lie.

use kernel_dispatch::{Activation, Convolution, Error, RowStep, Scope, State, TensorViewMut};

use super::link::Term;
use super::part::Part;
use super::step::{Dispatchers, Kind, Learned, Memory, Site, Step, Verdict, Work, may_pass, require};
use crate::ggml::{Graph, Known, Operand, Sketch, Span, Tensor};

/// How many nodes after its concatenation a convolution is looked for.
const REACH: usize = 48;

/// It serves both `SSM_CONV` and `CONCAT`, whose parameter is 0 for the innermost axis.
struct Convolutions(Known);

pub(super) fn learn<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let trial = sketch.ssm_conv(sketch.floats("F32", &[8, 20, 2])?, sketch.floats("F32", &[4, 20])?)?;
    Ok(Learned {
        kind: Box::new(Convolutions(Known { sources: vec![0, 1], parameters: Vec::new() })),
        trials: vec![trial],
    })
}

fn is_convolution(node: Tensor<'_>) -> bool {
    node.operation() == "SSM_CONV"
}

impl Kind for Convolutions {
    fn known(&self) -> &Known {
        &self.0
    }

    fn check(&self, node: Tensor<'_>) -> Verdict {
        Part::of(node).and(Part::source(node, 0))?;
        let has_state = !is_convolution(node) || Part::source(node, 1)?.lengths()[0] > 1;
        require(has_state, "it has one weight for each channel")
    }

    /// llama.cpp fetches the recurrence's state in between, which would be given the memory of the projection.
    fn followers(&self, graph: &Graph<'_>, index: usize) -> Vec<usize> {
        let follows = |later: usize, operation: &str, source: usize| {
            let node = graph.node(later);
            let is_stored = |other: Tensor<'_>| other.operation() == "NONE" && other.has_memory();
            node.operation() == operation
                && node.source(0) == Some(graph.node(source))
                && node.sources().skip(1).all(is_stored)
                && !node.has_memory()
        };
        let found = (index + 1..graph.len()).take(REACH).find(|&later| follows(later, "SSM_CONV", index));
        let Some(first) = found.filter(|&later| may_pass(graph, index + 1..later, later)) else { return Vec::new() };
        let mut followers = vec![first];
        for operation in ["ADD", "UNARY"] {
            let next = first + followers.len();
            if next < graph.len() && follows(next, operation, next - 1) && may_pass(graph, index + 1..first, next) {
                followers.push(next);
            }
        }
        followers
    }

    fn gains(&self, site: &Site<'_, '_>) -> Verdict {
        require(is_convolution(site.node()) || with_concatenation(site).is_some(), "it only copies values")
    }

    fn step(&self, site: &Site<'_, '_>) -> Step {
        if !is_convolution(site.node()) {
            return with_concatenation(site).expect("it gains");
        }
        let group = Group::starting_with(site, site.index, site.node(), &mut site.next().peekable());
        let inputs = Part::source(site.node(), 0).expect("the node was admitted");
        let (before, len) = (group.weights.lengths()[0] - 1, inputs.lengths()[0]);
        let (state, tokens) = (inputs.clone().slice(0, 0..before), inputs.slice(0, before..len));
        group.step(state, tokens.span, tokens.operand, [group.result.clone()])
    }
}

/// The step for a concatenation that only a convolution and the copy of its state read.
fn with_concatenation(site: &Site<'_, '_>) -> Option<Step> {
    let (joined, mut next) = (Part::of(site.node()).ok()?, site.next().peekable());
    let (state, tokens) = (Part::source(site.node(), 0).ok()?, site.node().source(1)?);
    let (index, node) = next.next().filter(|&(_, node)| is_convolution(node) && site.kind_of(node).is_some())?;
    let mut group = Group::starting_with(site, index, node, &mut next);
    let (last, copy) = next.next().filter(|(_, copy)| {
        copy.operation() == "CPY" && copy.check(&Known { sources: vec![0, 1], parameters: Vec::new() }).is_ok()
    })?;
    let (before, len, cache) = (group.weights.lengths()[0] - 1, joined.lengths()[0], Part::of(copy).ok()?);
    let is_pattern = Part::source(node, 0).ok()?.is(&joined)
        && state.lengths()[0] == before
        && tokens.format() == state.operand.format
        && Part::source(copy, 0).ok()?.is(&joined.clone().slice(0, len - before..len))
        && copy.is_packed()
        && site.is_dead(site.node(), &joined.span, last);
    group.nodes.insert(0, site.index);
    group.nodes.push(last);
    let is_over_operands = [&state.span, &tokens.span()].iter().any(|span| span.overlaps(&group.result));
    let first_place =
        if is_over_operands { joined.span.part(0..group.result.addresses().len()) } else { group.result.clone() };
    let step = group.step(state, tokens.span(), tokens.operand(), [first_place, cache.span]);
    let step = Step { final_place: is_over_operands.then_some(group.result), ..step };
    (is_pattern && step.check().is_ok()).then_some(step)
}

/// A convolution, with the bias and the activation that follow it in place.
struct Group {
    nodes: Vec<usize>,
    lengths: [usize; 4],
    weights: Part,
    bias: Option<Span>,
    activation: Option<Activation>,
    result: Span,
}

impl Group {
    fn starting_with<'g>(
        site: &Site<'_, 'g>,
        index: usize,
        node: Tensor<'g>,
        next: &mut std::iter::Peekable<impl Iterator<Item = (usize, Tensor<'g>)>>,
    ) -> Self {
        let [result, weights] =
            [Part::of(node), Part::source(node, 1)].map(|part| part.expect("the node was admitted"));
        let lengths = node.lengths();
        let mut group =
            Self { nodes: vec![index], lengths, weights, bias: None, activation: None, result: node.span() };
        while let Some(&(index, node)) =
            next.peek().filter(|(_, node)| group.activation.is_none() && node.span() == group.result)
        {
            let steps = site.kind_of(node).and_then(|kind| kind.link(node)?.after(&result));
            match steps.as_deref() {
                Some([RowStep::Add(Term::Stored(bias))])
                    if group.bias.is_none()
                        && bias.lengths() == [lengths[0], 1, 1, 1]
                        && !bias.span.overlaps(&group.result) =>
                {
                    group.bias = Some(bias.span.clone());
                }
                Some(&[RowStep::Activate(activation)]) => group.activation = Some(activation),
                _ => break,
            }
            group.nodes.push(index);
            next.next();
        }
        group
    }

    /// `inputs` is `[tokens, channels, sequences]`. The writes are the result's, and then any new state's.
    fn step(&self, state: Part, span: Span, inputs: Operand, writes: impl IntoIterator<Item = Span>) -> Step {
        let [channels, tokens, sequences, _] = self.lengths;
        let (weights, shape, activation) = (self.weights.operand, [sequences, tokens, channels], self.activation);
        let work = Convolve { state: state.operand, inputs, weights, shape, activation, nodes: self.nodes.len() };
        let reads = [state.span, span, self.weights.span.clone()].into_iter().chain(self.bias.clone());
        Step::on_spans(work, self.nodes.iter().copied(), reads, writes)
    }
}

struct Convolve {
    state: Operand,
    inputs: Operand,
    weights: Operand,
    /// The result's.
    shape: [usize; 3],
    activation: Option<Activation>,
    nodes: usize,
}

impl Work for Convolve {
    fn summaries(&self) -> Vec<String> {
        vec![if self.nodes == 1 {
            "SSM_CONV".to_owned()
        } else {
            format!("SSM_CONV as one of {} nodes in a call", self.nodes)
        }]
    }

    fn run(&self, memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error> {
        let (reads, mut writes) = (&memory.reads, memory.writes.into_iter());
        let before = self.state.view(reads[0], &[2, 1, 0])?;
        let mut convolution =
            Convolution::new(self.inputs.view(reads[1], &[2, 0, 1])?, self.weights.view(reads[2], &[1, 0])?)?;
        if let Some(bias) = reads.get(3) {
            convolution = convolution.bias(bytemuck::cast_slice(bias))?;
        }
        let convolution = self.activation.map_or(convolution, |activation| convolution.then(activation));
        let output = TensorViewMut::from_slice(writes.next().expect("there is a result"), &self.shape)?;
        let state = match writes.next() {
            Some(after) => State::apart(before, TensorViewMut::from_slice(after, before.shape())?),
            None => State::read_only(before),
        };
        dispatchers.rounding.convolve(&convolution, state, output, scope)
    }
}
