//! Attention as a family: its keys, and how a dispatcher handles its calls.

use crate::error::Error;
use crate::key::descriptor::{KernelDescriptor, Promise, Variant};
use crate::key::operand::{Layout, OperandKey};
use crate::key::operation::Operation;
use crate::key::precision::Precision;
use crate::key::signature::Signature;
use crate::ops::attention::cache::KvCache;
use crate::ops::attention::call::AttentionCall;
use crate::ops::attention::inputs::AttentionInputs;
use crate::ops::attention::options::{QUERIES, VALUES};
use crate::ops::family::Family;
use crate::tensor::view::TensorView;

const FORMATS: usize = KvCache::FORMATS.len();

/// Fused attention. Its keys name the queries, the keys and the values.
#[derive(Clone, Copy, Debug)]
pub struct AttentionFamily;

impl AttentionFamily {
    /// The kernels of a provider that takes keys and values in each pair of [a cache's formats](KvCache::FORMATS).
    pub const fn descriptors(source: &'static str, promises: &'static [Promise]) -> [KernelDescriptor; FORMATS] {
        const DENSE: &[Variant] = &variants(Layout::Contiguous);
        const QUANTIZED: &[Variant] = &variants(Layout::Blocked);
        let mut kernels = [KernelDescriptor::new(Operation::Attention, KvCache::FORMATS[0], &[], source); _];
        let mut index = 0;
        while index < FORMATS {
            let keys = KvCache::FORMATS[index];
            let variants = if keys.is_dense() { DENSE } else { QUANTIZED };
            kernels[index] =
                KernelDescriptor::new(Operation::Attention, keys, variants, source).with_promises(promises);
            index += 1;
        }
        kernels
    }
}

/// Keys in this layout, with values in each format.
const fn variants(keys: Layout) -> [Variant; FORMATS] {
    let (mut variants, mut index) = ([Variant::new(keys, Precision::Exact); _], 0);
    while index < FORMATS {
        variants[index] = variants[index].with_operand(VALUES, OperandKey::stored(KvCache::FORMATS[index]));
        index += 1;
    }
    variants
}

impl Family for AttentionFamily {
    const OPERATIONS: &'static [Operation] = &[Operation::Attention];
    type Inputs<'a> = AttentionInputs<'a>;
    type Call<'a> = AttentionCall<'a>;

    #[inline]
    fn inputs<'a>(call: &Self::Call<'a>) -> Self::Inputs<'a> {
        call.inputs()
    }

    #[inline]
    fn signature(inputs: &AttentionInputs<'_>) -> Signature {
        inputs.attention.signature(&inputs.queries)
    }

    /// Only the queries: the keys and the values grow with the context.
    fn copyable<'a>(inputs: &Self::Inputs<'a>, place: usize) -> Option<TensorView<'a>> {
        (place == QUERIES).then_some(inputs.queries)
    }

    fn with_copy<'a>(inputs: &'a Self::Inputs<'_>, _: usize, copy: TensorView<'a>) -> Result<Self::Inputs<'a>, Error> {
        inputs.with_queries(copy)
    }

    fn with_inputs(
        call: &mut Self::Call<'_>,
        inputs: &Self::Inputs<'_>,
        work: impl FnOnce(&mut Self::Call<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        work(&mut AttentionCall::new(*inputs, &mut call.output)?)
    }
}
