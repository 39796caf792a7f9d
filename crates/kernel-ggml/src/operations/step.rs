//! What each kind of operation provides: a verdict on a node, and a step that computes it, alone or with later nodes.

use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use kernel_dispatch::{Dispatcher, Error, Executor, Format, Precision, Scope};

use super::link::Link;
use crate::ggml::{Graph, Handle, Known, Span, Tensor};
use crate::weights::{Weight, Weights};

/// The most tensors that a step reads, and the most that it writes.
pub(super) const READS: usize = 12;
pub(super) const WRITES: usize = 4;

/// `GGML_PREC_F32`.
pub(super) const PRECISION_F32: i32 = 10;

/// Operations that are known to touch no memory but their operands and their result.
const WELL_BEHAVED: &[&str] = &[
    "ADD", "CLAMP", "CONCAT", "CONT", "CPY", "FILL", "GET_ROWS", "GLU", "L2_NORM", "MUL", "MUL_MAT", "NORM",
    "RMS_NORM", "ROPE", "SCALE", "SET_ROWS", "UNARY",
];

/// How many nodes on a result must have been overwritten, for a step to skip it.
const LIFETIME: usize = 256;

/// The kind with a name, or why there is none.
pub(crate) type FindKind<'a> = dyn Fn(&str) -> Result<&'a dyn Kind, &'static str> + 'a;

/// An error is the reason why a node stays with ggml.
pub(crate) type Verdict = Result<(), &'static str>;

pub(super) fn require(condition: bool, otherwise: &'static str) -> Verdict {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// One of ggml's operations, as this ggml stores it.
pub(crate) trait Kind: Send + Sync {
    fn known(&self) -> &Known;

    /// Whether the kernels serve a node that has only known operands and parameters. It may have no memory yet.
    fn check(&self, node: Tensor<'_>) -> Verdict;

    /// The step for a node that was admitted. It may take later nodes with it.
    fn step(&self, site: &Site<'_, '_>) -> Step;

    /// Before a graph has memory: later nodes that should follow this one at once, so that its step can take them.
    ///
    /// ggml gives a graph the memory that it planned for another with as many nodes. So the answer must not depend on
    /// the number of tokens, nor on which nodes are idle.
    fn followers(&self, _graph: &Graph<'_>, _index: usize) -> Vec<usize> {
        Vec::new()
    }

    /// Once a graph has all its steps, lets those of this kind share work. They come in the order of the graph.
    fn connect(&self, _: &Graph<'_>, _steps: Vec<&mut Step>) -> Around {
        Around::default()
    }

    /// An admitted node as steps on rows, if that is what it is.
    fn link(&self, _: Tensor<'_>) -> Option<Link> {
        None
    }

    /// Whether taking an admitted node gains anything. If not, ggml must give the bits that the kernels would.
    fn gains(&self, _: &Site<'_, '_>) -> Verdict {
        Ok(())
    }
}

/// Steps that compute nothing, and run on the caller's thread before a graph or after it. Each names the node it serves.
#[derive(Default)]
pub(crate) struct Around {
    pub(crate) before: Vec<Step>,
    pub(crate) after: Vec<Step>,
}

/// A kind, and nodes of it that use every operand and parameter that it knows.
pub(crate) struct Learned<'s> {
    pub(crate) kind: Box<dyn Kind>,
    pub(crate) trials: Vec<Handle<'s>>,
}

/// Whether a node of this kind can be taken.
pub(crate) fn admit(kind: &dyn Kind, node: Tensor<'_>) -> Verdict {
    node.check(kind.known())?;
    let is_aligned = node.span().addresses().start.is_multiple_of(align_of::<f32>());
    require(
        (node.format() == Some(Format::F32) || node.holds_indices()) && node.is_packed() && is_aligned,
        "its result is not F32 without gaps",
    )?;
    kind.check(node)
}

/// Whether a `later` node that has no memory yet can be moved before the `passed` ones, which make none of its operands.
/// They may not write to its operands in place either.
pub(super) fn may_pass(graph: &Graph<'_>, mut passed: Range<usize>, later: usize) -> bool {
    let node = graph.node(later);
    let may_write = |passed: Tensor<'_>, source: Tensor<'_>| {
        passed.owner() == source.owner()
            || (passed.has_memory() && source.has_memory() && passed.buffer() == source.buffer())
    };
    let is_harmless = |passed: Tensor<'_>| {
        passed.only_views()
            || (WELL_BEHAVED.contains(&passed.operation()) && !node.sources().any(|source| may_write(passed, source)))
    };
    !node.has_memory() && passed.all(|passed| is_harmless(graph.node(passed)))
}

/// A node in its graph.
pub(crate) struct Site<'a, 'g> {
    pub(crate) graph: &'a Graph<'g>,
    pub(crate) index: usize,
    /// For each node, whether an earlier step computes it.
    pub(crate) taken: &'a [bool],
    pub(crate) weights: &'a Weights,
    pub(crate) find: &'a FindKind<'a>,
}

