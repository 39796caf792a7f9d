//! The dispatcher and its products.

use std::fmt;
use std::sync::Arc;

use kernel_api::{
    Call, Device, Error, Executor, Kernel, KernelKey, Operation, Precision, Prepared, Projection, Scope, TensorView,
    TensorViewMut, Weights, WeightsRef,
};

use crate::gather::Adapter;
use crate::route::Steps;
use crate::table::{KernelInfo, Table, slot};
use crate::{Builder, Strictness, trace};

/// Runs each product on the best kernel that is installed. Clones share their kernels and threads, and any number of
/// threads may call one at once, each with its own [`Scope`].
///
/// Every product leaves its output untouched when it returns an error.
#[derive(Clone)]
pub struct Dispatcher {
    table: Arc<Table>,
    executor: Arc<dyn Executor>,
    precision: Precision,
    strictness: Strictness,
}

impl Dispatcher {
    /// The scalar and simd providers, and a thread for each core, started when a call first needs it.
    ///
    /// The environment variable `KERNELS_MAX_TIER` caps the tier. An unknown name there is ignored, with a warning.
    pub fn new() -> Self {
        let builder = Self::builder().default_providers();
        let cap = builder.cap().inspect_err(trace::tier_cap_ignored).unwrap_or(None);
        builder.build_capped(cap)
    }

    /// Starts from no providers.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn assemble(
        table: Table,
        executor: Arc<dyn Executor>,
        precision: Precision,
        strictness: Strictness,
    ) -> Self {
        Self { table: Arc::new(table), executor, precision, strictness }
    }

    /// A clone that multiplies quantised weights in another precision.
    #[must_use]
    pub fn with_precision(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }

    /// `y[.., n] = x[.., k] · w[n, k]ᵀ`. A slice is one row.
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

    pub(crate) fn product(
        &self,
        operation: Operation,
        x: TensorView<'_>,
        ids: &[u32],
        projection: &mut Projection<'_>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        checked_call(operation, x, ids, projection)?;
        let w = *projection.weights();
        self.route(operation, x, &w, scope, &mut Run { dispatcher: self, operation, ids, output: projection.output() })
    }

    /// Runs one kernel inside its span.
    pub(crate) fn run(
        &self,
        info: &KernelInfo,
        kernel: &dyn Kernel,
        call: &mut Call<'_, '_>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        let _span = trace::kernel_run(info, call).entered();
        kernel.run(call, scope, self.executor())
    }

    /// Copies weights into the order that their kernel reads fastest, or shares them if that gains nothing. The
    /// products' bits do not change.
    ///
    /// The result is tied to that kernel's prepared layout, which for the simd provider follows the vector width. Any
    /// dispatcher with a kernel that reads the layout can multiply it, and any other gives [`Error::NoKernel`].
    pub fn prepare(&self, weights: &Weights) -> Result<Prepared, Error> {
        let view = weights.view();
        let (kernel, prepared) = match self.preparer(&view)? {
            Some((info, kernel)) => (Some(info), kernel.prepare(&view)?),
            None => (None, None),
        };
        trace::weights_prepared(weights, kernel, prepared.is_some());
        Ok(prepared.unwrap_or_else(|| Prepared::unchanged(weights.clone())))
    }

    /// The kernel that would multiply one row of f32 by these weights: as a matrix, as experts or as a batch.
    fn preparer(&self, weights: &TensorView<'_>) -> Result<Option<(&KernelInfo, &dyn Kernel)>, Error> {
        let (operation, k) = match *weights.shape() {
            _ if weights.bytes().is_empty() => return Ok(None),
            [_, k] => (Operation::Matmul, k),
            [_, _, k] => (Operation::IndexedMatmul, k),
            [.., _, k] => (Operation::BatchedMatmul, k),
            _ => return Ok(None),
        };
        Scope::new().with_scratch(k, |row: &mut [f32], _| {
            let x = Call::normalize(operation, TensorView::from_slice(row, &[1, k])?, &weights.into())?;
            Ok(self.in_place(operation, &x, &weights.into()))
        })
    }

    /// The first kernel that a call with this key's operation, operands, placement and precision would try, or `None`
    /// if only the reference kernel is left. If the key names capabilities, the kernel must require exactly those.
    pub fn find(&self, key: &KernelKey) -> Option<&KernelInfo> {
        let default = key.precision() == Precision::default_for(key.weights().format());
        let request = if default && self.precision != key.precision() { Precision::default() } else { key.precision() };
        let any_capabilities = key.capabilities().iter().next().is_none();
        self.table.matches(slot(key), request).map(|(info, _)| info).find(|info| {
            info.key().placement() == key.placement()
                && (any_capabilities || info.key().capabilities() == key.capabilities())
        })
    }

    /// The kernels that the device and the tier cap allow, best first. The reference kernel is not listed.
    pub fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        self.table.kernels.iter().filter(|info| info.kernel().is_ok())
    }

    /// The device, without its masked capabilities.
    pub fn device(&self) -> &Device {
        &self.table.device
    }

    /// The name of the target that caps the tier, if one does.
    pub fn max_tier(&self) -> Option<&'static str> {
        self.table.cap
    }

    /// The threads that products run on. An engine can run its own loops there, with
    /// [`for_each_chunk`](crate::for_each_chunk).
    pub fn executor(&self) -> &dyn Executor {
        &*self.executor
    }

    /// The arithmetic for quantised weights.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Which slow paths are errors.
    pub fn strictness(&self) -> Strictness {
        self.strictness
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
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

/// The steps of a real call: they run the kernel, and are traced.
struct Run<'a, 'v> {
    dispatcher: &'a Dispatcher,
    operation: Operation,
    ids: &'a [u32],
    output: &'a mut TensorViewMut<'v>,
}

impl Steps for Run<'_, '_> {
    fn accepted(
        &mut self,
        (info, kernel): (&KernelInfo, &dyn Kernel),
        x: TensorView<'_>,
        w: &WeightsRef<'_>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        let mut projection = Projection::new(*w, &mut *self.output);
        self.dispatcher.run(info, kernel, &mut checked_call(self.operation, x, self.ids, &mut projection)?, scope)
    }

    fn declined(&mut self, info: &KernelInfo, reason: &'static str) {
        trace::kernel_declined(info, reason);
    }

    fn gathered(&mut self, adapter: Adapter) {
        trace::adapter_inserted(&adapter);
    }

    fn fell_back(&mut self, key: &KernelKey) {
        trace::reference_fallback(key);
    }
}

impl Default for Dispatcher {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher")
            .field("device", self.device())
            .field("kernels", &self.kernels().count())
            .field("threads", &self.executor.threads())
            .field("precision", &self.precision)
            .field("strictness", &self.strictness)
            .finish()
    }
}
