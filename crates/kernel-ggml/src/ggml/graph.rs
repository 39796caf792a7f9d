//! Safe views of a graph that ggml has been asked to compute. Axes are in ggml's order, innermost first.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::slice;

use kernel_dispatch::{Error, Format, TensorView};

use super::api::text;
use super::cpu::{Backend, Status};
use super::host::Host;
use super::raw::{Header, Object, PARAMETERS, Raw, SOURCES};
use super::sketch::{Handle, Sketch, Type};

/// The addresses of a tensor's data, from its first byte to its last.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span(Range<usize>);

impl Span {
    pub(crate) fn addresses(&self) -> Range<usize> {
        self.0.clone()
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0.start < other.0.end && other.0.start < self.0.end
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.0.start <= other.0.start && other.0.end <= self.0.end
    }

    /// Some of its bytes. Panics on others.
    pub(crate) fn part(&self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.0.len());
        Self(self.0.start + bytes.start..self.0.start + bytes.end)
    }
}

/// The operands and parameters of an operation whose meaning is known, by their places.
#[derive(Default)]
pub(crate) struct Known {
    pub(crate) sources: Vec<usize>,
    pub(crate) parameters: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Tensor<'g> {
    pub(super) raw: &'g Raw,
    host: &'g Host,
}

impl PartialEq for Tensor<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.raw, other.raw)
    }
}

impl Eq for Tensor<'_> {}

impl Hash for Tensor<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.raw, state);
    }
}

impl<'g> Tensor<'g> {
    /// # Safety
    ///
    /// `raw` is null, or a tensor that lasts unchanged for `'g`, as do all that it refers to.
    pub(crate) unsafe fn new(host: &'g Host, raw: *const Raw) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { raw.as_ref() }.map(|raw| Self { raw, host })
    }

    pub(super) fn header(self) -> &'g Header {
        &self.raw.header
    }

    /// ggml's name for the operation, such as `MUL_MAT` or `UNARY`.
    pub(crate) fn operation(self) -> &'static str {
        // SAFETY: the number is this tensor's.
        unsafe { self.host.operation(self.header().operation) }
    }

    /// As [`operation`](Self::operation), but with the function's name for `UNARY` and `GLU`.
    pub(crate) fn description(self) -> &'static str {
        // SAFETY: the tensor is live, and the name is a constant.
        unsafe { text((self.host.api.base.op_desc)(self.raw)) }
    }

    /// Whether ggml does nothing for this node.
    pub(crate) fn is_idle(self) -> bool {
        let computed = self.host.flags.computed;
        self.header().flags & computed != computed || self.lengths().contains(&0) || self.only_views()
    }

    /// Whether the operation is one that computes nothing.
    pub(crate) fn only_views(self) -> bool {
        matches!(self.operation(), "NONE" | "RESHAPE" | "VIEW" | "PERMUTE" | "TRANSPOSE")
    }

    pub(crate) fn has_memory(self) -> bool {
        !self.header().data.is_null()
    }

    pub(crate) fn source(self, place: usize) -> Option<Self> {
        // SAFETY: a tensor's sources last as long as it does.
        unsafe { Self::new(self.host, self.header().sources[place]) }
    }

    pub(crate) fn sources(self) -> impl Iterator<Item = Self> {
        (0..SOURCES).filter_map(move |place| self.source(place))
    }

    /// The tensor whose memory this one views, or else this one.
    pub(crate) fn owner(self) -> Self {
        // SAFETY: it lasts as long as its view.
        unsafe { Self::new(self.host, self.header().view_source) }.unwrap_or(self)
    }

    /// Whether the result has memory of its own, which ggml gives only where nothing is still needed.
    pub(crate) fn is_fresh(self) -> bool {
        self.header().view_source.is_null()
    }

    pub(crate) fn parameter(self, place: usize) -> i32 {
        self.header().parameters[place]
    }

    pub(crate) fn float_parameter(self, place: usize) -> f32 {
        f32::from_bits(self.parameter(place).cast_unsigned())
    }

    /// Says why the node cannot be taken, if it has anything that `known` does not list.
    pub(crate) fn check(self, known: &Known) -> Result<(), &'static str> {
        if (0..SOURCES).any(|place| self.source(place).is_some() && !known.sources.contains(&place)) {
            Err("it has an operand that the plug-in does not know")
        } else if (0..PARAMETERS).any(|place| self.parameter(place) != 0 && !known.parameters.contains(&place)) {
            Err("it has a parameter that the plug-in does not know, such as the hint of a Hadamard transform")
        } else if self.header().flags & !self.host.flags.known != 0 {
            Err("it has a flag that the plug-in does not know")
        } else if self.sources().any(|source| source.lengths().contains(&0)) {
            Err("an operand is empty")
        } else if !self.sources().chain([self]).all(Self::is_in_plain_memory) {
            Err("an operand is in a layout of ggml's own, or of another device")
        } else {
            Ok(())
        }
    }

    fn is_in_plain_memory(self) -> bool {
        // SAFETY: a tensor's buffer outlives it.
        self.buffer().is_none_or(|buffer| unsafe { (self.host.api.base.backend_buffer_is_host)(buffer) })
    }

    /// Whether the program has marked its buffer as one of weights.
    pub(crate) fn is_among_weights(self) -> bool {
        const WEIGHTS: i32 = 1;
        // SAFETY: a tensor's buffer outlives it.
        self.buffer().is_some_and(|buffer| unsafe { (self.host.api.base.backend_buffer_get_usage)(buffer) } == WEIGHTS)
    }

    /// `None` if the tensor has no memory yet, or lies in its context's.
    pub(crate) fn buffer(self) -> Option<Object> {
        self.owner().header().buffer.present()
    }

    /// `None` for integers, and for formats that this library does not know.
    pub(crate) fn format(self) -> Option<Format> {
        self.host.format(Type(self.header().element_type))
    }

    pub(crate) fn type_name(self) -> &'static str {
        self.format().map_or_else(|| self.host.type_name(Type(self.header().element_type)), Format::name)
    }

    pub(crate) fn holds_indices(self) -> bool {
        self.type_name().eq_ignore_ascii_case("I32")
    }

    pub(crate) fn lengths(self) -> [usize; 4] {
        self.header().lengths.map(|length| length as usize)
    }

    /// The axes without the outer ones of length 1, and at least two.
    pub(crate) fn rank(self) -> usize {
        self.operand().rank()
    }

    /// Whether the blocks lie in order, without gaps.
    pub(crate) fn is_packed(self) -> bool {
        let format = self.format().or_else(|| self.holds_indices().then_some(Format::F32));
        let (Some(format), [row, outer @ ..]) = (format, self.lengths()) else { return false };
        let lengths = [row / format.block_len()].into_iter().chain(outer);
        let mut packed = format.block_bytes();
        lengths.zip(self.header().strides).all(|(length, stride)| {
            let fits = length == 1 || stride == packed;
            packed *= length;
            fits
        })
    }

    pub(crate) fn span(self) -> Span {
        let start = self.header().data.expose_provenance();
        // SAFETY: the tensor is live.
        Span(start..start + unsafe { (self.host.api.base.nbytes)(self.raw) })
    }

    pub(crate) fn operand(self) -> Operand {
        Operand { format: self.format(), lengths: self.lengths(), strides: self.header().strides }
    }
}

