//! One product: its call and its plan.

use kernel_api::{Call, Error, Operation, Projection, Scope, TensorView, TensorViewMut, WeightsRef};

use crate::dispatcher::Dispatcher;
use crate::plan::Plan;
use crate::product::operands::{Factors, Product};
use crate::table::KernelInfo;
use crate::trace;

impl Dispatcher {
    /// `y[.., n] = x[.., k] · w[n, k]ᵀ`. A slice is one row: a batch needs a [`TensorView`] and a [`TensorViewMut`].
    pub fn matmul<'x, 'w, 'y>(
        &self,
        x: impl Into<TensorView<'x>>,
        w: impl Into<WeightsRef<'w>>,
        y: impl Into<TensorViewMut<'y>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.product(Operation::Matmul, x.into(), &[], &mut Projection::new(w.into(), y.into()), scope)
    }

    /// `y[.., m, n] = x[.., m, k] · w[.., n, k]ᵀ`, with broadcasting and grouped heads: see [`Call::batched`].
    pub fn batched_matmul<'x, 'w, 'y>(
        &self,
        x: impl Into<TensorView<'x>>,
        w: impl Into<WeightsRef<'w>>,
        y: impl Into<TensorViewMut<'y>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.product(Operation::BatchedMatmul, x.into(), &[], &mut Projection::new(w.into(), y.into()), scope)
    }

    /// Multiplies each token by the experts that `ids` chooses for it: see [`Call::indexed`] for the shapes.
    pub fn indexed_matmul<'x, 'w, 'y>(
        &self,
        x: impl Into<TensorView<'x>>,
        w: impl Into<WeightsRef<'w>>,
        ids: &[u32],
        y: impl Into<TensorViewMut<'y>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.product(Operation::IndexedMatmul, x.into(), ids, &mut Projection::new(w.into(), y.into()), scope)
    }

    /// Says, without running a kernel, which one would serve these operands and why each other one would not. It
    /// allocates, and makes any copy that the call would make.
    pub fn plan<'x, 'w>(
        &self,
        operation: Operation,
        x: impl Into<TensorView<'x>>,
        w: impl Into<WeightsRef<'w>>,
    ) -> Plan {
        let (x, w) = (x.into(), w.into());
        self.plan_for::<Product>((operation, x.key(), w.key()), Factors::new(operation, x, w))
    }

    pub(super) fn product(
        &self,
        operation: Operation,
        x: TensorView<'_>,
        ids: &[u32],
        projection: &mut Projection<'_>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        checked_call(operation, x, ids, projection)?;
        let factors = Factors::new(operation, x, *projection.weights())?;
        self.search().call::<Product>(&factors, scope, |kernel, factors, scope| {
            let mut projection = projection.with_stored(factors.w);
            self.run_product(kernel, &mut checked_call(operation, factors.x, ids, &mut projection)?, scope)
        })?;
        trace::output_converted(projection.output());
        Ok(())
    }

    /// Runs one kernel inside its span.
    pub(super) fn run_product(
        &self,
        kernel: &KernelInfo,
        call: &mut Call<'_, '_>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        let _span = trace::kernel_run(kernel, || extent(call)).entered();
        kernel.product_kernel()?.run(call, scope, self.executor())
    }
}

fn checked_call<'a, 'v>(
    operation: Operation,
    x: TensorView<'a>,
    ids: &'a [u32],
    projection: &'a mut Projection<'v>,
) -> Result<Call<'a, 'v>, Error> {
    match operation {
        Operation::BatchedMatmul => Call::batched(x, projection),
        Operation::IndexedMatmul => Call::indexed(x, ids, projection),
        _ => Call::matmul(x, std::slice::from_mut(projection)),
    }
}

fn extent(call: &Call<'_, '_>) -> trace::Extent<3> {
    let (k, leading) = call.activations().shape().split_last().expect("a view has an axis");
    let n = call.all_weights().map(|w| w.shape()[w.shape().len() - 2]).fold(0, usize::saturating_add);
    trace::Extent {
        shape: [leading.iter().product(), n, *k],
        bytes: call.all_weights().map(|w| trace::stored_bytes(w.format(), w.shape())).fold(0, u64::saturating_add),
        projections: call.all_weights().len(),
    }
}
