//! The one search for a kernel, which calls, plans and preparation share, whatever the operation:
//!
//! ```text
//! for each kernel that matches the operands' key, best first
//!   if it accepts them, and does not decline when it runs: done
//! if a kernel is registered for a copy of one operand: gather that operand, and start again
//! fall back to the reference kernel
//! ```
//!
//! A [`Family`] says what the operands are, and [`Steps`] what is done with the kernel that accepts them.

use kernel_api::{Error, KernelKey, Layout, Precision, Scope, TensorView};

use crate::gather::{Adapter, Gather};
use crate::table::{KernelInfo, Slot, Table};
use crate::trace;

/// Which slow paths are errors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strictness {
    /// Gathers and the reference kernel are allowed, and traced.
    #[default]
    Lenient,
    /// A call that would reach the reference kernel fails with [`Error::NoKernel`].
    NoFallback,
    /// As `NoFallback`, and a call that would gather an operand fails with [`Error::GatherRefused`].
    NoGather,
}

/// Operations that share a call type and a kernel trait, as the three products do.
pub(crate) trait Family {
    /// What decides a call's kernel, with its shapes checked. The output is no part of it.
    type Operands<'a>;

    /// The part of a key that the operands decide.
    fn slot(operands: &Self::Operands<'_>) -> Slot;

    /// Asks a kernel that matches the slot. [`Error::Declined`] moves the search on.
    fn accepts(kernel: &KernelInfo, operands: &Self::Operands<'_>) -> Result<(), Error>;

    /// The next copy to make, among those for whose result a kernel `is_registered`. A copy is never copied again.
    fn next_gather<'a>(operands: &Self::Operands<'a>, is_registered: impl Fn(Slot) -> bool) -> Option<Gather<'a>>;

    /// The operands with `copy` in the place of the one that `gather` names.
    fn with_copy<'a>(
        operands: &'a Self::Operands<'_>,
        gather: &Gather<'_>,
        copy: TensorView<'a>,
    ) -> Result<Self::Operands<'a>, Error>;
}

/// What happens at each step of a search. By default nothing does, and the first kernel that accepts ends it.
pub(crate) trait Steps<F: Family> {
    /// A kernel has accepted the operands. It can still decline them here, and the search goes on.
    fn accepted(&mut self, _: &KernelInfo, _: &F::Operands<'_>, _: &mut Scope) -> Result<(), Error> {
        Ok(())
    }

    fn declined(&mut self, _: &KernelInfo, _reason: &'static str) {}

    fn gathered(&mut self, _: Adapter) {}

    /// Only the reference kernel is left.
    fn fell_back(&mut self, _: &KernelKey) {}
}

/// The steps of a search that only asks whether a kernel would serve.
pub(crate) struct Dry;

impl<F: Family> Steps<F> for Dry {}

/// The steps of a real call: they are traced, and the function runs the kernel.
struct Traced<R>(R);

impl<F: Family, R> Steps<F> for Traced<R>
where
    R: FnMut(&KernelInfo, &F::Operands<'_>, &mut Scope) -> Result<(), Error>,
{
    fn accepted(&mut self, kernel: &KernelInfo, operands: &F::Operands<'_>, scope: &mut Scope) -> Result<(), Error> {
        self.0(kernel, operands, scope)
    }

    fn declined(&mut self, kernel: &KernelInfo, reason: &'static str) {
        trace::kernel_declined(kernel, reason);
    }

    fn gathered(&mut self, adapter: Adapter) {
        trace::adapter_inserted(&adapter);
    }

    fn fell_back(&mut self, key: &KernelKey) {
        trace::reference_fallback(key);
    }
}

/// One search through a dispatcher's kernels.
pub(crate) struct Search<'t> {
    table: &'t Table,
    precision: Precision,
    strictness: Strictness,
    /// The provider and its reason, for the error if nothing serves.
    last_decline: Option<(&'static str, &'static str)>,
}

impl<'t> Search<'t> {
    pub(crate) fn new(table: &'t Table, precision: Precision, strictness: Strictness) -> Self {
        Self { table, precision, strictness, last_decline: None }
    }

