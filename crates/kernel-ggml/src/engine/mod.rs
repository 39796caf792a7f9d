//! Computing a graph:
//!
//! ```text
//! unless the backend has a plan for a graph of this shape
//!   make one: steps for the nodes that are taken, and a program that puts them among ggml's nodes
//!   prepare the weights that the steps read, on ggml's threads
//! have ggml run the program
//! if a step failed, have ggml compute the graph from there on
//! ```

mod plan;
mod read_ahead;
#[allow(unsafe_code)]
mod run;
mod step_prefetch;
mod vouch;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};

use kernel_dispatch::{Error, Format, Scope};
use plan::Plan;
use run::{Failure, Tools};
use vouch::Kinds;

use crate::estimate::Estimate;
use crate::ggml::{Backend, GgmlThreads, Graph, Host, Level, Status, Templates, Tensor};
use crate::operations::{Dispatchers, PRODUCT, admit};
use crate::report::{self, Report};
use crate::weights::Weights;

/// A backend forgets its plans once they are for this many nodes, several times a large model's.
const PLANNED_NODES: usize = 1 << 15;

/// Operations that only move values, or round each once, and so have the same bits in any ggml.
const EXACT: &[&str] = &[
    "ADD", "ADD_ID", "CLAMP", "CONCAT", "CONT", "CPY", "DIV", "DUP", "FILL", "GET_ROWS", "MUL", "PAD", "REPEAT", "SET",
    "SET_ROWS", "SQR", "SQRT", "SUB",
];

/// ggml's quantisers differ between processors, so that does not hold for a quantised cache.
fn is_exact(node: Tensor<'_>) -> bool {
    let is_dense = |tensor: Tensor<'_>| tensor.format().is_none_or(Format::is_dense);
    EXACT.contains(&node.operation()) && node.sources().chain([node]).all(is_dense)
}

/// What the plug-in keeps for the whole process.
pub(crate) struct Engine {
    pub(crate) host: Host,
    pub(crate) weights: Weights,
    pub(crate) report: Report,
    estimate: Option<Arc<Estimate>>,
    kinds: Kinds,
    dispatchers: Dispatchers,
    templates: Templates,
    has_computed: Once,
}

/// What the plug-in keeps for one backend, and so for one of llama.cpp's contexts.
#[derive(Default)]
pub(crate) struct Session {
    /// By the graph's place.
    plans: HashMap<usize, Plan>,
    /// That of the weights, when the plans were made.
    generation: u64,
    scope: Scope,
}

impl Engine {
    /// Compares each kind of operation with ggml's own, and changes nothing.
    pub(crate) fn new(host: Host, weights: Weights, report: Report, estimates: Option<u16>) -> Result<Self, String> {
        let estimate = estimates.map(|threads| Arc::new(Estimate::new(threads.into())));
        let dispatchers = estimate.clone().map_or_else(|| Dispatchers::new(GgmlThreads), Dispatchers::new);
        let dispatchers = dispatchers.map_err(|error| error.to_string())?;
        let templates = Templates::new(&host)?;
        let kinds = Kinds::vouched(
            &host,
            &Tools { dispatchers: &dispatchers, weights: &weights, templates: &templates, estimate: None },
        );
        if let Some((name, reason)) = kinds.refusals().next().filter(|_| kinds.refusals().count() == kinds.len()) {
            return Err(format!("it can vouch for no operation of this ggml, such as {name}: {reason}"));
        }
        Ok(Self { host, weights, report, estimate, kinds, dispatchers, templates, has_computed: Once::new() })
    }

