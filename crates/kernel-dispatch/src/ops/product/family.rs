//! What a product copies when no kernel reads its operands in place, and its size in traces.

use kernel_api::{Call, Family, Layout, OperandKey, ProductFamily, ProductInputs, Signature};

use crate::gather::Gather;
use crate::search::Dispatched;
use crate::trace::{self, Extent};

pub(super) const ACTIVATIONS: usize = ProductInputs::ACTIVATIONS;
const WEIGHTS: usize = ProductInputs::WEIGHTS;

impl Dispatched for ProductFamily {
    fn extent(call: &Self::Call<'_>) -> Extent {
        extent(call)
    }

    fn next_gather<'a>(inputs: &Self::Inputs<'a>, is_registered: impl Fn(Signature) -> bool) -> Option<Gather<'a>> {
        let (operation, x, w) = (inputs.signature().operation(), inputs.activations(), inputs.weights());
        let is_registered = |x, w| is_registered(Signature::new(operation, x, w));
        // Dense weights are not copied for their format alone.
        let weights = Self::copyable(inputs, WEIGHTS).and_then(|w| Gather::unless_packed(operation, WEIGHTS, w));
        let after_both = weights.is_some() && is_registered(OperandKey::F32, OperandKey::F32);
        let weights = weights.filter(|_| is_registered(x.key(), OperandKey::F32));
        let activations = Gather::unless_packed_f32(operation, ACTIVATIONS, *x)
            .filter(|_| after_both || is_registered(OperandKey::F32, w.key()));
        // The activations are the smaller copy, so they go first unless the weights are plainly the obstacle.
        if x.key() == OperandKey::F32 && w.key().layout() == Layout::Strided {
            weights.or(activations)
        } else {
            activations.or(weights)
        }
    }
}

pub(super) fn extent(call: &Call<'_, '_>) -> Extent {
    let (k, leading) = call.activations().shape().split_last().expect("a view has an axis");
    let n = call.all_weights().map(|w| w.shape()[w.shape().len() - 2]).fold(0, usize::saturating_add);
    let bytes = call.all_weights().map(|w| trace::stored_bytes(w.format(), w.shape())).fold(0, u64::saturating_add);
    let mut extent = Extent::new(&[leading.iter().product(), n, *k], bytes);
    extent.projections = call.all_weights().len();
    extent
}
