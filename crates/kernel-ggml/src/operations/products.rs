//! `MUL_MAT`. Products of the same activations, such as q, k and v, become one step with one rounding.

use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use kernel_dispatch::{Dispatcher, Error, Format, Projection, Scope, TensorViewMut, WeightsRef};

use super::step::{
    Dispatchers, Kind, Learned, Memory, PRECISION_F32, Site, Step, Verdict, WRITES, Work, admit, may_pass, require,
};
use crate::ggml::{Graph, Handle, Known, Operand, Sketch, Span, Tensor};
use crate::weights::{Weight, WeightCopy};

/// How many nodes ahead a product of the same activations is looked for.
const REACH: usize = 32;

/// With more rows of activations than this, a product waits for its arithmetic and not for its weights.
const FEW_ROWS: usize = 8;

/// The parameter with which a graph says how far a product's activations may be rounded, if this ggml has it.
#[derive(Clone, Copy)]
pub(super) struct Rounding(Option<usize>);

impl Rounding {
    /// Also gives the places of both precisions. That of the sums changes nothing, since ours are always f32.
    pub(super) fn learn<'s>(sketch: &'s Sketch<'_>, node: Handle<'s>) -> (Self, Vec<usize>) {
        const PRECISION_F16: i32 = 20;
        let place = |set: Result<(), String>, value: i32| set.and_then(|()| node.parameter_with(value as u32)).ok();
        let sums = place(sketch.prec_set_acc(node, PRECISION_F32), PRECISION_F32);
        let activations = place(sketch.prec_set_src(node, PRECISION_F16, 1), PRECISION_F16);
        (Self(activations), sums.into_iter().chain(activations).collect())
    }

    /// Whether the activations must keep more than 8 bits, by the values of `ggml_prec`.
    pub(super) fn is_exact(self, node: Tensor<'_>) -> Result<bool, &'static str> {
        match self.0.map_or(0, |place| node.parameter(place)) {
            0 | 30 | 40 => Ok(false),
            10 | 15 | 20 => Ok(true),
            _ => Err("it asks for a precision that the plug-in does not know"),
        }
    }

    /// What plain and indexed products both need.
    pub(super) fn check(self, node: Tensor<'_>) -> Verdict {
        let format = |place| node.source(place).and_then(Tensor::format);
        require(format(0).is_some(), "the weights' format is unknown")?;
        let is_float = |format| [Format::F32, Format::F16, Format::BF16].contains(&format);
        require(format(1).is_some_and(is_float), "the activations are not F32, F16 or BF16")?;
        self.is_exact(node).map(drop)
    }
}

pub(super) fn dispatcher(dispatchers: &Dispatchers, is_exact: bool) -> &Dispatcher {
    if is_exact { &dispatchers.exact } else { &dispatchers.rounding }
}

/// An operand that was admitted.
pub(super) fn source(node: Tensor<'_>, place: usize) -> Tensor<'_> {
    node.source(place).expect("the node was admitted")
}

/// A product's weights, which may have a prepared copy.
pub(super) struct Factor {
    operand: Operand,
    rank: usize,
    pub(super) mapped: Option<Arc<Weight>>,
}

impl Factor {
    pub(super) fn new(site: &Site<'_, '_>, weights: Tensor<'_>, rank: usize) -> Self {
        Self { operand: weights.operand(), rank, mapped: site.weights.find(site.graph.host, weights, rank) }
    }

    pub(super) fn copy(&self) -> Option<Arc<WeightCopy>> {
        self.mapped.as_ref()?.copy()
    }

    /// The [`copy`](Self::copy) if there is one, and otherwise the tensor's own bytes.
    pub(super) fn view<'a>(&self, copy: &'a Option<Arc<WeightCopy>>, bytes: &'a [u8]) -> Result<WeightsRef<'a>, Error> {
        match copy {
            Some(copy) => Ok((&copy.prepared).into()),
            None => Ok(self.operand.view(bytes, &[3, 2, 1, 0][4 - self.rank..])?.into()),
        }
    }

    pub(super) fn summary(&self, operation: &str, activations: &Operand) -> String {
        let name = |operand: &Operand| operand.format.map_or("", Format::name);
        let form = if self.copy().is_some() { "prepared " } else { "" };
        format!("{operation} of {form}{} by {}", name(&self.operand), name(activations))
    }
}

struct Products {
    known: Known,
    rounding: Rounding,
}

pub(super) fn learn<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let activations = sketch.floats("F32", &[64, 3, 4])?;
    let quantised = || sketch.mul_mat(sketch.blocks(sketch.type_named("Q8_0")?, &[64, 5]), activations);
    let grouped = sketch.mul_mat(sketch.floats("F32", &[64, 5, 2])?, activations)?;
    let (rounding, mut parameters) = Rounding::learn(sketch, grouped);
    if parameters.is_empty() && sketch.mul_mat_set_prec(grouped, PRECISION_F32).is_ok() {
        parameters.push(grouped.parameter_with(PRECISION_F32 as u32)?);
    }
    let kind = Products { known: Known { sources: vec![0, 1], parameters }, rounding };
    Ok(Learned { kind: Box::new(kind), trials: vec![grouped, quantised()?, quantised()?] })
}

