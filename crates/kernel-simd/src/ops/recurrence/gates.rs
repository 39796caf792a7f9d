//! Each token's rate and decays. Where a token has one of each, a batch of tokens shares a vector's worth of work.

use std::ops::Range;

use kernel_api::{Activation, StateRows};

use crate::ops::functions::{Activate, LINE, Line};

/// The most tokens that are worked out at a time.
pub(super) const BATCH: usize = 32;

/// For each token of a batch: the delta rule's strength or the scan's Δ, and what the state is multiplied by. That is
/// one line of equal values, or a line for each line of a key.
pub(super) struct Gates<'a> {
    pub(super) rates: &'a mut [f32],
    pub(super) decays: &'a mut [Line],
    /// Room for a batch.
    pub(super) spare: &'a mut [f32],
}

impl Gates<'_> {
    /// Gives the lines of decays that each token has.
    pub(super) fn fill(
        &mut self,
        activate: Activate,
        is_scan: bool,
        part: &StateRows<'_>,
        tokens: Range<usize>,
    ) -> usize {
        let (gates, given, padded) = (part.decays(), part.rates(), tokens.len().next_multiple_of(LINE));
        let rates = &mut self.rates[..padded];
        rates.fill(0.0);
        rates.iter_mut().zip(tokens.clone()).for_each(|(rate, token)| *rate = given.row(token)[0]);
        if is_scan {
            activate(Activation::Softplus, rates);
        }
        let factors = rates.iter().map(|&rate| if is_scan { rate } else { 1.0 }).zip(tokens.clone());
        if gates.row_len() == 1 {
            let each = &mut self.spare[..padded];
            each.fill(0.0);
            each.iter_mut().zip(factors).for_each(|(each, (factor, token))| *each = factor * gates.row(token)[0]);
            activate(Activation::Exp, each);
            self.decays.iter_mut().zip(&each[..tokens.len()]).for_each(|(line, &decay)| *line = [decay; LINE]);
            return 1;
        }
        let decays = &mut self.decays.as_flattened_mut()[..tokens.len() * gates.row_len()];
        for (decays, (factor, token)) in decays.chunks_exact_mut(gates.row_len()).zip(factors) {
            decays.iter_mut().zip(gates.row(token)).for_each(|(decay, gate)| *decay = factor * gate);
        }
        activate(Activation::Exp, decays);
        gates.row_len() / LINE
    }
}
