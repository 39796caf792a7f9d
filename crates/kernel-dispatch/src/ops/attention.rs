//! Attention: its call and its plan.

use kernel_api::{Attention, AttentionCall, AttentionFamily, AttentionInputs, Error, Scope, TensorView, TensorViewMut};

use crate::dispatcher::Dispatcher;
use crate::plan::Plan;
use crate::search::Dispatched;
use crate::trace::{self, Extent};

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
        let call = &mut AttentionCall::new(AttentionInputs::new(queries.into(), attention)?, output.into())?;
        self.attend(call, scope)
    }

    /// As [`plan`](Self::plan), for a call of [`attention`](Self::attention).
    pub fn plan_attention<'q>(&self, queries: impl Into<TensorView<'q>>, attention: &Attention<'_>) -> Plan {
        let queries = queries.into();
        self.plan_for::<AttentionFamily>(attention.signature(&queries), AttentionInputs::new(queries, attention))
    }

    /// Not generic, so that the search is compiled once.
    fn attend(&self, call: &mut AttentionCall<'_>, scope: &mut Scope) -> Result<(), Error> {
        self.call::<AttentionFamily>(call, scope).inspect(|()| trace::output_converted(call.output()))
    }
}

impl Dispatched for AttentionFamily {
    fn extent(call: &AttentionCall<'_>) -> Extent {
        let inputs = call.inputs();
        let positions = inputs.positions() - inputs.unlisted();
        let bytes = |format, length| trace::stored_bytes(format, &[positions, inputs.key_heads(), length]);
        let (keys, values) =
            (bytes(inputs.key_format(), inputs.length()), bytes(inputs.value_format(), inputs.value_length()));
        let shape = [inputs.tokens(), positions, inputs.heads(), inputs.key_heads(), inputs.length()];
        Extent::new(&shape, keys.saturating_add(values))
    }
}
