//! The provider's one kernel type, which checks a call and hands it to a driver.

use kernel_api::{Call, Error, Executor, Kernel, Layout, Precision, Prepared, Products, Scope, TensorView, WeightsRef};

use crate::dense::matrix::Order;
use crate::prepared::Panels;
use crate::routines::Routines;
use crate::{dense, int8, quantized};

/// Serves every operation and format of one tier in one precision.
pub(crate) struct SimdKernel {
    routines: &'static Routines,
    int8: bool,
}

impl SimdKernel {
    pub(crate) fn new(routines: &'static Routines, precision: Precision) -> Self {
        Self { routines, int8: precision == Precision::Int8 }
    }

    fn check(&self, weights: &WeightsRef<'_>) -> Result<(), Error> {
        let (format, layout) = (weights.format(), weights.key().layout());
        let reason = if layout == Layout::Prepared && Panels::of(weights, self.routines.lanes).is_none() {
            "the weights were prepared by another provider, or for another vector width"
        } else if !format.is_dense() {
            match (self.routines.find_quantized(format), layout) {
                (None, _) => "the format has no decoder",
                (_, Layout::Strided) => "the weights' blocks are not in file order",
                _ => return Ok(()),
            }
        } else if self.int8 {
            "dense weights have no int8 precision"
        } else if layout == Layout::Strided && Order::of(&weights.view()?).is_none() {
            "neither the weights' rows nor their columns are contiguous"
        } else {
            return Ok(());
        };
        Err(Error::Declined { reason })
    }
}

impl Kernel for SimdKernel {
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        call.all_weights().try_for_each(|weights| self.check(weights))?;
        let driver = if self.int8 { int8::driver::run } else { dense::driver::run };
        call.with_products(scope, |products, scope| driver(self.routines, products, scope, executor))
    }

    fn accepts(&self, activations: &TensorView<'_>, weights: &WeightsRef<'_>) -> Result<(), Error> {
        Products::accepts(activations)?;
        self.check(weights)
    }

    fn prepare(&self, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
        self.check(&weights.into())?;
        match self.routines.dense(weights.format()) {
            Some(routines) => dense::matrix::prepare(routines, weights),
            None => quantized::prepare(self.routines.quantized(weights.format()), weights),
        }
    }

    fn shares_activations(&self) -> bool {
        true
    }
}
