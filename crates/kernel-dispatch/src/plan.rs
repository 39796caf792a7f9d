//! Which kernel would serve a call, and why each other one would not.

use std::fmt;

use kernel_api::{Error, KernelKey, Scope};

use crate::dispatcher::Dispatcher;
use crate::gather::Adapter;
use crate::search::{Family, Steps};
use crate::table::{self, Fit, KernelInfo, Rejection, Slot, fit};

/// What a call would do. It prints as a short report.
#[derive(Clone, Debug)]
pub struct Plan {
    request: KernelKey,
    outcome: Result<KernelInfo, Error>,
    adapters: Vec<Adapter>,
    rejected: Vec<(KernelInfo, Rejection)>,
}

impl Plan {
    /// The key of the operands as they were given, in the precision that was asked for.
    pub fn request(&self) -> &KernelKey {
        &self.request
    }

    /// The kernel that would serve, or the error that the call would return.
    pub fn kernel(&self) -> Result<&KernelInfo, &Error> {
        self.outcome.as_ref()
    }

    /// The copies that would be made first.
    pub fn adapters(&self) -> &[Adapter] {
        &self.adapters
    }

    /// Every other kernel for this operation and weight format, best first, with the reason why it would not serve.
    pub fn rejected(&self) -> &[(KernelInfo, Rejection)] {
        &self.rejected
    }
}

/// Leaves out the kernels for other operands or another precision, unless no fast kernel serves or `{:#}` asks.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.request)?;
        for adapter in &self.adapters {
            write!(f, "\n  first: {adapter}")?;
        }
        match &self.outcome {
            Ok(kernel) => write!(f, "\n  served by {kernel}")?,
            Err(error) => write!(f, "\n  fails: {error}")?,
        }
        let all = f.alternate() || !self.outcome.as_ref().is_ok_and(|kernel| kernel.provider() != "reference");
        for (kernel, reason) in &self.rejected {
            if all || !matches!(reason, Rejection::Operands | Rejection::Precision) {
                write!(f, "\n  not {kernel}: {reason}")?;
            }
        }
        Ok(())
    }
}

/// The steps of a plan: they take notes, and run nothing.
#[derive(Default)]
struct Notes {
    chosen: Option<KernelInfo>,
    adapters: Vec<Adapter>,
    /// By the kernel's address in the table, since two kernels may have equal keys.
    declined: Vec<(*const KernelInfo, &'static str)>,
    chosen_at: Option<*const KernelInfo>,
}

impl<F: Family> Steps<F> for Notes {
    fn accepted(&mut self, info: &KernelInfo, _: &F::Operands<'_>, _: &mut Scope) -> Result<(), Error> {
        (self.chosen, self.chosen_at) = (Some(info.clone()), Some(std::ptr::from_ref(info)));
        Ok(())
    }

    fn declined(&mut self, info: &KernelInfo, reason: &'static str) {
        self.declined.push((info, reason));
    }

    fn gathered(&mut self, adapter: Adapter) {
        self.adapters.push(adapter);
    }
}

impl Dispatcher {
    /// The plan for operands in `slot`, or for the error that checking them gave.
    pub(crate) fn plan_for<F: Family>(&self, slot: Slot, operands: Result<F::Operands<'_>, Error>) -> Plan {
        let (operation, activations, weights) = slot;
        let request = KernelKey::new(operation, activations, weights)
            .with_precision(self.precision_for(operation))
            .with_placement(self.device().placement());
        let mut notes = Notes::default();
        let routed = operands
            .and_then(|operands| self.search_for(operation).route::<F>(&operands, &mut Scope::new(), &mut notes));
        let outcome = routed.map(|()| notes.chosen.take().expect("a search that succeeds has accepted a kernel"));
        let slots = [slot, outcome.as_ref().map_or(slot, |kernel| table::slot(kernel.key()))];
        let related = |key: &KernelKey| {
            key.operation() == operation && slots.iter().any(|slot| slot.2.format() == key.weights().format())
        };
        let others = self.table().kernels.iter().filter(|&info| related(info.key()) && notes.chosen_at != Some(info));
        let rejected = others.map(|info| (info.clone(), self.rejection(info, &slots, &notes))).collect();
        Plan { request, outcome, adapters: notes.adapters, rejected }
    }

    fn rejection(&self, info: &KernelInfo, slots: &[Slot], notes: &Notes) -> Rejection {
        let asked = fit(self.precision_for(info.key().operation()), info.key());
        if let Some(&(_, reason)) = notes.declined.iter().rfind(|(declined, _)| std::ptr::eq(*declined, info)) {
            Rejection::Declined(reason)
        } else if !slots.contains(&table::slot(info.key())) {
            Rejection::Operands
        } else if asked != Some(Fit::Asked) {
            Rejection::Precision
        } else {
            info.exclusion().cloned().unwrap_or(Rejection::Outranked)
        }
    }
}
