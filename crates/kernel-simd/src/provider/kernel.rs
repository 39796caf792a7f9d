//! The provider's kernel types, which check a call and hand it to a driver.

use std::sync::Arc;

use kernel_api::{
    AttentionCall, AttentionInputs, AttentionKernel, Call, Error, Executor, Format, Kernel, Layout, Packing,
    PanelOrder, Precision, Prepared, Products, Scope, TensorView, WeightsRef,
};

use super::routines::Tier;
use crate::weights::dense::{self, DenseOrder};
use crate::weights::prepared::panels_in;
use crate::weights::quantized;
use crate::ops::attention;
use crate::ops::product::{exact, int8};

/// Serves every product and format of one tier in one precision.
pub(crate) struct SimdKernel {
    tier: &'static Tier,
    precision: Precision,
}

impl SimdKernel {
    pub(crate) fn new(tier: &'static Tier, precision: Precision) -> Self {
        Self { tier, precision }
    }

    fn check(&self, weights: &WeightsRef<'_>) -> Result<(), Error> {
        let (dense, layout) = (weights.format().is_dense(), weights.key().layout());
        let reason = match (self.tier.prepared_layout(weights.format()), layout) {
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
        let Tier { int8, exact, .. } = self.tier;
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
        Some(Arc::new(match self.tier.int8.find(format) {
            Some(routines) => quantized::prepared_order(&routines.weights),
            None => dense::prepared_order(self.tier.exact.panel, self.tier.exact.dense_format(format)?),
        }))
    }

    fn shares_activations(&self) -> bool {
        true
    }
}

/// Serves attention in every format of one tier.
pub(crate) struct SimdAttention(pub(crate) &'static Tier);

impl AttentionKernel for SimdAttention {
    fn run(&self, call: &mut AttentionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        attention::driver::attend(&self.0.attention, call, scope, executor)
    }

    fn accepts(&self, inputs: &AttentionInputs<'_>) -> Result<(), Error> {
        attention::job::Job::new(&self.0.attention, inputs).map(drop)
    }
}
