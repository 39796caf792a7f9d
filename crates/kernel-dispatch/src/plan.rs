//! Which kernel would serve a call, and why each other one would not.

use std::fmt;

use kernel_api::{Error, KernelKey, Scope, Signature};

use crate::dispatcher::Dispatcher;
use crate::gather::Adapter;
use crate::search::{Dispatched, Steps};
use crate::table::{Fit, KernelInfo, Rejection, fit, is_near};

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

    /// Every other kernel for this operation and these formats of the stored operands, best first, with the reason why it would not serve.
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

impl<F: Dispatched> Steps<F> for Notes {
    fn accepted(&mut self, info: &KernelInfo, _: &F::Inputs<'_>, _: &mut Scope) -> Result<(), Error> {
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
    /// The plan for operands with this signature, or for the error that checking them gave.
    pub(crate) fn plan_for<F: Dispatched>(&self, signature: Signature, inputs: Result<F::Inputs<'_>, Error>) -> Plan {
        let request = self.search().request(signature).with_placement(self.device().placement());
        let mut notes = Notes::default();
        let routed = inputs.and_then(|inputs| self.search().route::<F>(&inputs, &mut Scope::new(), &mut notes));
        let outcome = routed.map(|()| notes.chosen.take().expect("a search that succeeds has accepted a kernel"));
        let tried = [signature, outcome.as_ref().map_or(signature, |kernel| *kernel.key().signature())];
        let related = |key: &KernelKey| tried.iter().any(|signature| is_near(signature, key.signature()));
        let others = self.table().kernels.iter().filter(|&info| related(info.key()) && notes.chosen_at != Some(info));
        let rejected = others.map(|info| (info.clone(), self.rejection(info, &tried, &notes))).collect();
        Plan { request, outcome, adapters: notes.adapters, rejected }
    }

    fn rejection(&self, info: &KernelInfo, tried: &[Signature], notes: &Notes) -> Rejection {
        let asked = fit(self.precision(), info.key());
        if let Some(&(_, reason)) = notes.declined.iter().rfind(|(declined, _)| std::ptr::eq(*declined, info)) {
            Rejection::Declined(reason)
        } else if !tried.contains(info.key().signature()) {
            Rejection::Operands
        } else if asked != Some(Fit::Asked) {
            Rejection::Precision
        } else {
            info.exclusion().cloned().unwrap_or(Rejection::Outranked)
        }
    }
}