    pub(crate) fn tier(&self) -> &'static str {
        self.dispatchers.rounding.kernels().find_map(|kernel| kernel.target()).map_or("reference", |tier| tier.name())
    }

    /// The kinds that stay with ggml, and why.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.kinds.refusals()
    }

    pub(crate) fn takes_products(&self) -> bool {
        self.kinds.get(PRODUCT).is_ok()
    }

    pub(crate) fn would_take(&self, node: Tensor<'_>) -> bool {
        self.kinds.get(node.operation()).is_ok_and(|kind| admit(kind, node).is_ok())
    }

    pub(crate) fn say(&self, level: Level, line: &str) {
        self.report.say(Some(&self.host.api), level, line);
    }

    pub(crate) fn warn_of_memory(&self) {
        self.say(Level::Warning, "memory is short, so some weights are read from their file, which is slower");
    }

    fn tools(&self) -> Tools<'_> {
        let estimate = self.estimate.as_deref();
        Tools { dispatchers: &self.dispatchers, weights: &self.weights, templates: &self.templates, estimate }
    }

    /// For the end of the program.
    pub(crate) fn print_times(&self) {
        if self.report.is_detailed {
            self.report.print_shares();
        }
        self.estimate.iter().flat_map(|estimate| estimate.lines()).for_each(|line| report::print(&line));
    }

    /// Before a graph has memory, brings together the nodes that one step can compute.
    pub(crate) fn reorder(&self, graph: &mut Graph<'_>) {
        let mut index = 0;
        while index < graph.len() {
            let kind = self.kinds.get(graph.node(index).operation());
            for follower in kind.map(|kind| kind.followers(graph, index)).unwrap_or_default() {
                index += 1;
                graph.advance(follower, index);
            }
            index += 1;
        }
    }

    pub(crate) fn compute(&self, session: &mut Session, graph: &mut Graph<'_>, backend: Backend<'_>) -> Status {
        let Some(estimate) = &self.estimate else { return self.plan_and_run(session, graph, backend) };
        let barriers = session.plans.get(&graph.place()).map_or(0, |plan| plan.calls.len() + plan.left.len());
        estimate.graph(barriers, || self.plan_and_run(session, graph, backend))
    }

    fn plan_and_run(&self, session: &mut Session, graph: &mut Graph<'_>, backend: Backend<'_>) -> Status {
        let generation = self.weights.generation();
        if std::mem::replace(&mut session.generation, generation) != generation {
            session.plans.clear();
        }
        if !session.plans.get(&graph.place()).is_some_and(|plan| plan.shape.fits(graph)) {
            session.plans.remove(&graph.place());
            if session.plans.values().map(|plan| plan.nodes).sum::<usize>() > PLANNED_NODES {
                session.plans.clear();
            }
            let Ok(plan) = catch_unwind(AssertUnwindSafe(|| self.plan(graph, backend))) else {
                return graph.compute(backend);
            };
            session.plans.insert(graph.place(), plan);
        }
        let plan = session.plans.get_mut(&graph.place()).expect("it was just made");
        let report = self.report.is_detailed.then_some(&self.report);
        match run::run(plan, graph, backend, &self.tools(), &mut session.scope, report) {
            Ok(status) => status,
            Err(failure) => self.recover(plan, &failure, graph, backend),
        }
    }

    fn plan(&self, graph: &mut Graph<'_>, backend: Backend<'_>) -> Plan {
        let find = |name: &str| self.kinds.get(name);
        let mut plan = Plan::new(graph, &find, &self.weights, &self.templates, self.report.is_detailed);
        if !run::prepare(&plan, graph, backend, &self.tools(), &self.report) {
            self.warn_of_memory();
        }
        plan.note_addresses();
        let nodes = plan.steps.iter().map(|step| graph.node(step.nodes[0])).filter(|node| node.operation() == PRODUCT);
        if nodes.filter_map(|node| node.source(0)).any(|weights| self.weights.is_unmapped(&self.host, weights)) {
            self.say(Level::Info, "weights that are not mapped from a file stay in file order, which is slower");
        }
        if !plan.steps.is_empty() {
            self.has_computed.call_once(|| self.report.tell_launcher("computing"));
        }
        if self.report.is_detailed {
            for summary in plan.steps.iter().flat_map(|step| step.work.summaries()) {
                self.report.detail(&format!("took {summary}"));
            }
            for &(index, reason) in &plan.left {
                let (node, name) = (graph.node(index), graph.node(index).description());
                self.report.detail(&format!("left {name}: {reason}"));
                if !is_exact(node) {
                    self.report.detail(&format!("another CPU or build may give other bits, as ggml computes {name}"));
                }
            }
        }
        plan
    }

    fn recover(
        &self,
        plan: &Plan,
        Failure { node, first_undone, error }: &Failure,
        graph: &mut Graph<'_>,
        backend: Backend<'_>,
    ) -> Status {
        let operation = graph.node(*node).operation();
        // With such an index, ggml would read or write outside its tensors.
        if let Error::OutOfRange { .. } = error {
            self.say(Level::Error, &format!("{operation} failed: {error}"));
            return Status::FAILED;
        }
        let reason =
            if let Error::OutOfMemory { .. } = error { "memory is short".to_owned() } else { error.to_string() };
        self.say(
            Level::Warning,
            &format!("ggml computes the rest of a graph, with other bits, as {operation} failed: {reason}"),
        );
        run::resume(plan, *first_undone, graph, backend, &self.templates)
    }
}
