//! Attention: its call, its plan, and its operands as the search for a kernel sees them.

use kernel_api::{
    Attention, AttentionCall, AttentionInputs, Error, OperandKey, Operation, Products, Scope, TensorView, TensorViewMut,
};

use crate::dispatcher::Dispatcher;
use crate::gather::Gather;
use crate::plan::Plan;
use crate::search::Family;
use crate::table::{KernelInfo, Slot};
use crate::trace;

impl Dispatcher {
    /// `softmax(scale · q·kᵀ + mask) · v` for queries `[tokens, heads, length]`, into `[tokens, heads, value length]`.
    /// It never holds all the scores, and its precision is `exact` whatever the dispatcher's is for weights.
    /// The [crate](crate) has an example.
    pub fn attention<'q, 'o>(
        &self,
        queries: impl Into<TensorView<'q>>,
        attention: &Attention<'_>,
        output: impl Into<TensorViewMut<'o>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.attend(&Operands::new(queries.into(), attention)?, &mut output.into(), scope)
    }

    /// As [`plan`](Self::plan), for a call of [`attention`](Self::attention).
    pub fn plan_attention<'q>(&self, queries: impl Into<TensorView<'q>>, attention: &Attention<'_>) -> Plan {
        let queries = queries.into();
        self.plan_for::<Fused>(slot(queries.key(), attention), Operands::new(queries, attention))
    }

    fn attend(&self, operands: &Operands<'_>, output: &mut TensorViewMut<'_>, scope: &mut Scope) -> Result<(), Error> {
        AttentionCall::new(operands.inputs, &mut *output)?;
        self.search_for(Operation::Attention).call::<Fused>(operands, scope, |kernel, operands, scope| {
            let mut call = AttentionCall::new(operands.inputs, &mut *output)?;
            let _span = trace::kernel_run(kernel, || extent(&operands.inputs)).entered();
            kernel.attention_kernel()?.run(&mut call, scope, self.executor())
        })?;
        trace::output_converted(output);
        Ok(())
    }
}

fn slot(queries: OperandKey, attention: &Attention<'_>) -> Slot {
    (Operation::Attention, queries, attention.key())
}

fn extent(inputs: &AttentionInputs<'_>) -> trace::Extent<5> {
    let bytes = |format, length| trace::stored_bytes(format, &[inputs.positions(), inputs.key_heads(), length]);
    let (keys, values) =
        (bytes(inputs.key_format(), inputs.length()), bytes(inputs.value_format(), inputs.value_length()));
    trace::Extent {
        shape: [inputs.tokens(), inputs.positions(), inputs.heads(), inputs.key_heads(), inputs.length()],
        bytes: keys.saturating_add(values),
        projections: 1,
    }
}

/// Fused attention.
struct Fused;

struct Operands<'a> {
    /// As the caller gave them, or their copy.
    queries: TensorView<'a>,
    attention: &'a Attention<'a>,
    inputs: AttentionInputs<'a>,
}

impl<'a> Operands<'a> {
    fn new(queries: TensorView<'a>, attention: &'a Attention<'a>) -> Result<Self, Error> {
        Ok(Self { queries, attention, inputs: AttentionInputs::new(queries, attention)? })
    }
}

impl Family for Fused {
    type Operands<'a> = Operands<'a>;

    fn slot(operands: &Operands<'_>) -> Slot {
        slot(operands.queries.key(), operands.attention)
    }

    fn accepts(kernel: &KernelInfo, operands: &Operands<'_>) -> Result<(), Error> {
        kernel.attention_kernel()?.accepts(&operands.inputs)
    }

    /// Only the queries are copied: the keys, the values and the mask grow with the context.
    fn next_gather<'a>(operands: &Self::Operands<'a>, is_registered: impl Fn(Slot) -> bool) -> Option<Gather<'a>> {
        let helps =
            Products::accepts(&operands.queries).is_err() && is_registered(slot(OperandKey::F32, operands.attention));
        Gather::unless_packed_f32("queries", operands.queries).filter(|_| helps)
    }

    fn with_copy<'a>(operands: &'a Operands<'_>, _: &Gather<'_>, copy: TensorView<'a>) -> Result<Operands<'a>, Error> {
        Operands::new(copy, operands.attention)
    }
}