/// How a tensor lies in its bytes.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub(crate) format: Option<Format>,
    pub(crate) lengths: [usize; 4],
    /// In bytes.
    pub(crate) strides: [usize; 4],
}

impl Operand {
    /// The axes without the outer ones of length 1, and at least two.
    pub(crate) fn rank(&self) -> usize {
        self.lengths.iter().rposition(|&length| length != 1).map_or(0, |axis| axis + 1).max(2)
    }

    /// Views `bytes` along some of the axes, outermost first.
    pub(crate) fn view<'a>(&self, bytes: &'a [u8], axes: &[usize]) -> Result<TensorView<'a>, Error> {
        let format = self.format.ok_or(Error::Declined { reason: "the format is unknown" })?;
        let (mut shape, mut strides) = ([0; 4], [0; 4]);
        for (index, &axis) in axes.iter().enumerate() {
            (shape[index], strides[index]) = (self.lengths[axis], self.strides[axis]);
        }
        TensorView::strided(format, bytes, &shape[..axes.len()], &strides[..axes.len()])
    }

    /// One row of a tensor of I32 whose memory is `bytes`. A negative index becomes 2³¹ or more.
    pub(crate) fn indices(&self, bytes: &[u8], row: usize) -> impl Iterator<Item = u32> {
        let offsets = (0..self.lengths[0]).map(move |column| row * self.strides[1] + column * self.strides[0]);
        offsets.map(|offset| u32::from_ne_bytes(*bytes[offset..].first_chunk().expect("the index lies in its tensor")))
    }
}

/// A graph that nothing else is using.
pub(crate) struct Graph<'g> {
    pub(crate) host: &'g Host,
    pub(super) object: Object,
    /// ggml's own list of the nodes.
    pub(super) nodes: *mut *mut Raw,
    len: usize,
}

impl<'g> Graph<'g> {
    /// # Safety
    ///
    /// For `'g`, nothing else uses the graph or changes its tensors. It is computed only if they have memory.
    pub(crate) unsafe fn new(host: &'g Host, object: Object) -> Self {
        // SAFETY: the caller's promise.
        let (nodes, len) = unsafe { ((host.api.base.graph_nodes)(object), (host.api.base.graph_n_nodes)(object)) };
        Self { host, object, nodes, len: len as usize }
    }

    /// The graph that computes these results of a sketch.
    pub(crate) fn of(host: &'g Host, sketch: &'g Sketch<'_>, results: &[Handle<'g>]) -> Self {
        // SAFETY: the sketch has allocated the tensors, and stays on this thread.
        unsafe { Self::new(host, sketch.graph(results)) }
    }

    /// The same for each run of a graph, and different for the parts into which a graph is split.
    pub(crate) fn place(&self) -> usize {
        self.nodes.addr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn addresses(&self) -> &[*mut Raw] {
        // SAFETY: ggml's list has that many nodes. A program changes it only while it holds the graph mutably.
        if self.len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.nodes, self.len) } }
    }

    pub(crate) fn node(&self, index: usize) -> Tensor<'g> {
        // SAFETY: a graph's tensors last as long as it does.
        unsafe { Tensor::new(self.host, self.addresses()[index]) }.expect("a graph has no gaps")
    }

    /// Moves a node to an earlier place, which must lie after all that it depends on.
    pub(crate) fn advance(&mut self, from: usize, to: usize) {
        assert!(from < self.len);
        // SAFETY: ggml's list has that many nodes, and the graph is held mutably.
        let nodes = unsafe { slice::from_raw_parts_mut(self.nodes, self.len) };
        nodes[to..=from].rotate_right(1);
    }

    /// Computes all of it with ggml's own code.
    pub(crate) fn compute(&mut self, backend: Backend<'_>) -> Status {
        // SAFETY: promised in `new`.
        unsafe { backend.compute(self.object) }
    }
}
