//! The kernel for recurrences, which takes some rows of a state through the tokens.

use kernel_api::{
    Error, Executor, FamilyKernel, Operation, Recurrence, RecurrenceCall, RecurrenceFamily, Scope, StateRows,
};

use super::gates::{BATCH, Gates};
use super::routines::{Columns, Operands, RecurrenceRoutines, TOGETHER};
use crate::cpu::tiers::{Tier, per_lanes};
use crate::isa::memory::prefetch_line;
use crate::ops::functions::LINE;

/// The entries of a state that a thread takes at a time: half of the smallest L1.
const PART: usize = 4096;
const MOST_ROWS: usize = 64;

/// Tokens between a prefetch and its use. A head's rows lie too far apart for the hardware to foresee.
const TOKENS_AHEAD: usize = 3;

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
        let rows = (PART / len / LINE * LINE).clamp(LINE, MOST_ROWS);
        let scratch = len.saturating_mul(rows + 1).saturating_add(rows * (3 + 2 * LINE) + 2 * BATCH);
        call.for_each_part(rows, scratch, scope, executor, &|part, scratch| {
            advance(self.0, is_scan, part, &mut Memory::new(scratch, rows, len));
        })
    }

    fn accepts(&self, inputs: &Recurrence<'_>) -> Result<(), Error> {
        if inputs.key_length() == 0 || !inputs.key_length().is_multiple_of(LINE) {
            return Err(Error::Declined { reason: "the keys' length is no multiple of 16" });
        }
        inputs.require_rows()
    }
}

/// One thread's scratch.
struct Memory<'a> {
    state: &'a mut [f32],
    decays: &'a mut [f32],
    columns: Columns<'a>,
    gates: &'a mut [f32],
}

impl<'a> Memory<'a> {
    fn new(mut scratch: &'a mut [f32], rows: usize, len: usize) -> Self {
        let mut take = |len: usize| scratch.split_off_mut(..len).expect("the scratch was sized for it");
        let (state, decays, gates) = (take(rows * len), take(len), take(2 * BATCH));
        let (changes, results, predictions) = (take(rows), take(rows), take(rows));
        let (result_sums, prediction_sums) = (take(rows * LINE).as_chunks_mut().0, take(rows * LINE).as_chunks_mut().0);
        Self { state, decays, gates, columns: Columns { changes, results, predictions, result_sums, prediction_sums } }
    }
}

fn advance(routines: &RecurrenceRoutines, is_scan: bool, part: &mut StateRows<'_>, memory: &mut Memory<'_>) {
    let Memory { state, decays, columns, gates } = memory;
    let (count, len, tokens) = (part.count(), decays.len(), part.tokens());
    let state = &mut state[..count.next_multiple_of(TOGETHER) * len];
    part.load(&mut state[..count * len]);
    // The rows that only fill a group or a vector are zeros, since what the scratch held could be denormal.
    state[count * len..].fill(0.0);
    columns.changes.fill(0.0);
    for sums in [&mut columns.result_sums, &mut columns.prediction_sums] {
        sums[count..count.next_multiple_of(LINE)].fill([0.0; _]);
    }
    if let Some(snapshot) = part.snapshot(0) {
        part.save(snapshot, &state[..count * len]);
    }

    let (queries, keys, values) = (part.queries(), part.keys(), part.values());
    let mut gates = Gates::new(routines.activate, is_scan, part, gates);
    let scale = if is_scan { 1.0 } else { 1.0 / (len as f32).sqrt() };
    let operands = |token: usize, next: usize| Operands {
        key: keys.row(token).as_chunks().0,
        query: queries.row(token).as_chunks().0,
        next_key: keys.row(next).as_chunks().0,
        next_decays: &[],
    };
    let mut is_started = false;
    for token in 0..tokens {
        if token + TOKENS_AHEAD < tokens {
            let lines =
                [queries, keys, values].into_iter().flat_map(|rows| rows.row(token + TOKENS_AHEAD).chunks(LINE));
            lines.for_each(|line| prefetch_line(line.as_ptr().cast()));
        }
        if !is_started {
            gates.write_decays(token, decays);
            let operands = Operands { next_decays: decays.as_chunks().0, ..operands(token, token) };
            routines.sweeps[0][usize::from(!is_scan)](state.as_chunks_mut().0, &operands, columns);
        }
        let rate = gates.rate(token);
        for ((change, value), prediction) in
            columns.changes.iter_mut().zip(values.row(token)).zip(&*columns.predictions)
        {
            *change = if is_scan { value * rate } else { (value - prediction) * rate };
        }
        // A state that is saved must not have begun to decay for the next token.
        let snapshot = part.snapshot(token + 1);
        is_started = token + 1 < tokens && snapshot.is_none();
        if is_started {
            gates.write_decays(token + 1, decays)
        } else {
            decays.fill(1.0)
        }
        let operands =
            Operands { next_decays: decays.as_chunks().0, ..operands(token, token + usize::from(is_started)) };
        routines.sweeps[1][usize::from(is_started && !is_scan)](state.as_chunks_mut().0, &operands, columns);

        let results = &mut columns.results[..count];
        results.iter_mut().for_each(|result| *result *= scale);
        part.store(token, results);
        if let Some(snapshot) = snapshot {
            part.save(snapshot, &state[..count * len]);
        }
    }
}
