//! The gated delta rule and the selective scan, as the manual's guarantees write them.

use std::sync::Arc;

use kernel_api::{
    Error, Executor, FamilyKernel, Offer, Operation, Recurrence, RecurrenceCall, RecurrenceFamily, Row, Scope, Serving,
    StateRows,
};

use crate::functions::{exp, softplus, tree};
use crate::fused::{Fma, madd, with_fma};
use crate::request::Request;

const SOURCE: &str = "crates/kernel-scalar/src/ops/recurrence.rs";

/// The rows of a state that share the exponentials of a token's gates.
const ROWS: usize = 32;

pub(super) const OFFER: Offer<Request> = Offer::new(&RecurrenceFamily::descriptors(SOURCE), |_, request| {
    Arc::new(Serving::new(TokenByToken(request.fma())))
});

struct TokenByToken(Option<Fma>);

impl FamilyKernel<RecurrenceFamily> for TokenByToken {
    fn run(&self, call: &mut RecurrenceCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        let (is_scan, len) = (call.inputs().operation() == Operation::SelectiveScan, call.inputs().key_length());
        call.for_each_part(ROWS, len.saturating_mul(ROWS + 1), scope, executor, &|part, scratch| {
            let (decays, state) = scratch.split_at_mut(len);
            let state = &mut state[..part.count() * len];
            with_fma!(self.0, advance(is_scan, part, state, decays));
        })
    }

    fn accepts(&self, inputs: &Recurrence<'_>) -> Result<(), Error> {
        inputs.require_rows()
    }
}

#[inline(always)]
fn advance<const FUSED: bool>(is_scan: bool, part: &mut StateRows<'_>, state: &mut [f32], decays: &mut [f32]) {
    let len = decays.len();
    let scale = if is_scan { 1.0 } else { 1.0 / (len.max(1) as f32).sqrt() };
    part.load(state);
    save_if_due(part, 0, state);
    for token in 0..part.tokens() {
        let (query, key, gates) = (part.queries().row(token), part.keys().row(token), part.decays().row(token));
        let rate = part.rates().row(token)[0];
        let rate = if is_scan { softplus::<FUSED>(rate) } else { rate };
        for (decay, &gate) in decays.iter_mut().zip(gates.iter().cycle()) {
            *decay = exp::<FUSED>(if is_scan { rate * gate } else { gate });
        }
        let mut results = [0.0; ROWS];
        for (index, &value) in part.values().row(token).iter().enumerate() {
            let row = &mut state[index * len..][..len];
            row.iter_mut().zip(&*decays).for_each(|(entry, decay)| *entry *= decay);
            let change = if is_scan { value * rate } else { (value - dot::<FUSED>(row, key)) * rate };
            for (entry, &key) in row.iter_mut().zip(key) {
                *entry = madd::<FUSED>(key, change, *entry);
            }
            results[index] = dot::<FUSED>(row, query) * scale;
        }
        part.store(token, &results[..part.count()]);
        save_if_due(part, token + 1, state);
    }
}

fn save_if_due(part: &mut StateRows<'_>, done: usize, state: &[f32]) {
    if let Some(snapshot) = part.snapshot(done) {
        part.save(snapshot, state);
    }
}

#[inline(always)]
fn dot<const FUSED: bool>(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; Row::LINE];
    for (a, b) in a.chunks(Row::LINE).zip(b.chunks(Row::LINE)) {
        for (sum, (&a, &b)) in sums.iter_mut().zip(a.iter().zip(b)) {
            *sum = madd::<FUSED>(a, b, *sum);
        }
    }
    tree(sums)
}
