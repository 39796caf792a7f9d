//! One who runs a case: a provider or a peer.

use anyhow::Result;
use kernel_dispatch::{Precision, Scope, Weights};

use crate::operands::Pass;

/// Makes one pass, with everything set up.
pub(crate) type Run<'a> = Box<dyn FnMut() -> Result<()> + 'a>;

/// A way to compute products on weights that it holds.
pub(crate) trait Engine {
    /// Sets up a pass, outside the clock. `y` has room for the output of each step.
    fn bind<'a>(&'a self, pass: &'a Pass<'_>, y: &'a mut [f32], scope: &'a mut Scope) -> Result<Run<'a>>;
}

/// One provider or peer, with weights in one layout.
pub(crate) struct Contender {
    pub(crate) name: &'static str,
    /// A provider's target, or a peer's version.
    pub(crate) build: String,
    pub(crate) prepared: bool,
    pub(crate) untuned: bool,
    /// Its results are checked against these weights, in this precision.
    pub(crate) truth: (Weights, Precision),
    pub(crate) engine: Box<dyn Engine>,
}
