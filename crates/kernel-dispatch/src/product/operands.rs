//! A product's operands, as the search for a kernel sees them.

use kernel_api::{Call, Error, Layout, OperandKey, Operation, TensorView, WeightsRef};

use crate::gather::Gather;
use crate::search::Family;
use crate::table::{KernelInfo, Slot};

/// The names of the operands, in adapters and errors.
pub(super) const ACTIVATIONS: &str = "activations";
const WEIGHTS: &str = "weights";

/// Plain, batched and indexed products.
pub(super) struct Product;

pub(super) struct Factors<'a> {
    pub(super) operation: Operation,
    /// The activations as the caller gave them, or their copy.
    pub(super) x: TensorView<'a>,
    /// The same in the shape that a kernel sees.
    normalized: TensorView<'a>,
    pub(super) w: WeightsRef<'a>,
}

impl<'a> Factors<'a> {
    #[inline]
    pub(super) fn new(operation: Operation, x: TensorView<'a>, w: WeightsRef<'a>) -> Result<Self, Error> {
        Ok(Self { operation, x, normalized: Call::normalize(operation, x, &w)?, w })
    }
}

impl Family for Product {
    type Operands<'a> = Factors<'a>;

    #[inline]
    fn slot(factors: &Factors<'_>) -> Slot {
        (factors.operation, factors.normalized.key(), factors.w.key())
    }

    #[inline]
    fn accepts(kernel: &KernelInfo, factors: &Factors<'_>) -> Result<(), Error> {
        kernel.product_kernel()?.accepts(&factors.normalized, &factors.w)
    }

    fn next_gather<'a>(factors: &Self::Operands<'a>, is_registered: impl Fn(Slot) -> bool) -> Option<Gather<'a>> {
        let Factors { operation, x, w, .. } = *factors;
        // Blocks are never decoded whole, and dense weights are not copied for their format alone.
        let weights = w.view().ok().filter(|w| w.format().is_dense()).and_then(|w| Gather::unless_packed(WEIGHTS, w));
        let after_both = weights.is_some() && is_registered((operation, OperandKey::F32, OperandKey::F32));
        let weights = weights.filter(|_| is_registered((operation, x.key(), OperandKey::F32)));
        let activations = Gather::unless_packed_f32(ACTIVATIONS, x)
            .filter(|_| after_both || is_registered((operation, OperandKey::F32, w.key())));
        // The activations are the smaller copy, so they go first unless the weights are plainly the obstacle.
        if x.key() == OperandKey::F32 && w.key().layout() == Layout::Strided {
            weights.or(activations)
        } else {
            activations.or(weights)
        }
    }

    fn with_copy<'a>(
        factors: &'a Factors<'_>,
        gather: &Gather<'_>,
        copy: TensorView<'a>,
    ) -> Result<Factors<'a>, Error> {
        match gather.operand() {
            ACTIVATIONS => Factors::new(factors.operation, copy, factors.w),
            _ => Factors::new(factors.operation, factors.x, copy.into()),
        }
    }
}
