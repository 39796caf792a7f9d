//! A kind of operation that is known by how its nodes read as links.

use kernel_dispatch::RowStep;

use super::chain;
use crate::ggml::{Handle, Known, Tensor};
use crate::operations::link::{Link, Term};
use crate::operations::part::Part;
use crate::operations::step::{Kind, Learned, Site, Step, Verdict, require};

/// An error is the reason why the node stays with ggml.
pub(super) type Reading = Result<Link, &'static str>;

struct OnRows {
    known: Known,
    read: Box<dyn Fn(Tensor<'_>) -> Reading + Send + Sync>,
}

/// A kind whose nodes have their first `sources` operands and these parameters.
pub(super) fn learned<'s>(
    sources: usize,
    parameters: impl IntoIterator<Item = usize>,
    trials: impl IntoIterator<Item = Handle<'s>>,
    read: impl Fn(Tensor<'_>) -> Reading + Send + Sync + 'static,
) -> Learned<'s> {
    let known = Known { sources: (0..sources).collect(), parameters: parameters.into_iter().collect() };
    Learned { kind: Box::new(OnRows { known, read: Box::new(read) }), trials: trials.into_iter().collect() }
}

/// A node that takes its first operand through some steps.
pub(super) fn on_first(node: Tensor<'_>, steps: impl IntoIterator<Item = RowStep<Term>>) -> Reading {
    Ok(Link { rows: Part::source(node, 0)?, steps: steps.into_iter().collect() })
}

/// An operand that has a value for each of the node's.
pub(super) fn term(node: Tensor<'_>, part: Part) -> Result<Term, &'static str> {
    require(part.repeats_to(node.lengths()), "an operand is repeated in groups")?;
    Ok(Term::Stored(part))
}

impl Kind for OnRows {
    fn known(&self) -> &Known {
        &self.known
    }

    fn check(&self, node: Tensor<'_>) -> Verdict {
        require((self.read)(node)?.rows.lengths() == node.lengths(), "its result has another shape than its rows")?;
        Part::of(node).map(drop)
    }

    fn link(&self, node: Tensor<'_>) -> Option<Link> {
        (self.read)(node).ok()
    }

    fn step(&self, site: &Site<'_, '_>) -> Step {
        chain::step(site, self.link(site.node()).expect("the node was admitted"))
    }
}
