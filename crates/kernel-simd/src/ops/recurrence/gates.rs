//! Each token's rate and decays. Where a token has one of each, a batch of tokens shares a vector's worth of work.

use std::ops::Range;

use kernel_api::{Activation, FloatRows, StateRows};

use crate::ops::functions::{Activate, LINE};

/// The tokens that are worked out at a time.
pub(super) const BATCH: usize = 64;

pub(super) struct Gates<'a> {
    activate: Activate,
    is_scan: bool,
    gates: FloatRows<'a>,
    given_rates: FloatRows<'a>,
    tokens: usize,
    /// The tokens that the next two hold.
    batch: Range<usize>,
    rates: &'a mut [f32],
    decays: &'a mut [f32],
}

impl<'a> Gates<'a> {
    /// `scratch` has room for two batches.
    pub(super) fn new(activate: Activate, is_scan: bool, part: &StateRows<'a>, scratch: &'a mut [f32]) -> Self {
        let ((rates, decays), tokens) = (scratch.split_at_mut(BATCH), part.tokens());
        Self { activate, is_scan, gates: part.decays(), given_rates: part.rates(), tokens, batch: 0..0, rates, decays }
    }

    /// The delta rule's strength, or the scan's Δ.
    pub(super) fn rate(&mut self, token: usize) -> f32 {
        let place = self.place_of(token);
        self.rates[place]
    }

    /// Writes what each channel of the state is multiplied by.
    pub(super) fn write_decays(&mut self, token: usize, out: &mut [f32]) {
        let place = self.place_of(token);
        if self.gates.row_len() == 1 {
            return out.fill(self.decays[place]);
        }
        let factor = if self.is_scan { self.rates[place] } else { 1.0 };
        out.iter_mut().zip(self.gates.row(token)).for_each(|(out, gate)| *out = factor * gate);
        (self.activate)(Activation::Exp, out);
    }

    #[inline]
    fn place_of(&mut self, token: usize) -> usize {
        if !self.batch.contains(&token) {
            self.start_batch(token);
        }
        token - self.batch.start
    }

    fn start_batch(&mut self, first: usize) {
        self.batch = first..self.tokens.min(first + BATCH);
        let padded = self.batch.len().next_multiple_of(LINE);
        let (rates, decays) = (&mut self.rates[..padded], &mut self.decays[..padded]);
        for (rows, out) in [(self.given_rates, &mut *rates), (self.gates, &mut *decays)] {
            out.fill(0.0);
            out.iter_mut().zip(self.batch.clone()).for_each(|(out, token)| *out = rows.row(token)[0]);
        }
        if self.is_scan {
            (self.activate)(Activation::Softplus, rates);
            decays.iter_mut().zip(&*rates).for_each(|(decay, rate)| *decay *= rate);
        }
        (self.activate)(Activation::Exp, decays);
    }
}
