//! Several products of the same activations.

use kernel_api::{Call, Error, Family, Operation, ProductFamily, ProductInputs, Projection, Scope, TensorView};

use crate::call::run_traced;
use crate::dispatcher::Dispatcher;
use crate::gather::Gather;
use crate::ops::product::family::{ACTIVATIONS, extent};
use crate::search::Dry;
use crate::table::KernelInfo;
use crate::trace;

/// The kernel that serves one projection without a further copy, if any does.
#[derive(Clone, Copy)]
struct Server<'t> {
    kernel: Option<&'t KernelInfo>,
    /// Whether it reads the caller's activations, and not their copy.
    in_place: bool,
}

impl Server<'_> {
    fn shares_with(&self, other: &Self) -> bool {
        self.in_place == other.in_place && self.kernel.zip(other.kernel).is_some_and(|(a, b)| a.shares_with(b))
    }
}

impl Dispatcher {
    /// Multiplies the same activations by several weights, such as Q, K and V, with the bits of separate products.
    /// Neighbours that the same provider serves share one rounding of the activations and one waking of the threads.
    ///
    /// All shapes are checked, and all kernels found, before anything is written. If scratch runs out or a kernel
    /// fails after that, each output is either complete or untouched.
    pub fn matmul_shared<'x>(
        &self,
        x: impl Into<TensorView<'x>>,
        projections: &mut [Projection<'_>],
        scope: &mut Scope,
    ) -> Result<(), Error> {
        if projections.is_empty() { Ok(()) } else { self.shared(&mut Call::matmul(x.into(), projections)?, scope) }
    }

    fn shared(&self, call: &mut Call<'_, '_>, scope: &mut Scope) -> Result<(), Error> {
        let needs_copy = |inputs: ProductInputs<'_>| {
            let next = || self.search().next_gather::<ProductFamily>(&inputs).map(|gather| gather.place());
            self.in_place(&inputs).is_none() && next() == Some(ACTIVATIONS)
        };
        let x = *call.activations();
        let gather = Gather::unless_packed_f32(Operation::Matmul, ACTIVATIONS, x);
        let Some(gather) = gather.filter(|_| call.inputs().any(needs_copy)) else {
            return self.run_groups(call, x, scope);
        };
        let adapter = self.search().permit(&gather)?;
        gather.with_copy(scope, |copy, scope| {
            trace::adapter_inserted(&adapter);
            self.run_groups(call, copy, scope)
        })
    }

    /// An error counts as no kernel, and the whole search then reports it.
    fn in_place(&self, inputs: &ProductInputs<'_>) -> Option<&KernelInfo> {
        self.search().in_place::<ProductFamily>(inputs).ok()?
    }

    fn server(&self, inputs: &ProductInputs<'_>, copy: TensorView<'_>) -> Server<'_> {
        let on_copy = || self.in_place(&ProductFamily::with_copy(inputs, ACTIVATIONS, copy).ok()?);
        match self.in_place(inputs) {
            None => Server { kernel: on_copy(), in_place: false },
            kernel => Server { kernel, in_place: true },
        }
    }

    /// `copy` has the values of the activations, and is for the weights whose kernels cannot read those in place.
    fn run_groups(&self, call: &mut Call<'_, '_>, copy: TensorView<'_>, scope: &mut Scope) -> Result<(), Error> {
        let (mut start, mut next) = (0, self.next_group(call, 0, copy));
        if !next.is_some_and(|(server, len)| server.kernel.is_some() && len == call.inputs().len()) {
            for inputs in call.inputs().filter(|inputs| self.server(inputs, copy).kernel.is_none()) {
                let inputs = ProductFamily::with_copy(&inputs, ACTIVATIONS, copy)?;
                self.search().route::<ProductFamily>(&inputs, scope, &mut Dry)?;
            }
        }
        while let Some((server, len)) = next {
            let x = if server.in_place { *call.activations() } else { copy };
            self.run_group(&mut call.part(x, start..start + len)?, server.kernel, scope)?;
            start += len;
            next = self.next_group(call, start, copy);
        }
        Ok(())
    }

    /// The server of projection `start`, and how many from there on can share its run.
    fn next_group(&self, call: &Call<'_, '_>, start: usize, copy: TensorView<'_>) -> Option<(Server<'_>, usize)> {
        let candidates = call.inputs().skip(start).take(Call::MAX_PROJECTIONS);
        let mut servers = candidates.map(|inputs| self.server(&inputs, copy));
        let first = servers.next()?;
        Some((first, 1 + servers.take_while(|other| first.shares_with(other)).count()))
    }

    fn run_group(&self, group: &mut Call<'_, '_>, server: Option<&KernelInfo>, scope: &mut Scope) -> Result<(), Error> {
        let (x, len) = (*group.activations(), group.inputs().len());
        if let (Some(info), 2..) = (server, len) {
            match run_traced(info, group, extent, |kernel, group| kernel.run(group, scope, self.executor())) {
                Err(Error::Declined { reason }) => trace::kernel_declined(info, reason),
                outcome => return outcome.map(|()| group.outputs().for_each(trace::output_converted)),
            }
        }
        (0..len).try_for_each(|index| {
            let mut one = group.part(x, index..index + 1)?;
            let inputs = one.inputs().next().expect("a call has a projection");
            one.with_inputs(&inputs, |call| self.multiply(call, scope))
        })
    }
}
