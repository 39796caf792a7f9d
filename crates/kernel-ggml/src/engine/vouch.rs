//! Comparing each kind of operation with ggml's own, on small nodes that ggml's constructors have built.

use kernel_dispatch::Scope;

use super::plan::Plan;
use super::run::{self, Tools};
use crate::ggml::{Backend, Graph, Host, Sketch, Status};
use crate::operations::{KINDS, Kind, Learn, Learned};

/// Of the distance between the results, over their size. ggml's attention sums in f16, and both sides round
/// activations to 8 bits. Each operand and parameter of a trial changes its result by far more.
const TOLERANCE: f32 = 0.02;

/// A kind, or why it stays with ggml.
type Outcome = Result<Box<dyn Kind>, String>;

/// By ggml's names.
pub(super) struct Kinds(Vec<(&'static str, Outcome)>);

impl Kinds {
    pub(super) fn vouched(host: &Host, tools: &Tools<'_>) -> Self {
        let outcome = |learn| host.cpu.with_backend(|backend| vouch(learn, host, backend, tools));
        // ggml names an operation's constructor after it, and an older one lacks some.
        let sketch = Sketch::new(&host.api);
        let present = KINDS.into_iter().filter(|(name, _)| sketch.exports(&name.to_ascii_lowercase()));
        Self(
            present
                .map(|(name, learn)| (name, outcome(learn).unwrap_or(Err("ggml gives no backend".into()))))
                .collect(),
        )
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn get(&self, operation: &str) -> Result<&dyn Kind, &'static str> {
        let (_, kind) = self.0.iter().find(|(name, _)| *name == operation).ok_or("the plug-in has no kernel for it")?;
        kind.as_deref().map_err(|_| "the plug-in cannot vouch for it in this ggml")
    }

    pub(super) fn refusals(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().filter_map(|(name, kind)| Some((*name, kind.as_ref().err()?.as_str())))
    }
}

fn vouch(learn: Learn, host: &Host, backend: Backend<'_>, tools: &Tools<'_>) -> Outcome {
    let sketch = Sketch::new(&host.api);
    let Learned { kind, trials } = learn(&sketch)?;
    let results = || trials.iter().map(|&trial| sketch.take_values(trial)).collect::<Vec<_>>();
    let mut graph = Graph::of(host, &sketch, &trials);
    let (their_status, theirs) = (graph.compute(backend), results());

    let mut plan = Plan::new(&graph, &|_| Ok(&*kind), tools.weights, tools.templates, false);
    if let Some((_, reason)) = plan.left.first() {
        return Err((*reason).to_owned());
    }
    let our_status = run::run(&mut plan, &mut graph, backend, tools, &mut Scope::new(), None);
    let statuses = [their_status, our_status.map_err(|failure| failure.error.to_string())?];
    let agree =
        statuses == [Status::SUCCESS; 2] && results().iter().zip(&theirs).all(|(ours, theirs)| is_close(ours, theirs));
    if agree { Ok(kind) } else { Err("ggml computes something else".to_owned()) }
}

fn is_close(ours: &[f32], theirs: &[f32]) -> bool {
    let distance: f32 = ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).powi(2)).sum();
    distance < TOLERANCE.powi(2) * theirs.iter().map(|value| value.powi(2)).sum::<f32>()
}
