//! Several products of the same activations.

use kernel_api::{Call, Error, Operation, Projection, Scope, TensorView, WeightsRef};

use crate::dispatcher::Dispatcher;
use crate::gather::Gather;
use crate::product::operands::{ACTIVATIONS, Factors, Product};
use crate::search::Dry;
use crate::table::KernelInfo;
use crate::trace;

const MATMUL: Operation = Operation::Matmul;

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
        self.shared(x.into(), projections, scope)
    }

    fn shared(&self, x: TensorView<'_>, projections: &mut [Projection<'_>], scope: &mut Scope) -> Result<(), Error> {
        for chunk in projections.chunks_mut(Call::MAX_PROJECTIONS) {
            Call::matmul(x, chunk)?;
        }
        let needs_copy = |w: &WeightsRef<'_>| {
            let next = |factors| self.search().next_gather::<Product>(&factors).map(|gather| gather.operand());
            self.server(x, w).is_none() && Factors::new(MATMUL, x, *w).ok().and_then(next) == Some(ACTIVATIONS)
        };
        let gather = Gather::unless_packed_f32(ACTIVATIONS, x);
        let Some(gather) = gather.filter(|_| projections.iter().map(Projection::weights).any(needs_copy)) else {
            return self.run_groups(x, x, projections, scope);
        };
        let adapter = self.search().permit(&gather)?;
        gather.with_copy(scope, |copy, scope| {
            trace::adapter_inserted(&adapter);
            self.run_groups(x, copy, projections, scope)
        })
    }

    /// The kernel that reads `x` in place. An error counts as none, and the whole search then reports it.
    fn server(&self, x: TensorView<'_>, w: &WeightsRef<'_>) -> Option<&KernelInfo> {
        self.search().in_place::<Product>(&Factors::new(MATMUL, x, *w).ok()?).ok()?
    }

    /// `copy` has the values of `x`, and is for the weights whose kernels cannot read `x` in place.
    fn run_groups(
        &self,
        x: TensorView<'_>,
        copy: TensorView<'_>,
        mut projections: &mut [Projection<'_>],
        scope: &mut Scope,
    ) -> Result<(), Error> {
        let choose = |w: &WeightsRef<'_>| match self.server(x, w) {
            Some(server) => (true, Some(server)),
            None => (false, self.server(copy, w)),
        };
        for w in projections.iter().map(Projection::weights).filter(|w| choose(w).1.is_none()) {
            self.search().route::<Product>(&Factors::new(MATMUL, copy, *w)?, scope, &mut Dry)?;
        }
        while let Some((first, others)) = projections.split_first() {
            let (in_place, server) = choose(first.weights());
            let joins = |other: &&Projection<'_>| match (server, choose(other.weights())) {
                (Some(info), (also, Some(other))) => also == in_place && info.shares_with(other),
                _ => false,
            };
            let len = 1 + others.iter().take(Call::MAX_PROJECTIONS - 1).take_while(joins).count();
            let group;
            (group, projections) = projections.split_at_mut(len);
            self.run_group(if in_place { x } else { copy }, server, group, scope)?;
        }
        Ok(())
    }

    fn run_group(
        &self,
        x: TensorView<'_>,
        server: Option<&KernelInfo>,
        group: &mut [Projection<'_>],
        scope: &mut Scope,
    ) -> Result<(), Error> {
        if let (Some(info), 2..) = (server, group.len()) {
            match self.run_product(info, &mut Call::matmul(x, group)?, scope) {
                Err(Error::Declined { reason }) => trace::kernel_declined(info, reason),
                outcome => {
                    return outcome.map(|()| group.iter_mut().for_each(|each| trace::output_converted(each.output())));
                }
            }
        }
        group.iter_mut().try_for_each(|projection| self.product(MATMUL, x, &[], projection, scope))
    }
}