impl Kind for Products {
    fn known(&self) -> &Known {
        &self.known
    }

    fn check(&self, node: Tensor<'_>) -> Verdict {
        self.rounding.check(node)
    }

    /// llama.cpp rotates q before it multiplies k and v, whose results would then be given the memory of q's.
    fn followers(&self, graph: &Graph<'_>, index: usize) -> Vec<usize> {
        let first = graph.node(index);
        let has_stored_weights = |node: Tensor<'_>| {
            node.source(0).is_some_and(|weights| weights.operation() == "NONE" && weights.has_memory())
        };
        let follows = |&later: &usize| {
            let node = graph.node(later);
            (node.operation(), node.source(1)) == (first.operation(), first.source(1))
                && has_stored_weights(node)
                && may_pass(graph, index + 1..later, later)
        };
        let later = (index + 1..graph.len()).take(if has_stored_weights(first) { REACH } else { 0 });
        later.filter(follows).take(WRITES - 1).collect()
    }

    fn step(&self, site: &Site<'_, '_>) -> Step {
        let first = site.node();
        let (activations, is_exact) = (source(first, 1), self.rounding.is_exact(first));
        let has_one_matrix = |node| source(node, 0).rank() == 2;
        let joins = |&(index, node): &(usize, Tensor<'_>)| {
            (node.operation(), node.source(1), self.rounding.is_exact(node))
                == (first.operation(), Some(activations), is_exact)
                && admit(self, node).is_ok()
                && source(node, 0).rank() == 2
                && site.may_advance(index)
        };
        let later = site.later().take(if has_one_matrix(first) { REACH } else { 0 }).filter(joins);
        let members: ArrayVec<_, WRITES> = [(site.index, first)].into_iter().chain(later).take(WRITES).collect();

        let nodes = || members.iter().map(|&(_, node)| node);
        let weights = || nodes().map(|node| source(node, 0));
        let factors = weights().map(|weights| Factor::new(site, weights, weights.rank())).collect();
        let work = Multiply { activations: activations.operand(), factors, is_exact: is_exact == Ok(true) };
        Step::new(work, members.iter().map(|&(index, _)| index), [activations].into_iter().chain(weights()), nodes())
    }
}

struct Multiply {
    activations: Operand,
    factors: ArrayVec<Factor, WRITES>,
    is_exact: bool,
}

impl Work for Multiply {
    fn summaries(&self) -> Vec<String> {
        let count = self.factors.len();
        let shared = (count > 1).then(|| format!("{count} products of the same activations in one call"));
        self.factors.iter().map(|factor| factor.summary("MUL_MAT", &self.activations)).chain(shared).collect()
    }

    fn weights(&self) -> Vec<Arc<Weight>> {
        self.factors.iter().filter_map(|factor| factor.mapped.clone()).collect()
    }

    fn streams(&self, reads: &[Span]) -> Vec<Range<usize>> {
        let waits =
            |factor: &Factor| factor.rank == 2 && self.activations.lengths[1..].iter().product::<usize>() <= FEW_ROWS;
        let stream = |(factor, stored): (&Factor, &Span)| {
            factor.copy().map_or(stored.addresses(), |copy| WeightsRef::from(&copy.prepared).addresses())
        };
        self.factors.iter().zip(&reads[1..]).filter(|(factor, _)| waits(factor)).map(stream).collect()
    }

    fn run(&self, mut memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error> {
        let ([_, m, inner, outer], skipped) = (self.activations.lengths, 4 - self.activations.rank());
        let x = self.activations.view(memory.reads[0], &[3, 2, 1, 0][skipped..])?;
        let output = |factor: &Factor, values| {
            TensorViewMut::from_slice(values, &[outer, inner, m, factor.operand.lengths[1]][skipped..])
        };
        let dispatcher = dispatcher(dispatchers, self.is_exact);
        if let [factor] = &self.factors[..] {
            let copy = factor.copy();
            let (w, y) = (factor.view(&copy, memory.reads[1])?, output(factor, memory.writes.remove(0))?);
            return match factor.rank {
                2 => dispatcher.matmul(x, w, y, scope),
                _ => dispatcher.batched_matmul(x, w, y, scope),
            };
        }
        let copies: ArrayVec<_, WRITES> = self.factors.iter().map(Factor::copy).collect();
        let mut projections = ArrayVec::<_, WRITES>::new();
        for (index, (factor, values)) in self.factors.iter().zip(memory.writes).enumerate() {
            projections
                .push(Projection::new(factor.view(&copies[index], memory.reads[1 + index])?, output(factor, values)?));
        }
        dispatcher.matmul_shared(x, &mut projections, scope)
    }
}
