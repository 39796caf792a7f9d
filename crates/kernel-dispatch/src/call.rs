//! A real call, in any family: the search's steps are traced, and the kernel that accepts is run.

use kernel_api::{Error, Kernel, KernelKey, Scope};

use crate::dispatcher::Dispatcher;
use crate::gather::Adapter;
use crate::search::{Dispatched, Steps};
use crate::table::KernelInfo;
use crate::trace::{self, Extent};

impl Dispatcher {
    /// Finds the kernel for a call that has been checked, and runs it.
    pub(crate) fn call<F: Dispatched>(&self, call: &mut F::Call<'_>, scope: &mut Scope) -> Result<(), Error> {
        let inputs = F::inputs(call);
        self.search().route::<F>(&inputs, scope, &mut Run::<F> { dispatcher: self, call, has_copies: false })
    }
}

/// Runs one kernel inside its span.
#[inline]
pub(crate) fn run_traced<C: ?Sized>(
    info: &KernelInfo,
    call: &mut C,
    extent: impl FnOnce(&C) -> Extent,
    run: impl FnOnce(&dyn Kernel, &mut C) -> Result<(), Error>,
) -> Result<(), Error> {
    let _span = trace::kernel_run(info, || extent(call)).entered();
    run(info.usable()?, call)
}

struct Run<'a, 'c, F: Dispatched> {
    dispatcher: &'a Dispatcher,
    call: &'a mut F::Call<'c>,
    /// Whether the search's inputs differ from the call's.
    has_copies: bool,
}

impl<F: Dispatched> Steps<F> for Run<'_, '_, F> {
    fn accepted(&mut self, info: &KernelInfo, inputs: &F::Inputs<'_>, scope: &mut Scope) -> Result<(), Error> {
        let (executor, has_copies) = (self.dispatcher.executor(), self.has_copies);
        run_traced(info, self.call, F::extent, |kernel, call| match has_copies {
            false => F::run(kernel, call, scope, executor),
            true => F::with_inputs(call, inputs, |call| F::run(kernel, call, scope, executor)),
        })
    }

    fn declined(&mut self, info: &KernelInfo, reason: &'static str) {
        trace::kernel_declined(info, reason);
    }

    fn gathered(&mut self, adapter: Adapter) {
        self.has_copies = true;
        trace::adapter_inserted(&adapter);
    }

    fn fell_back(&mut self, key: &KernelKey) {
        trace::reference_fallback(key);
    }
}