    /// Makes a call: `run` gets each kernel that accepts, until one does not decline.
    pub(crate) fn call<F: Family>(
        self,
        operands: &F::Operands<'_>,
        scope: &mut Scope,
        run: impl FnMut(&KernelInfo, &F::Operands<'_>, &mut Scope) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.route::<F>(operands, scope, &mut Traced(run))
    }

    /// The whole search.
    pub(crate) fn route<F: Family>(
        mut self,
        operands: &F::Operands<'_>,
        scope: &mut Scope,
        steps: &mut impl Steps<F>,
    ) -> Result<(), Error> {
        if self.gathering(operands, scope, steps)? {
            return Ok(());
        }
        let (operation, activations, weights) = F::slot(operands);
        let key = KernelKey::new(operation, activations, weights).with_precision(self.precision);
        if self.strictness == Strictness::Lenient && weights.layout() != Layout::Prepared {
            steps.fell_back(&key);
            return steps.accepted(&self.table.reference(key), operands, scope);
        }
        let key = key.with_placement(self.table.device.placement());
        let mut registered = self.table.describe(&key);
        if let Some((provider, reason)) = self.last_decline {
            registered += &format!("; {provider} declined: {reason}");
        }
        Err(Error::NoKernel { key: Box::new(key), registered })
    }

    /// The search's first step alone: the kernel that would read the operands where they lie.
    pub(crate) fn in_place<F: Family>(mut self, operands: &F::Operands<'_>) -> Result<Option<&'t KernelInfo>, Error> {
        self.first_to_serve::<F>(operands, &mut Scope::new(), &mut Dry)
    }

    /// The copy that the search makes when no kernel reads the operands in place.
    pub(crate) fn next_gather<'a, F: Family>(&self, operands: &F::Operands<'a>) -> Option<Gather<'a>> {
        F::next_gather(operands, |slot| self.table.matches(slot, self.precision).next().is_some())
    }

    /// Fails if strict mode forbids the copy.
    pub(crate) fn permit(&self, gather: &Gather<'_>) -> Result<Adapter, Error> {
        let adapter = gather.adapter();
        if self.strictness == Strictness::NoGather {
            let (operand, key, bytes) = (adapter.operand(), adapter.source(), adapter.bytes());
            return Err(Error::GatherRefused { operand, key, bytes });
        }
        Ok(adapter)
    }

    /// Whether a registered kernel served, in place or after gathers. It recurses once for each operand at most.
    fn gathering<F: Family>(
        &mut self,
        operands: &F::Operands<'_>,
        scope: &mut Scope,
        steps: &mut impl Steps<F>,
    ) -> Result<bool, Error> {
        if self.first_to_serve(operands, scope, steps)?.is_some() {
            return Ok(true);
        }
        let Some(gather) = self.next_gather::<F>(operands) else { return Ok(false) };
        let adapter = self.permit(&gather)?;
        gather.with_copy(scope, |copy, scope| {
            steps.gathered(adapter);
            self.gathering(&F::with_copy(operands, &gather, copy)?, scope, steps)
        })
    }

    fn first_to_serve<F: Family>(
        &mut self,
        operands: &F::Operands<'_>,
        scope: &mut Scope,
        steps: &mut impl Steps<F>,
    ) -> Result<Option<&'t KernelInfo>, Error> {
        for kernel in self.table.matches(F::slot(operands), self.precision) {
            match F::accepts(kernel, operands).and_then(|()| steps.accepted(kernel, operands, scope)) {
                Err(Error::Declined { reason }) => {
                    steps.declined(kernel, reason);
                    self.last_decline = Some((kernel.provider(), reason));
                }
                outcome => return outcome.map(|()| Some(kernel)),
            }
        }
        Ok(None)
    }
}