impl<'g> Site<'_, 'g> {
    pub(crate) fn node(&self) -> Tensor<'g> {
        self.graph.node(self.index)
    }

    /// The nodes that are still to be computed after this one.
    pub(super) fn next(&self) -> impl Iterator<Item = (usize, Tensor<'g>)> {
        let nodes = (self.index + 1..self.graph.len()).map(|index| (index, self.graph.node(index)));
        nodes.filter(|&(index, node)| !node.is_idle() && !self.taken[index])
    }

    /// The kind of any node that can be taken.
    pub(super) fn kind_of(&self, node: Tensor<'_>) -> Option<&dyn Kind> {
        (self.find)(node.operation()).ok().filter(|&kind| admit(kind, node).is_ok())
    }

    /// Whether nothing reads some bytes of a result once the node `last` is done. Who reads a result is not known beyond
    /// this graph, which may be one part of a model's. So the proof is that a later node's result takes its memory.
    pub(super) fn is_dead(&self, result: Tensor<'_>, bytes: &Span, last: usize) -> bool {
        let later = (last + 1..self.graph.len()).take(LIFETIME).map(|index| self.graph.node(index));
        let verdict = |node: Tensor<'_>| {
            let is_read = node.sources().any(|source| source.span().overlaps(bytes));
            (is_read || (node.is_fresh() && node.span().overlaps(&result.span()))).then_some(!is_read)
        };
        later.filter(|node| !node.is_idle()).find_map(verdict) == Some(true)
    }

    /// The nodes that are still to be computed, up to the first that nothing may be moved across.
    pub(super) fn later(&self) -> impl Iterator<Item = (usize, Tensor<'g>)> {
        let nodes = (self.index + 1..self.graph.len()).map(|index| (index, self.graph.node(index)));
        let nodes = nodes.filter(|(_, node)| !node.is_idle());
        nodes.take_while(|(_, node)| WELL_BEHAVED.contains(&node.operation())).filter(|&(index, _)| !self.taken[index])
    }

    /// Whether one of the [`later`](Self::later) nodes may be computed here. ggml reuses memory in the order of the
    /// graph, so the node's result may lie where a node before it still reads or writes.
    pub(super) fn may_advance(&self, later: usize) -> bool {
        let node = self.graph.node(later);
        let passed = (self.index..later).map(|index| self.graph.node(index)).filter(|passed| !passed.is_idle());
        let clashes = |passed: Tensor<'_>| {
            passed.sources().chain([passed]).any(|used| used.span().overlaps(&node.span()))
                || node.sources().any(|source| source.span().overlaps(&passed.span()))
        };
        !passed.into_iter().any(clashes)
    }
}

/// The bytes of a step's tensors, in the order in which it named them.
pub(crate) struct Memory<'a> {
    pub(crate) reads: ArrayVec<&'a [u8], READS>,
    pub(crate) writes: ArrayVec<&'a mut [f32], WRITES>,
}

pub(crate) struct Dispatchers {
    /// ggml, too, rounds activations to bf16 for BF16 weights, and to 8 bits for quantised ones.
    pub(crate) rounding: Dispatcher,
    pub(super) exact: Dispatcher,
}

impl Dispatchers {
    pub(crate) fn new(executor: impl Executor + 'static) -> Result<Self, Error> {
        let rounding =
            Dispatcher::builder().default_providers().executor(executor).precision(Precision::Bf16).build()?;
        Ok(Self { exact: rounding.with_precision(Precision::Exact), rounding })
    }
}

pub(crate) trait Work: Send + Sync {
    /// For the report: each operation, with the formats that matter.
    fn summaries(&self) -> Vec<String> {
        Vec::new()
    }

    /// After an error the step is run again, or ggml computes its nodes. So it must have changed nothing that they read.
    fn run(&self, memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error>;

    /// The weights that it would rather read prepared.
    fn weights(&self) -> Vec<Arc<Weight>> {
        Vec::new()
    }

    /// What it reads on each run and keeps elsewhere on the heap, beside its weights.
    fn parts(&self) -> Vec<Range<usize>> {
        Vec::new()
    }

    /// The addresses of weights that it will wait for, in the order in which its threads share them out.
    fn streams(&self, _reads: &[Span]) -> Vec<Range<usize>> {
        Vec::new()
    }
}

/// One or more nodes, computed at the place of the first that is listed.
pub(crate) struct Step {
    pub(crate) work: Box<dyn Work>,
    pub(crate) nodes: Vec<usize>,
    pub(crate) reads: ArrayVec<Span, READS>,
    /// The work may read these too.
    pub(crate) writes: ArrayVec<Span, WRITES>,
    /// Where the first of the writes is copied afterwards, for a result that ggml has placed over an operand.
    pub(crate) final_place: Option<Span>,
}

impl Step {
    pub(super) fn new<'g>(
        work: impl Work + 'static,
        nodes: impl IntoIterator<Item = usize>,
        reads: impl IntoIterator<Item = Tensor<'g>>,
        writes: impl IntoIterator<Item = Tensor<'g>>,
    ) -> Self {
        Self::on_spans(work, nodes, reads.into_iter().map(Tensor::span), writes.into_iter().map(Tensor::span))
    }

    pub(super) fn on_spans(
        work: impl Work + 'static,
        nodes: impl IntoIterator<Item = usize>,
        reads: impl IntoIterator<Item = Span>,
        writes: impl IntoIterator<Item = Span>,
    ) -> Self {
        let (reads, writes) = (reads.into_iter().collect(), writes.into_iter().collect());
        Self { work: Box::new(work), nodes: nodes.into_iter().collect(), reads, writes, final_place: None }
    }

    /// Whether its memory can be lent to its work.
    pub(crate) fn check(&self) -> Verdict {
        let (mut all, mut written) =
            (self.reads.iter().chain(&self.writes), self.writes.iter().chain(&self.final_place));
        require(all.all(|span| span.addresses().start != 0), "a tensor has no memory")?;
        require(
            written.all(|span| span.addresses().start.is_multiple_of(align_of::<f32>())),
            "its result is not aligned",
        )?;
        let is_apart =
            |(index, write)| !self.reads.iter().chain(&self.writes[..index]).any(|other| other.overlaps(write));
        let suits = |place: &Span| {
            place.addresses().len() == self.writes[0].addresses().len()
                && !self.writes.iter().any(|write| write.overlaps(place))
        };
        require(
            self.writes.iter().enumerate().all(is_apart) && self.final_place.iter().all(suits),
            "its result overlaps an operand",
        )
    }
}
