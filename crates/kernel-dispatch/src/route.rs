//! The one search for a kernel, which calls and plans share: each match in turn, then gathers, then the reference.

use kernel_api::{Call, Error, Kernel, KernelKey, Layout, OperandKey, Operation, Scope, TensorView, WeightsRef};

use crate::gather::{Adapter, Gather};
use crate::table::{KernelInfo, Slot};
use crate::{Dispatcher, Strictness};

/// What happens at each step of a search. By default nothing does, and the first kernel that accepts ends it.
pub(crate) trait Steps {
    /// A kernel has accepted the operands. It can still decline them here, and the search goes on.
    fn accepted(
        &mut self,
        _: (&KernelInfo, &dyn Kernel),
        _: TensorView<'_>,
        _: &WeightsRef<'_>,
        _: &mut Scope,
    ) -> Result<(), Error> {
        Ok(())
    }

    fn declined(&mut self, _: &KernelInfo, _reason: &'static str) {}

    fn gathered(&mut self, _: Adapter) {}

    /// Only the reference kernel is left.
    fn fell_back(&mut self, _: &KernelKey) {}
}

impl Dispatcher {
    /// Finds the kernel for activations as the caller gave them.
    pub(crate) fn route(
        &self,
        operation: Operation,
        x: TensorView<'_>,
        w: &WeightsRef<'_>,
        scope: &mut Scope,
        steps: &mut impl Steps,
    ) -> Result<(), Error> {
        let mut search = Search { dispatcher: self, operation, steps, last_decline: None };
        if search.fast_kernels(x, w, scope)? {
            return Ok(());
        }
        let key = KernelKey::new(operation, x.key(), w.key()).with_precision(self.precision());
        if self.strictness() == Strictness::Lenient && w.key().layout() != Layout::Prepared {
            let reference = self.table().reference(key);
            if let Ok(kernel) = reference.kernel() {
                search.steps.fell_back(&key);
                return search.steps.accepted((&reference, kernel), x, w, scope);
            }
        }
        let key = key.with_placement(self.device().placement());
        let mut registered = self.table().describe(&key);
        if let Some((provider, reason)) = search.last_decline {
            registered += &format!("; {provider} declined: {reason}");
        }
        Err(Error::NoKernel { key: Box::new(key), registered })
    }

    /// The first kernel that accepts the operands as they are. The activations are as a kernel sees them.
    pub(crate) fn in_place(
        &self,
        operation: Operation,
        x: &TensorView<'_>,
        w: &WeightsRef<'_>,
    ) -> Option<(&KernelInfo, &dyn Kernel)> {
        let mut matches = self.table().matches((operation, x.key(), w.key()), self.precision());
        matches.find(|(_, kernel)| kernel.accepts(x, w).is_ok())
    }

    fn has_match(&self, slot: Slot) -> bool {
        self.table().matches(slot, self.precision()).next().is_some()
    }

    /// The next copy to make, if a kernel is registered for its result.
    pub(crate) fn next_gather<'a>(
        &self,
        operation: Operation,
        x: TensorView<'a>,
        w: &WeightsRef<'a>,
    ) -> Option<Operand<'a>> {
        let weights = w.view().ok().and_then(Gather::weights);
        let after_both = weights.is_some() && self.has_match((operation, OperandKey::F32, OperandKey::F32));
        let weights = weights.filter(|_| self.has_match((operation, x.key(), OperandKey::F32)));
        let activations =
            Gather::activations(x).filter(|_| after_both || self.has_match((operation, OperandKey::F32, w.key())));
        let (activations, weights) = (activations.map(Operand::Activations), weights.map(Operand::Weights));
        // The activations are the smaller copy, so they go first unless the weights are plainly the obstacle.
        if x.key() == OperandKey::F32 && w.key().layout() == Layout::Strided {
            weights.or(activations)
        } else {
            activations.or(weights)
        }
    }

    /// Fails if strict mode forbids the copy.
    pub(crate) fn permit(&self, gather: &Gather<'_>) -> Result<Adapter, Error> {
        let adapter = gather.adapter();
        if self.strictness() == Strictness::NoGather {
            let (operand, key, bytes) = (adapter.operand(), adapter.source(), adapter.bytes());
            return Err(Error::GatherRefused { operand, key, bytes });
        }
        Ok(adapter)
    }
}

/// A gather, and the operand that its result replaces.
pub(crate) enum Operand<'a> {
    Activations(Gather<'a>),
    Weights(Gather<'a>),
}

struct Search<'a, S> {
    dispatcher: &'a Dispatcher,
    operation: Operation,
    steps: &'a mut S,
    last_decline: Option<(&'static str, &'static str)>,
}

impl<S: Steps> Search<'_, S> {
    /// Whether a registered kernel served. A copy is never copied again, so this recurses twice at most.
    fn fast_kernels(&mut self, x: TensorView<'_>, w: &WeightsRef<'_>, scope: &mut Scope) -> Result<bool, Error> {
        let (dispatcher, operation) = (self.dispatcher, self.operation);
        let seen = Call::normalize(operation, x, w)?;
        for (info, kernel) in dispatcher.table().matches((operation, seen.key(), w.key()), dispatcher.precision()) {
            match kernel.accepts(&seen, w).and_then(|()| self.steps.accepted((info, kernel), x, w, scope)) {
                Err(Error::Declined { reason }) => {
                    self.steps.declined(info, reason);
                    self.last_decline = Some((info.provider(), reason));
                }
                outcome => return outcome.map(|()| true),
            }
        }
        let Some(next) = dispatcher.next_gather(operation, x, w) else { return Ok(false) };
        let (Operand::Activations(gather) | Operand::Weights(gather)) = &next;
        let adapter = dispatcher.permit(gather)?;
        gather.with_copy(scope, |copy, scope| {
            self.steps.gathered(adapter);
            match next {
                Operand::Activations(_) => self.fast_kernels(copy, w, scope),
                Operand::Weights(_) => self.fast_kernels(x, &copy.into(), scope),
            }
        })
    }
}
