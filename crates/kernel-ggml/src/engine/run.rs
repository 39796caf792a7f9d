//! Running a plan on the graph that it was made for, or on one that has that graph's shape.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;
use std::{mem, ptr, slice};

use kernel_dispatch::{Error, Scope};

use super::plan::Plan;
use crate::ggml::{Backend, Entry, Graph, Program, Span, Status, Templates};
use crate::operations::{Dispatchers, Memory, Step};
use crate::report::{Activity, Report};
use crate::weights::{self, Weights};

pub(super) struct Tools<'a> {
    pub(super) dispatchers: &'a Dispatchers,
    pub(super) weights: &'a Weights,
    pub(super) templates: &'a Templates,
}

/// Every node before `node` has been computed.
pub(super) struct Failure {
    pub(super) node: usize,
    pub(super) error: Error,
}

/// Prepares the weights that the plan is the first to use. Gives whether there was memory for all.
pub(super) fn prepare(
    plan: &Plan,
    graph: &mut Graph<'_>,
    backend: Backend<'_>,
    tools: &Tools<'_>,
    report: &Report,
) -> bool {
    let mut seen = HashSet::new();
    let weights = plan.steps.iter().flat_map(|step| step.work.weights());
    let weights: Vec<_> = weights.filter(|weight| weight.is_untried() && seen.insert(Arc::as_ptr(weight))).collect();
    let (mut all_fit, start) = (true, Instant::now());
    if !weights.is_empty() {
        Program::apart(tools.templates, vec![Entry::Call]).run(graph, backend, &mut |_| {
            // SAFETY: the graph, which is held, uses these weights.
            all_fit = unsafe { weights::prepare(&weights, &tools.dispatchers.rounding) };
            ControlFlow::Continue(())
        });
        report.spent([(Activity::Preparing, start.elapsed())]);
    }
    all_fit
}

/// The `report` gets the time of each call.
pub(super) fn run(
    plan: &mut Plan,
    graph: &mut Graph<'_>,
    backend: Backend<'_>,
    tools: &Tools<'_>,
    scope: &mut Scope,
    report: Option<&Report>,
) -> Result<Status, Failure> {
    if plan.calls.is_empty() {
        return Ok(graph.compute(backend));
    }
    let (mut failure, mut times, mut last) = (None, Vec::new(), report.map(|_| Instant::now()));
    let status = plan.program.run(graph, backend, &mut |call| {
        let call = &plan.calls[call];
        for step in &plan.steps[call.steps.clone()] {
            // SAFETY: the graph has the plan's shape, and the program has come to this step.
            if let Err(error) = unsafe { run_step(step, tools, scope) } {
                failure = Some(Failure { node: step.nodes[0], error });
                return ControlFlow::Break(());
            }
        }
        if let Some(last) = &mut last {
            let before = mem::replace(last, Instant::now());
            times.push((call.activity, *last - before));
        }
        ControlFlow::Continue(())
    });
    report.inspect(|report| report.spent(times));
    failure.filter(|_| status == Status::SUCCESS).map_or(Ok(status), Err)
}

/// Has ggml compute a node and all after it. Any of them that a step has computed early are computed again.
pub(super) fn resume(first: usize, graph: &mut Graph<'_>, backend: Backend<'_>, templates: &Templates) -> Status {
    let entries = (0..graph.len()).map(|index| if index < first { Entry::Nothing } else { Entry::Node(index) });
    Program::in_place(templates, entries.collect()).run(graph, backend, &mut |_| ControlFlow::Continue(()))
}

/// Scratch is worth more than prepared weights, so they make room for it.
///
/// # Safety
///
/// The step's tensors are allocated, and nothing else is writing any of them or reading its results.
unsafe fn run_step(step: &Step, tools: &Tools<'_>, scope: &mut Scope) -> Result<(), Error> {
    let start = |span: &Span| ptr::with_exposed_provenance_mut::<u8>(span.addresses().start);
    loop {
        // SAFETY: the caller's promise. Results are aligned F32, and overlap nothing else of the step's.
        let memory = unsafe {
            let result =
                |span| slice::from_raw_parts_mut(start(span).cast(), span.addresses().len() / size_of::<f32>());
            Memory {
                reads: step
                    .reads
                    .iter()
                    .map(|span| slice::from_raw_parts(start(span), span.addresses().len()))
                    .collect(),
                writes: step.writes.iter().map(result).collect(),
            }
        };
        let panicked = |_| Err(Error::Declined { reason: "it panicked" });
        match catch_unwind(AssertUnwindSafe(|| step.work.run(memory, tools.dispatchers, scope)))
            .unwrap_or_else(panicked)
        {
            Ok(()) => return Ok(()),
            Err(Error::OutOfMemory { bytes }) if tools.weights.give_up(bytes) => {}
            Err(error) => {
                *scope = Scope::new();
                return Err(error);
            }
        }
    }
}
