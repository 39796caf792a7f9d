//! A node as steps on rows, which is the form in which it can be fused with its neighbours.

use std::sync::Arc;

use kernel_dispatch::RowStep;

use super::angles::Angles;
use super::part::Part;
use crate::ggml::Span;

/// An operand of a step.
#[derive(Clone)]
pub(crate) enum Term {
    Stored(Part),
    /// The table that these angles make of the positions and of any frequency factors.
    Turns(Arc<Angles>, Span, Option<Span>),
}

pub(crate) struct Link {
    /// They have the shape of the node's result.
    pub(super) rows: Part,
    pub(super) steps: Vec<RowStep<Term>>,
}

impl Link {
    /// The steps, if they carry on from the rows of `result`. A sum or a product may have those on either side.
    pub(super) fn after(mut self, result: &Part) -> Option<Vec<RowStep<Term>>> {
        if let [RowStep::Add(Term::Stored(other)) | RowStep::Multiply(Term::Stored(other))] = &mut self.steps[..]
            && other.is(result)
            && other.lengths() == self.rows.lengths()
        {
            std::mem::swap(other, &mut self.rows);
        }
        self.rows.is(result).then_some(self.steps)
    }
}
