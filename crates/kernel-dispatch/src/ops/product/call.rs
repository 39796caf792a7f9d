//! One product: its call and its plan.

use kernel_api::{
    Call, Error, Operation, ProductFamily, ProductInputs, Projection, Scope, Signature, TensorView, TensorViewMut,
    WeightsRef,
};

use crate::dispatcher::Dispatcher;
use crate::plan::Plan;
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
        self.multiply(&mut Call::matmul(x.into(), &mut [Projection::new(w.into(), y.into())])?, scope)
    }

    /// `y[.., m, n] = x[.., m, k] · w[.., n, k]ᵀ`, with broadcasting and grouped heads: see [`Call::batched`].
    pub fn batched_matmul<'x, 'w, 'y>(
        &self,
        x: impl Into<TensorView<'x>>,
        w: impl Into<WeightsRef<'w>>,
        y: impl Into<TensorViewMut<'y>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.multiply(&mut Call::batched(x.into(), &mut Projection::new(w.into(), y.into()))?, scope)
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
        self.multiply(&mut Call::indexed(x.into(), ids, &mut Projection::new(w.into(), y.into()))?, scope)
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
        self.plan_for::<ProductFamily>(Signature::new(operation, x.key(), w.key()), ProductInputs::new(operation, x, w))
    }

    /// Not generic, so that the search is compiled once.
    pub(super) fn multiply<'a>(&self, call: &mut Call<'a, 'a>, scope: &mut Scope) -> Result<(), Error> {
        self.call::<ProductFamily>(call, scope).inspect(|()| call.outputs().for_each(trace::output_converted))
    }
}
