//! What the attention nodes of one graph have in common: a cache's layers share their positions, and mostly their groups.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use kernel_dispatch::{Error, Format, Scope};

use super::attend::Grouping;
use super::ledger::Ledger;
use super::mask::Geometry;
use super::numbering::{self, Cache, Cells};
use crate::ggml::{Graph, Span, Tensor};
use crate::operations::step::{Around, Dispatchers, Memory, Step, Work};
use crate::sync::lock;

/// How many nodes back from attention's mask the program's own is looked for.
const DEPTH: usize = 4;

/// What decides the rows that a node's tokens see.
#[derive(Clone, Copy)]
pub(super) struct Layer<'g> {
    pub(super) index: usize,
    pub(super) queries: Tensor<'g>,
    pub(super) keys: Tensor<'g>,
    pub(super) mask: Tensor<'g>,
    pub(super) lists: Option<Tensor<'g>>,
}

impl<'g> Layer<'g> {
    fn geometry(&self, mask: Tensor<'_>) -> Geometry {
        let ([_, tokens, _, streams], lists) = (self.queries.lengths(), self.lists.map(Tensor::operand));
        Geometry { mask: mask.operand(), lists, tokens, streams, rows: self.keys.lengths()[1] }
    }

    /// Whether one mask would mean the same rows to both.
    fn is_like(&self, other: &Self) -> bool {
        let counts = |layer: &Self| [layer.queries, layer.keys].map(|tensor| [1, 3].map(|axis| tensor.lengths()[axis]));
        self.lists == other.lists && counts(self) == counts(other)
    }
}

/// Nodes with one mask.
struct Masked<'g> {
    first: Layer<'g>,
    last: Layer<'g>,
    grouping: Arc<Grouping>,
}

/// Gathers a graph's attention nodes while it is planned.
pub(super) struct Sharing<'a, 'g> {
    pub(super) graph: &'a Graph<'g>,
    ledger: &'a Arc<Ledger>,
    masks: Vec<Masked<'g>>,
}

impl<'a, 'g> Sharing<'a, 'g> {
    pub(super) fn new(graph: &'a Graph<'g>, ledger: &'a Arc<Ledger>) -> Self {
        Self { graph, ledger, masks: Vec::new() }
    }

    /// The nodes come in the order of the graph.
    pub(super) fn grouping(&mut self, layer: Layer<'g>) -> Arc<Grouping> {
        let changes_mask = |node: Tensor<'_>| {
            !node.is_idle() && [layer.mask].into_iter().chain(layer.lists).any(|read| read.owner() == node.owner())
        };
        let shares = |masked: &&mut Masked<'g>| {
            (masked.last.mask == layer.mask && masked.last.is_like(&layer))
                && !(masked.last.index..layer.index).any(|index| changes_mask(self.graph.node(index)))
        };
        if let Some(masked) = self.masks.iter_mut().rfind(shares) {
            masked.last = layer;
            masked.grouping.last.store(layer.index, Relaxed);
            return masked.grouping.clone();
        }
        let grouping = Arc::new(Grouping::new(layer.geometry(layer.mask), layer.index));
        self.masks.push(Masked { first: layer, last: layer, grouping: grouping.clone() });
        grouping
    }

    /// The steps that number rows before the graph runs, and those that remember them after it.
    pub(super) fn finish(self) -> Around {
        let (origins, mut around) = (Origins::of(self.graph), Around::default());
        let mut rest: Vec<_> = self
            .masks
            .iter()
            .filter_map(|masked| Some((origins.given_mask(masked.first.mask, DEPTH)?, masked)))
            .collect();
        while let Some(&(mask, &Masked { first, .. })) = rest.first() {
            let same: Vec<_> =
                rest.extract_if(.., |(other, masked)| *other == mask && masked.first.is_like(&first)).collect();
            let last = same.iter().map(|(_, masked)| masked.last).max_by_key(|layer| layer.index).unwrap_or(first);
            let Some((number, reads)) = origins.numbering(mask, [first, last], self.ledger) else { continue };
            same.iter().for_each(|(_, masked)| _ = masked.grouping.cells.set(number.cells.clone()));
            around.after.extend(number.writes.clone().map(|writes| {
                Step::on_spans(Remember(writes, number.cells.clone()), [first.index], [reads[0].clone()], [])
            }));
            around.before.push(Step::on_spans(number, [first.index], reads, []));
        }
        around
    }
}

/// Tracing a node's operands back to what the program has given the graph.
struct Origins<'a, 'g> {
    graph: &'a Graph<'g>,
    computed: HashSet<Tensor<'g>>,
}

impl<'a, 'g> Origins<'a, 'g> {
    fn of(graph: &'a Graph<'g>) -> Self {
        let nodes = (0..graph.len()).map(|index| graph.node(index)).filter(|node| !node.is_idle());
        Self { graph, computed: nodes.map(Tensor::owner).collect() }
    }

    /// Whether it holds its values before the graph runs.
    fn is_given(&self, tensor: Tensor<'g>) -> bool {
        !self.computed.contains(&tensor.owner()) && tensor.has_memory()
    }

