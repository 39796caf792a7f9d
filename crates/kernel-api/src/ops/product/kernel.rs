//! The trait that kernels implement.

use std::any::Any;
use std::sync::Arc;

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operand::Layout;
use crate::key::operation::Operation;
use crate::ops::product::call::Call;
use crate::ops::product::pairing::Pairing;
use crate::runtime::executor::Executor;
use crate::runtime::scope::Scope;
use crate::tensor::packing::Packing;
use crate::tensor::panels::PanelOrder;
use crate::tensor::view::TensorView;
use crate::tensor::weights::{Prepared, WeightsRef};

/// Computes the calls that match one [`KernelKey`](crate::KernelKey). Its methods are those of products. A kernel of
/// another family implements [`FamilyKernel`](crate::FamilyKernel), and [`Serving`](crate::Serving) makes it one of these.
pub trait Kernel: Send + Sync {
    /// Stores the product in the call's output, with scratch from `scope` and threads from `executor`. A kernel
    /// that returns an error, [`Error::Declined`] above all, does so before it stores anything.
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error>;

    /// Says whether [`run`](Self::run) would decline operands that match the key, for their strides or alignment.
    fn accepts(&self, activations: &TensorView<'_>, weights: &WeightsRef<'_>) -> Result<(), Error> {
        let _ = (activations, weights);
        Ok(())
    }

    /// Copies weights into the order that this provider reads fastest, or gives `None` if that gains nothing. By
    /// default that is the kernel's [`panel_order`](Self::panel_order), if it has one.
    fn prepare(&self, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
        let order = self.panel_order(weights.format()).filter(|_| weights.layout() != Layout::Strided);
        let Some(order) = order else { return Ok(None) };
        Packing::new(order, weights.format(), weights.shape())?.map(|packing| packing.pack_view(weights)).transpose()
    }

    /// The order in which this kernel reads prepared weights of `format`, if it is one of panels. A dispatcher then
    /// uses it in place of [`prepare`](Self::prepare), and can size the result, make it on several threads and in the
    /// caller's memory, and give rows back. The kernel finds the panels with [`WeightsRef::panels`].
    fn panel_order(&self, format: Format) -> Option<Arc<dyn PanelOrder>> {
        let _ = format;
        None
    }

    /// Whether a call may carry several [`Projection`](crate::Projection)s, each of which matches a kernel of the
    /// same provider, target and precision. Otherwise a call has exactly one.
    fn shares_activations(&self) -> bool {
        false
    }

    /// The operations of the kernel's family, and what [`Serving`](crate::Serving) wraps. Nothing else overrides it.
    #[doc(hidden)]
    fn family(&self) -> (&'static [Operation], Option<&dyn Any>) {
        (Pairing::OPERATIONS, None)
    }
}

impl dyn Kernel + '_ {
    /// Whether the kernel is of the family that has this operation.
    pub fn can_compute(&self, operation: Operation) -> bool {
        self.family().0.contains(&operation)
    }
}
