//! A changed list of a graph's nodes, for ggml to compute: some of its own, and custom nodes that call us.
//!
//! No tensor of the graph is ever changed.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::cpu::{Backend, Status};
use super::graph::Graph;
use super::host::Host;
use super::raw::Raw;
use super::sketch::Sketch;
use super::team::{OnDrop, Pastime, Team, Thread};
use crate::sync::lock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Entry {
    /// The graph's node with this index.
    Node(usize),
    Nothing,
    /// Calls are counted in the order of the list.
    Call,
}

/// A custom node. ggml passes its address to [`enter`].
#[repr(C)]
struct StandIn {
    tensor: Raw,
    call: usize,
    /// In the list.
    position: usize,
    run: *const AtomicPtr<c_void>,
}

type Callback<'a> = &'a mut (dyn FnMut(usize) -> ControlFlow<()> + Send);

/// One run of a program.
struct Run<'a> {
    team: Team,
    callback: Mutex<Callback<'a>>,
    pastime: Pastime<'a>,
    panicked: AtomicBool,
    /// The list that ggml is reading.
    list: *mut [*mut Raw],
    nothing: *mut Raw,
}

pub(crate) struct Program {
    entries: Vec<Entry>,
    is_in_place: bool,
    stand_ins: Vec<StandIn>,
    nothing: Box<Raw>,
    /// Where the stand-ins find the run that is under way.
    run: Arc<AtomicPtr<c_void>>,
    /// The graph's own list, during a run.
    saved: Vec<*mut Raw>,
}

// SAFETY: its pointers are followed only during `run`, which holds the program mutably.
unsafe impl Send for Program {}

/// The two kinds of node that programs add, as ggml's constructors make them.
pub(crate) struct Templates {
    call: Raw,
    nothing: Raw,
}

impl Templates {
    pub(crate) fn new(host: &Host) -> Result<Self, String> {
        // The copies point to its data, which ggml neither reads nor writes.
        let sketch = std::mem::ManuallyDrop::new(Sketch::with_room(&host.api, 1 << 14));
        let (call, nothing) = (sketch.custom(&[], enter)?, sketch.floats("F32", &[1])?);
        sketch.graph(&[call]);
        // SAFETY: both tensors are live.
        Ok(unsafe { Self { call: *call.address(), nothing: *nothing.address() } })
    }
}

impl Program {
    /// A list as long as the graph, which takes the place of the graph's own during a run. So ggml still knows who
    /// reads each result, and fuses its own nodes as before.
    pub(crate) fn in_place(templates: &Templates, entries: Vec<Entry>) -> Self {
        Self { is_in_place: true, ..Self::apart(templates, entries) }
    }

    /// Any list, which becomes a graph of its own during a run.
    pub(crate) fn apart(templates: &Templates, entries: Vec<Entry>) -> Self {
        let run = Arc::<AtomicPtr<c_void>>::default();
        let positions = (0..entries.len()).filter(|&position| entries[position] == Entry::Call);
        let stand_in = |(call, position)| StandIn { tensor: templates.call, call, position, run: Arc::as_ptr(&run) };
        let stand_ins = positions.enumerate().map(stand_in).collect();
        Self { entries, is_in_place: false, stand_ins, nothing: Box::new(templates.nothing), run, saved: Vec::new() }
    }

    /// Has ggml compute the list. Each call runs on one of ggml's threads, with the others lent to
    /// [`GgmlThreads`](super::GgmlThreads). If one breaks or panics, nothing after it is computed.
    pub(crate) fn run(
        &mut self,
        graph: &mut Graph<'_>,
        backend: Backend<'_>,
        pastime: Pastime<'_>,
        callback: Callback<'_>,
    ) -> Status {
        let (base, len) = (&graph.host.api.base, self.entries.len());
        assert!(!self.is_in_place || len == graph.len(), "the program is for another graph");
        self.saved.clear();
        self.saved.extend(graph.addresses());
        let (nothing, mut stand_ins) = (&raw mut *self.nothing, self.stand_ins.iter_mut());
        let nodes = self.entries.iter().map(|entry| match *entry {
            Entry::Node(index) => self.saved[index],
            Entry::Nothing => nothing,
            Entry::Call => ptr::from_mut(stand_ins.next().expect("each call has one")).cast(),
        });
        // SAFETY: the graph is held mutably, and gets its list back. A new graph has room for `len` nodes. `run` and
        // the stand-ins outlive the computation.
        unsafe {
            let own = (!self.is_in_place)
                .then(|| Sketch::with_room(&graph.host.api, (base.graph_overhead_custom)(len, false)));
            let object = own.as_ref().map_or(graph.object, |own| (base.new_graph_custom)(own.context, len, false));
            match own {
                Some(_) => nodes.for_each(|node| (base.graph_add_node)(object, node)),
                None => nodes.enumerate().for_each(|(index, node)| graph.nodes.add(index).write(node)),
            }
            let list = ptr::slice_from_raw_parts_mut((base.graph_nodes)(object), len);
            let run = Run {
                team: Team::default(),
                callback: Mutex::new(callback),
                pastime,
                panicked: false.into(),
                list,
                nothing,
            };
            self.run.store(ptr::from_ref(&run).cast_mut().cast(), Relaxed);
            let _restore =
                OnDrop(|| self.saved.iter().enumerate().for_each(|(index, &node)| graph.nodes.add(index).write(node)));
            let status = backend.compute(object);
            if run.panicked.load(Relaxed) { Status::FAILED } else { status }
        }
    }
}

/// # Safety
///
/// `node` is a stand-in of a program that is running, and each of ggml's threads calls this once for it.
unsafe extern "C" fn enter(node: *mut Raw, index: c_int, count: c_int, _: *mut c_void) {
    // SAFETY: the caller's promise.
    let (stand_in, run) = unsafe {
        let stand_in = &*node.cast::<StandIn>();
        (stand_in, &*(*stand_in.run).load(Relaxed).cast::<Run<'_>>())
    };
    run.team.together(stand_in.call, Thread { index: index as usize, count: count as usize }, run.pastime, || {
        let outcome = catch_unwind(AssertUnwindSafe(|| lock(&run.callback)(stand_in.call)));
        if outcome.is_err() {
            run.panicked.store(true, Relaxed);
        }
        if !matches!(outcome, Ok(ControlFlow::Continue(()))) {
            for position in stand_in.position + 1..run.list.len() {
                // SAFETY: no thread reads a later node before all have passed the barrier after this one.
                unsafe { run.list.cast::<*mut Raw>().add(position).write(run.nothing) };
            }
        }
    });
}
