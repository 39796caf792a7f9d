//! The kernel for recurrences, which takes some rows of a state through the tokens.

use std::ops::Range;

use kernel_api::{
    Error, Executor, FamilyKernel, Operation, Recurrence, RecurrenceCall, RecurrenceFamily, Scope, StateRows,
};

use super::gates::{BATCH, Gates};
use super::routines::{Batch, RecurrenceRoutines, TOGETHER};
use crate::blocking::prefetch::prefetch;
use crate::cpu::tiers::{Tier, per_lanes};
use crate::ops::functions::{LINE, Line};

/// The entries of a state that a thread takes at a time: half of the smallest L1.
const PART: usize = 4096;
const MOST_ROWS: usize = 64;

pub(super) struct SimdRecurrence(&'static RecurrenceRoutines);

impl SimdRecurrence {
    pub(super) fn new(tier: Tier) -> Self {
        Self(per_lanes!(tier, RecurrenceRoutines))
    }
}

impl FamilyKernel<RecurrenceFamily> for SimdRecurrence {
    fn run(&self, call: &mut RecurrenceCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        self.accepts(call.inputs())?;
        let (is_scan, len) = (call.inputs().operation() == Operation::SelectiveScan, call.inputs().key_length());
        // A scan of one token reads each row once, so its parts need not fit L1.
        let is_one_sweep = is_scan && call.inputs().output_shape()[1] == 1;
        let rows = if is_one_sweep { MOST_ROWS } else { (PART / len / LINE * LINE).clamp(LINE, MOST_ROWS) };
        let scratch = len.saturating_mul(rows + BATCH).saturating_add(rows * (BATCH + 1) + 2 * BATCH);
        call.for_each_part(rows, scratch, scope, executor, &|part, scratch| {
            let (state, scratch) = scratch.split_at_mut(rows * len);
            Tokens::new(self.0, is_scan, part.count(), len, scratch).advance(part, state);
        })
    }

    fn accepts(&self, inputs: &Recurrence<'_>) -> Result<(), Error> {
        if inputs.key_length() == 0 || !inputs.key_length().is_multiple_of(LINE) {
            return Err(Error::Declined { reason: "the keys' length is no multiple of 16" });
        }
        inputs.require_rows()
    }
}

/// Takes one part of a state through its tokens, with one thread's scratch.
struct Tokens<'a> {
    routines: &'a RecurrenceRoutines,
    is_scan: bool,
    /// Of a key.
    len: usize,
    gates: Gates<'a>,
    columns: &'a mut [Line],
    changes: &'a mut [Line],
}

impl<'a> Tokens<'a> {
    fn new(
        routines: &'a RecurrenceRoutines,
        is_scan: bool,
        rows: usize,
        len: usize,
        mut scratch: &'a mut [f32],
    ) -> Self {
        let mut take = |len: usize| scratch.split_off_mut(..len).expect("the scratch was sized for it");
        let (gates, rows) = (
            Gates { rates: take(BATCH), spare: take(BATCH), decays: take(BATCH * len).as_chunks_mut().0 },
            rows.next_multiple_of(LINE),
        );
        let (columns, changes) = (take(BATCH * rows).as_chunks_mut().0, take(rows).as_chunks_mut().0);
        Self { routines, is_scan, len, gates, columns, changes }
    }

    fn advance(&mut self, part: &mut StateRows<'_>, state: &mut [f32]) {
        let (count, tokens) = (part.count(), part.tokens());
        let routine = if self.is_scan { self.routines.scan } else { self.routines.delta_rule };
        if tokens == 1 && count.is_multiple_of(TOGETHER) {
            let mut batch = self.gather(part, 0..1);
            if let Some((source, state)) = part.where_they_lie() {
                routine(source.map(|rows| rows.as_chunks().0), state.as_chunks_mut().0, &mut batch);
                return self.store(part, 0..1);
            }
        }
        let (state, len) = (&mut state[..count.next_multiple_of(TOGETHER) * self.len], count * self.len);
        part.load(&mut state[..len]);
        // The rows that only fill a group are zeros, since what the scratch held could be denormal.
        state[len..].fill(0.0);
        let mut done = 0;
        loop {
            if let Some(snapshot) = part.snapshot(done) {
                part.save(snapshot, &state[..len]);
            }
            let Some(last) =
                (done + 1..=tokens).find(|&end| end == tokens.min(done + BATCH) || part.snapshot(end).is_some())
            else {
                return;
            };
            routine(None, state.as_chunks_mut().0, &mut self.gather(part, done..last));
            self.store(part, done..last);
            done = last;
        }
    }

    fn gather<'s>(&'s mut self, part: &StateRows<'s>, tokens: Range<usize>) -> Batch<'s> {
        let (values, lines) =
            (part.values(), self.gates.fill(self.routines.activate, self.is_scan, part, tokens.clone()));
        for (token, column) in tokens.clone().zip(self.columns.chunks_exact_mut(self.changes.len())) {
            if token + BATCH < part.tokens() {
                prefetch(values.row(token + BATCH).as_ptr().cast(), size_of_val(column));
            }
            let (given, padding) = column.as_flattened_mut().split_at_mut(part.count());
            given.copy_from_slice(values.row(token));
            if !padding.is_empty() {
                padding.fill(0.0);
            }
        }
        Batch {
            tokens,
            keys: part.keys(),
            queries: part.queries(),
            rates: self.gates.rates,
            decays: (self.gates.decays, lines),
            columns: self.columns,
            changes: self.changes,
        }
    }

    fn store(&self, part: &mut StateRows<'_>, tokens: Range<usize>) {
        for (token, column) in tokens.zip(self.columns.chunks_exact(self.changes.len())) {
            part.store(token, &column.as_flattened()[..part.count()]);
        }
    }
}
