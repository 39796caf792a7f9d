//! Recognising a graph that llama.cpp runs again. Its addresses do not tell, since a new graph reuses them.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hasher};
use std::{ptr, slice};

use foldhash::quality::RandomState;

use super::graph::{Graph, Tensor};
use super::raw::{Header, Object, Raw};
use crate::prefetch::prefetch;

/// The tensors between one that is hashed and one that is prefetched.
const TENSORS_AHEAD: usize = 12;

/// All of a graph but its values. The tensors' fields are kept as hashes, since a copy would come from memory for each
/// token, once the weights have passed through the caches.
pub(crate) struct Shape {
    seed: RandomState,
    /// Of the nodes' addresses and fields.
    nodes: u64,
    /// The operands that are no nodes, and the hash of their fields.
    others: (Vec<*mut Raw>, u64),
    /// Each with its type.
    buffers: Vec<(Object, Object)>,
}

// SAFETY: the addresses are followed only in `fits`, by the holder of the graph that they belong to.
unsafe impl Send for Shape {}

/// # Safety
///
/// The tensors are live.
unsafe fn hash(seed: &RandomState, tensors: &[*mut Raw]) -> u64 {
    let mut hasher = seed.build_hasher();
    for (index, &tensor) in tensors.iter().enumerate() {
        if let Some(later) = tensors.get(index + TENSORS_AHEAD) {
            prefetch(later.addr()..later.addr() + size_of::<Header>());
        }
        hasher.write_usize(tensor.addr());
        // SAFETY: the caller's promise. A tensor starts with its header, which ggml has written whole.
        hasher.write(unsafe { slice::from_raw_parts(tensor.cast(), size_of::<Header>()) });
    }
    hasher.finish()
}

impl Shape {
    pub(crate) fn of(graph: &Graph<'_>) -> Self {
        let (seed, mut seen) = (RandomState::default(), graph.addresses().iter().copied().collect::<HashSet<_>>());
        let working = || (0..graph.len()).map(|index| graph.node(index)).filter(|node| !node.is_idle());
        let sources = working().flat_map(Tensor::sources).map(|source| ptr::from_ref(source.raw).cast_mut());
        let others: Vec<_> = sources.filter(|&source| seen.insert(source)).collect();
        let used = working().flat_map(|node| node.sources().chain([node]));
        let buffers: HashSet<_> = used.filter_map(|tensor| tensor.header().buffer.present()).collect();
        // SAFETY: the tensors are the graph's, and their buffers outlive them.
        unsafe {
            let with_type = |buffer| (buffer, (graph.host.api.base.backend_buffer_get_type)(buffer));
            let (nodes, of_others) = (hash(&seed, graph.addresses()), hash(&seed, &others));
            Self { seed, nodes, others: (others, of_others), buffers: buffers.into_iter().map(with_type).collect() }
        }
    }

    /// Whether the graph has this shape, and so computes the same from the same places.
    pub(crate) fn fits(&self, graph: &Graph<'_>) -> bool {
        let base = &graph.host.api.base;
        // SAFETY: the nodes are the graph's. The other tensors, and then the buffers, are read only once live tensors
        // were found to point to them still.
        unsafe {
            hash(&self.seed, graph.addresses()) == self.nodes
                && hash(&self.seed, &self.others.0) == self.others.1
                && self.buffers.iter().all(|&(buffer, of)| (base.backend_buffer_get_type)(buffer) == of)
        }
    }
}
