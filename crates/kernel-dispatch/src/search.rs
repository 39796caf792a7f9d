//! The one search for a kernel, which calls, plans and preparation share, whatever the operation:
//!
//! ```text
//! for each kernel that matches the operands' key, best first
//!   if it accepts them, and does not decline when it runs: done
//! if a kernel is registered for a copy of one operand: gather that operand, and start again
//! fall back to the reference kernel
//! ```
//!
//! A [`Dispatched`] family says what the operands are, and [`Steps`] what is done with the kernel that accepts them.

use kernel_api::{Error, Family, KernelKey, Layout, OperandKey, Precision, Products, Scope, Signature};

use crate::gather::{Adapter, Gather};
use crate::table::{KernelInfo, Table, asked};
use crate::trace::Extent;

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

/// A family that the dispatcher has calls for.
pub(crate) trait Dispatched: Family {
    /// The size of a call, for its span.
    fn extent(call: &Self::Call<'_>) -> Extent;

    /// The next copy to make, among those for whose result a kernel `is_registered`. A copy is never copied again.
    ///
    /// By default it is of the first operand that is not aligned rows of f32, if a kernel takes all such as rows.
    fn next_gather<'a>(inputs: &Self::Inputs<'a>, is_registered: impl Fn(Signature) -> bool) -> Option<Gather<'a>> {
        let signature = Self::signature(inputs);
        let gathers = || {
            (0..signature.operands().len()).filter_map(|place| {
                let view = Self::copyable(inputs, place).filter(|view| Products::accepts(view).is_err())?;
                Gather::unless_packed_f32(signature.operation(), place, view)
            })
        };
        let copied = gathers().fold(signature, |all, gather| all.with_operand(gather.place(), OperandKey::F32));
        gathers().next().filter(|_| is_registered(copied))
    }
}

/// What happens at each step of a search. By default nothing does, and the first kernel that accepts ends it.
pub(crate) trait Steps<F: Dispatched> {
    /// A kernel has accepted the operands. It can still decline them here, and the search goes on.
    fn accepted(&mut self, _: &KernelInfo, _: &F::Inputs<'_>, _: &mut Scope) -> Result<(), Error> {
        Ok(())
    }

    fn declined(&mut self, _: &KernelInfo, _reason: &'static str) {}

    fn gathered(&mut self, _: Adapter) {}

    /// Only the reference kernel is left.
    fn fell_back(&mut self, _: &KernelKey) {}
}

/// The steps of a search that only asks whether a kernel would serve.
pub(crate) struct Dry;

impl<F: Dispatched> Steps<F> for Dry {}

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

    /// The key of operands in the precision that is asked for.
    pub(crate) fn request(&self, signature: Signature) -> KernelKey {
        KernelKey::of(signature).with_precision(asked(self.precision, signature.operation()))
    }

    /// The whole search.
    pub(crate) fn route<F: Dispatched>(
        mut self,
        inputs: &F::Inputs<'_>,
        scope: &mut Scope,
        steps: &mut impl Steps<F>,
    ) -> Result<(), Error> {
        if self.gathering::<F>(inputs, scope, steps)? {
            return Ok(());
        }
        let key = self.request(F::signature(inputs));
        let is_readable = key.operands().iter().all(|operand| operand.layout() != Layout::Prepared);
        if let Some(reference) =
            self.table.reference(key).filter(|_| is_readable && self.strictness == Strictness::Lenient)
        {
            steps.fell_back(&key);
            return steps.accepted(&reference, inputs, scope);
        }
        let key = key.with_placement(self.table.device.placement());
        let mut registered = self.table.describe(&key);
        if let Some((provider, reason)) = self.last_decline {
            registered += &format!("; {provider} declined: {reason}");
        }
        Err(Error::NoKernel { key: Box::new(key), registered })
    }

    /// The search's first step alone: the kernel that would read the operands where they lie.
    pub(crate) fn in_place<F: Dispatched>(mut self, inputs: &F::Inputs<'_>) -> Result<Option<&'t KernelInfo>, Error> {
        self.first_to_serve::<F>(inputs, &mut Scope::new(), &mut Dry)
    }

    /// The copy that the search makes when no kernel reads the operands in place.
    pub(crate) fn next_gather<'a, F: Dispatched>(&self, inputs: &F::Inputs<'a>) -> Option<Gather<'a>> {
        F::next_gather(inputs, |signature| self.table.matches(signature, self.precision).next().is_some())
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
    fn gathering<F: Dispatched>(
        &mut self,
        inputs: &F::Inputs<'_>,
        scope: &mut Scope,
        steps: &mut impl Steps<F>,
    ) -> Result<bool, Error> {
        if self.first_to_serve::<F>(inputs, scope, steps)?.is_some() {
            return Ok(true);
        }
        let Some(gather) = self.next_gather::<F>(inputs) else { return Ok(false) };
        let adapter = self.permit(&gather)?;
        gather.with_copy(scope, |copy, scope| {
            steps.gathered(adapter);
            self.gathering::<F>(&F::with_copy(inputs, gather.place(), copy)?, scope, steps)
        })
    }

    fn first_to_serve<F: Dispatched>(
        &mut self,
        inputs: &F::Inputs<'_>,
        scope: &mut Scope,
        steps: &mut impl Steps<F>,
    ) -> Result<Option<&'t KernelInfo>, Error> {
        for kernel in self.table.matches(F::signature(inputs), self.precision) {
            match F::accepts(kernel.usable()?, inputs).and_then(|()| steps.accepted(kernel, inputs, scope)) {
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