    /// The mask that says which rows belong to a token's text, before it is converted, biased or narrowed to a few.
    fn given_mask(&self, mask: Tensor<'g>, depth: usize) -> Option<Tensor<'g>> {
        if self.is_given(mask) {
            let is_float = [Format::F16, Format::F32].map(Some).contains(&mask.format());
            return (is_float && mask.is_packed()).then_some(mask);
        }
        let places: &[usize] = match mask.operation() {
            "ADD" => &[1, 0],
            "CPY" | "CONT" | "TOP_K_MASK" => &[0],
            _ => &[],
        };
        let is_alike =
            |source: &Tensor<'_>| [0, 1, 3].iter().all(|&axis| source.lengths()[axis] == mask.lengths()[axis]);
        let sources = places.iter().filter_map(|&place| mask.source(place)).filter(is_alike);
        sources.take_while(|_| depth > 0).find_map(|source| self.given_mask(source, depth - 1))
    }

    /// A layer's keys where they are kept, if that is a cache. llama.cpp converts one of F32 before it attends.
    fn cached(&self, keys: Tensor<'g>) -> Option<Tensor<'g>> {
        let source = keys.source(0).filter(|source| keys.operation() == "CPY" && source.lengths() == keys.lengths());
        Some(source.unwrap_or(keys)).filter(|keys| keys.owner().operation() == "NONE" && keys.owner().is_packed())
    }

    /// The indices with which the graph stores a row for each of a layer's tokens.
    fn indices(&self, layer: Layer<'g>) -> Option<Tensor<'g>> {
        let (keys, [_, tokens, _, streams]) = (self.cached(layer.keys)?, layer.queries.lengths());
        let stores =
            |node: &Tensor<'g>| node.operation() == "SET_ROWS" && node.owner() == keys.owner() && !node.is_idle();
        let store = (0..layer.index).rev().map(|index| self.graph.node(index)).find(stores)?;
        let is_by_row = store.span() == keys.owner().span() && store.operand().strides[1] == keys.operand().strides[1];
        let has_each_token = |indices: &Tensor<'g>| {
            (indices.lengths(), indices.operand().strides[0]) == ([tokens * streams, 1, 1, 1], size_of::<i64>())
        };
        let is_wide = |indices: &Tensor<'g>| indices.type_name().eq_ignore_ascii_case("I64");
        store.source(1).filter(|&indices| is_by_row && self.is_given(indices)).filter(has_each_token).filter(is_wide)
    }

    /// `None` where a row's number must serve as its position: in a cache that the graph is not seen to write.
    fn numbering(
        &self,
        mask: Tensor<'g>,
        [first, last]: [Layer<'g>; 2],
        ledger: &Arc<Ledger>,
    ) -> Option<(Number, Vec<Span>)> {
        let geometry = first.geometry(mask);
        let inputs = [mask].into_iter().chain(first.lists);
        if !inputs.clone().all(|input| self.is_given(input)) {
            return None;
        }
        if self.cached(first.keys).is_none() {
            let cells = Cells { record: Arc::default(), first: 0, per_stream: geometry.rows };
            return Some((Number { geometry, cells, writes: None }, inputs.map(Tensor::span).collect()));
        }
        let (indices, keys) = (self.indices(first)?, self.cached(last.keys)?);
        let (cache, [_, row_bytes, _, stream_bytes]) = (keys.owner().span(), keys.operand().strides);
        let offset = keys.span().addresses().start - cache.addresses().start;
        let per_stream = if keys.lengths()[3] == 1 { 0 } else { stream_bytes.checked_div(row_bytes)? };
        let cells =
            Cells { record: ledger.record(cache.addresses().start), first: offset.checked_div(row_bytes)?, per_stream };
        let count = cache.addresses().len() / row_bytes;
        let writes = Writes { ledger: ledger.clone(), row_bytes, count, cells: Arc::default() };
        let reads = [cache, indices.span()].into_iter().chain(inputs.map(Tensor::span)).collect();
        (cells.start_of(geometry.streams - 1) + geometry.rows <= count)
            .then_some((Number { geometry, cells, writes: Some(writes) }, reads))
    }
}

/// What a graph writes to a cache.
#[derive(Clone)]
struct Writes {
    ledger: Arc<Ledger>,
    row_bytes: usize,
    /// Of the cache's cells.
    count: usize,
    /// A copy of the indices, whose memory the graph may reuse.
    cells: Arc<Mutex<Vec<usize>>>,
}

impl Writes {
    fn cache<'a>(&'a self, keys: &'a [u8], written: &'a [usize]) -> Cache<'a> {
        Cache { ledger: &self.ledger, keys, row_bytes: self.row_bytes, written }
    }
}

/// It reads the cache and the indices if there are `writes`, then the mask, and then any lists.
struct Number {
    geometry: Geometry,
    cells: Cells,
    writes: Option<Writes>,
}

impl Work for Number {
    fn run(&self, memory: Memory<'_>, _: &Dispatchers, _: &mut Scope) -> Result<(), Error> {
        let (stored, inputs) = memory.reads.split_at(if self.writes.is_some() { 2 } else { 0 });
        let inputs = (inputs[0], inputs.get(1).copied().unwrap_or_default());
        let Some(writes) = &self.writes else { return numbering::number(&self.geometry, inputs, &self.cells, None) };
        let mut written = lock(&writes.cells);
        *written = stored[1].as_chunks().0.iter().map(|&index| u64::from_ne_bytes(index) as usize).collect();
        if let Some(&index) = written.iter().find(|&&cell| cell >= writes.count) {
            return Err(Error::OutOfRange { what: "stored row", index, len: writes.count });
        }
        numbering::number(&self.geometry, inputs, &self.cells, Some(&writes.cache(stored[0], &written)))
    }
}

/// It reads the cache.
struct Remember(Writes, Cells);

impl Work for Remember {
    fn run(&self, memory: Memory<'_>, _: &Dispatchers, _: &mut Scope) -> Result<(), Error> {
        let Self(writes, cells) = self;
        writes.cache(memory.reads[0], &lock(&writes.cells)).remember(&mut lock(&cells.record));
        Ok(())
    }
}
