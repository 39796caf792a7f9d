//! Running a plan on the graph that it was made for, or on one that has that graph's shape.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;
use std::{mem, ptr, slice};

use kernel_dispatch::{Error, Scope, for_each_chunk};

use super::plan::Plan;
use crate::estimate::Estimate;
use crate::ggml::{Backend, Entry, Graph, Program, Span, Status, Templates};
use crate::operations::{Dispatchers, Memory, Step};
use crate::report::{Activity, Report};
use crate::weights::{self, Weights};

/// The values that a thread copies at a time.
const COPIED_TOGETHER: usize = 1 << 14;

pub(super) struct Tools<'a> {
    pub(super) dispatchers: &'a Dispatchers,
    pub(super) weights: &'a Weights,
    pub(super) templates: &'a Templates,
    pub(super) estimate: Option<&'a Estimate>,
}

pub(super) struct Failure {
    pub(super) node: usize,
    /// Every node before this one has been computed, unless its step comes later.
    pub(super) first_undone: usize,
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
        Program::apart(tools.templates, vec![Entry::Call]).run(graph, backend, &|_| false, &mut |_| {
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
    let run_around = |steps: &[Step], first_undone: usize, scope: &mut Scope| {
        steps.iter().try_for_each(|step| {
            // SAFETY: the graph has the plan's shape and is not running, and these steps write nothing.
            unsafe { run_step(step, tools, scope) }.map_err(|error| Failure {
                node: step.nodes[0],
                first_undone,
                error,
            })
        })
    };
    run_around(&plan.around.before, 0, scope)?;
    plan.read_ahead.expect(0);
    let status = plan.program.run(graph, backend, &|thread| plan.read_ahead.fetch_some(thread), &mut |call| {
        let call = &plan.calls[call];
        for (index, step) in call.steps.clone().zip(&plan.steps[call.steps.clone()]) {
            plan.step_prefetch.fetch(index + 1);
            // SAFETY: the graph has the plan's shape, and the program has come to this step.
            let mut run = || unsafe { run_step(step, tools, scope) };
            if let Err(error) = if let Some(estimate) = tools.estimate { estimate.step(run) } else { run() } {
                failure = Some(Failure { node: step.nodes[0], first_undone: step.nodes[0], error });
                return ControlFlow::Break(());
            }
            plan.read_ahead.expect(index + 1);
        }
        if let Some(last) = &mut last {
            let before = mem::replace(last, Instant::now());
            times.push((call.activity, *last - before));
        }
        ControlFlow::Continue(())
    });
    report.inspect(|report| report.spent(times));
    match failure {
        _ if status != Status::SUCCESS => Ok(status),
        Some(failure) => Err(failure),
        None => run_around(&plan.around.after, plan.nodes, scope).map(|()| status),
    }
}

/// Has ggml compute a node, all after it, and the earlier ones that were put off until then. Any of them that a step has
/// computed early are computed again.
pub(super) fn resume(
    plan: &Plan,
    first: usize,
    graph: &mut Graph<'_>,
    backend: Backend<'_>,
    templates: &Templates,
) -> Status {
    let undone: HashSet<_> =
        plan.steps.iter().filter(|step| step.nodes[0] >= first).flat_map(|step| &step.nodes).collect();
    let entry = |index| if index >= first || undone.contains(&index) { Entry::Node(index) } else { Entry::Nothing };
    let entries = (0..graph.len()).map(entry);
    Program::in_place(templates, entries.collect()).run(graph, backend, &|_| false, &mut |_| ControlFlow::Continue(()))
}

/// Scratch is worth more than prepared weights, so they make room for it.
///
/// # Safety
///
/// The step's tensors are allocated, and nothing else is writing any of them or reading its results.
unsafe fn run_step(step: &Step, tools: &Tools<'_>, scope: &mut Scope) -> Result<(), Error> {
    let start = |span: &Span| ptr::with_exposed_provenance_mut::<u8>(span.addresses().start);
    // SAFETY: the caller's promise. The step was checked, so what it writes is aligned, and overlaps nothing that is lent
    // at the same time.
    let result = |span: &Span| unsafe {
        slice::from_raw_parts_mut(start(span).cast::<f32>(), span.addresses().len() / size_of::<f32>())
    };
    loop {
        // SAFETY: as above.
        let memory = unsafe {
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
            Ok(()) => break,
            Err(Error::OutOfMemory { bytes }) if tools.weights.give_up(bytes) => {}
            Err(error) => {
                *scope = Scope::new();
                return Err(error);
            }
        }
    }
    if let Some(place) = &step.final_place {
        let values = &*result(&step.writes[0]);
        for_each_chunk(tools.dispatchers.rounding.executor(), result(place), COPIED_TOGETHER, |chunk, out| {
            out.copy_from_slice(&values[chunk * COPIED_TOGETHER..][..out.len()]);
        });
    }
    Ok(())
}
