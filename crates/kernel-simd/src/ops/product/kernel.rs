//! The kernel for products, which checks a call and hands it to a driver.

use std::sync::Arc;

use kernel_api::{
    Call, Error, Executor, Format, Kernel, Layout, Packing, PanelOrder, Precision, Prepared, Products, Scope,
    TensorView, WeightsRef,
};

use super::routines::ProductRoutines;
use super::{exact, int8, tiers};
use crate::cpu::tiers::Tier;
use crate::weights::dense::{self, DenseOrder};
use crate::weights::prepared::panels_in;
use crate::weights::quantized;

/// Serves every product and format of one tier in one precision.
pub(crate) struct SimdKernel {
    routines: &'static ProductRoutines,
    precision: Precision,
}

impl SimdKernel {
    pub(crate) fn new(tier: Tier, precision: Precision) -> Self {
        Self { routines: tiers::routines(tier), precision }
    }

    fn check(&self, weights: &WeightsRef<'_>) -> Result<(), Error> {
        let (dense, layout) = (weights.format().is_dense(), weights.key().layout());
        let reason = match (self.routines.prepared_layout(weights.format()), layout) {
            (None, _) => "the format has no decoder",
            (Some(ours), Layout::Prepared) if panels_in(weights, ours).is_none() => {
                "the weights were prepared by another provider, or for another vector width"
            }
            _ if dense && self.precision == Precision::Int8 => "dense weights have no int8 precision",
            _ if self.precision == Precision::Bf16 && weights.format() != Format::BF16 => {
                "only BF16 weights have the bf16 precision"
            }
            (_, Layout::Strided) if !dense => "the weights' blocks are not in file order",
            (_, Layout::Strided) if DenseOrder::of(&weights.view()?).is_none() => {
                "neither the weights' rows nor their columns are contiguous"
            }
            _ => return Ok(()),
        };
        Err(Error::Declined { reason })
    }
}

impl Kernel for SimdKernel {
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        call.all_weights().try_for_each(|weights| self.check(weights))?;
        let ProductRoutines { int8, exact } = self.routines;
        if let Some(outcome) = exact::dots::multiply(exact.dots, call, scope, executor) {
            return outcome;
        }
        call.with_products(scope, |products, scope| match self.precision {
            Precision::Int8 => int8::driver::multiply(int8, products, scope, executor),
            precision => {
                let decoder = &|format| Some(&int8.find(format)?.weights);
                exact::driver::multiply(exact, precision, decoder, products, scope, executor)
            }
        })
    }

    fn accepts(&self, activations: &TensorView<'_>, weights: &WeightsRef<'_>) -> Result<(), Error> {
        Products::accepts(activations)?;
        self.check(weights)
    }

    /// Unlike the default, this also takes transposed dense weights.
    fn prepare(&self, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
        self.check(&weights.into())?;
        let Some(order) = self.panel_order(weights.format()) else { return Ok(None) };
        Packing::new(order, weights.format(), weights.shape())?.map(|packing| packing.pack_view(weights)).transpose()
    }

    fn panel_order(&self, format: Format) -> Option<Arc<dyn PanelOrder>> {
        Some(Arc::new(match self.routines.int8.find(format) {
            Some(routines) => quantized::prepared_order(&routines.weights),
            None => dense::prepared_order(self.routines.exact.panel, self.routines.exact.dense_format(format)?),
        }))
    }

    fn shares_activations(&self) -> bool {
        true
    }
}
