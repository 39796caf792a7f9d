//! Which of a family's kernels is wanted.

use crate::fused::Fma;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Request {
    /// The one that follows the written formula, with fused multiply-add if there is proof of it.
    Formula(Option<Fma>),
    /// The last resort, for any formats and layouts, in f64.
    Reference,
}

impl Request {
    /// For a family whose last resort is its formula, unfused.
    pub(crate) fn fma(self) -> Option<Fma> {
        match self {
            Self::Formula(fma) => fma,
            Self::Reference => None,
        }
    }
}
