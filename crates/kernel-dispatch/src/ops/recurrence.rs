//! Recurrences: their call and their plan.

use kernel_api::{Error, Format, Recurrence, RecurrenceCall, RecurrenceFamily, Scope, State, TensorViewMut};

use crate::dispatcher::Dispatcher;
use crate::plan::Plan;
use crate::search::Dispatched;
use crate::trace::{self, Extent};

impl Dispatcher {
    /// Runs the gated delta rule or the selective scan over some tokens. An error leaves the state and the output
    /// untouched.
    pub fn recur<'y>(
        &self,
        recurrence: &Recurrence<'_>,
        state: State<'_>,
        output: impl Into<TensorViewMut<'y>>,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        self.run_recurrence(&mut RecurrenceCall::new(*recurrence, state, output.into())?, scope)
    }

    /// As [`plan`](Self::plan), for a call of [`recur`](Self::recur).
    pub fn plan_recurrence(&self, recurrence: &Recurrence<'_>) -> Plan {
        self.plan_for::<RecurrenceFamily>(recurrence.signature(), Ok(*recurrence))
    }

    /// Not generic, so that the search is compiled once.
    fn run_recurrence(&self, call: &mut RecurrenceCall<'_>, scope: &mut Scope) -> Result<(), Error> {
        self.call::<RecurrenceFamily>(call, scope).inspect(|()| trace::output_converted(call.output()))
    }
}

impl Dispatched for RecurrenceFamily {
    fn extent(call: &RecurrenceCall<'_>) -> Extent {
        let ([sequences, tokens, heads, len], key_length) = (call.inputs().output_shape(), call.inputs().key_length());
        let bytes = trace::stored_bytes(Format::F32, &[sequences, heads, len, key_length]);
        Extent::new(&[sequences, tokens, heads, len, key_length], bytes)
    }
}
