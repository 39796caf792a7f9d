//! Codes of eight bits on an instruction set whose sums have 16, for many rows.
//!
//! Codes and activations are widened to 16 bits, for Winograd's inner product. `(w₀ + a₁)(w₁ + a₀)` is the two products
//! that are wanted, plus `w₀w₁` and `a₀a₁`. Those depend on one side each, so they are summed in advance and taken out
//! once for a run. That halves the multiplications, which few pipes can do, and pays if many rows share the widening.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::accumulators::{Accumulators, Method, RunOf};
use crate::decode::decoder::Decoder;
use crate::decode::shape::{CHUNK, RUN, RUNS_IN_CHUNK, STEPS_IN_CHUNK, STEPS_IN_RUN};
use crate::isa::dot::{ByteDot, WHOLE_LANE};
use crate::isa::lanes::Lanes;
use crate::isa::memory::{vector_struct, write};
use crate::isa::unroll::unroll;
use crate::ops::product::int8::record::{Record, RecordKey, run_sums};
use crate::ops::product::int8::rounding::{Rounded, SHIFTER};
use crate::weights::decoded::CodeForm;

const _: () = assert!(RUN * 255 * 255 < 1 << 22, "a run's sums stay where the shifter converts them");

pub(crate) struct Winograd<D, const SPAN: usize>(PhantomData<D>);

impl<D: ByteDot, const SPAN: usize> Method for Winograd<D, SPAN> {
    type Dot = D;
    type Record = WideRecord;
    type Codes = Widened;
    const SPAN: usize = SPAN;
    const GROUP: usize = RUN;
    const SCALE_BYTES: [u8; 4] = WHOLE_LANE;
    const PREFETCH_RECORDS: bool = true;

    #[inline(always)]
    fn add_run<const ROWS: usize, const STRIPS: usize>(
        acc: &mut Accumulators<'_, Self, ROWS, STRIPS>,
        run: usize,
        codes: [&RunOf<Self>; STRIPS],
    ) {
        let (l, records) = (acc.dot.lanes(), acc.records);
        let mut starts = [l.zero(); STRIPS];
        unroll!(strip < STRIPS, starts[strip] = codes[strip].own_term[0]);
        let mut totals = [starts; ROWS];
        unroll!(step < STEPS_IN_RUN, {
            let (mut evens, mut odds, at) = (starts, starts, STEPS_IN_RUN * run + step);
            for strip in 0..STRIPS {
                (evens[strip], odds[strip]) = (codes[strip].even[step], codes[strip].odd[step]);
            }
            for row in 0..ROWS {
                let (even, odd) = (l.splat(records[row].even.values[at]), l.splat(records[row].odd[at]));
                // Like operations go together, which a core then spreads better over its pipes.
                let (mut left, mut right) = (evens, odds);
                for strip in 0..STRIPS {
                    left[strip] = l.pin(l.add16(evens[strip], odd));
                    right[strip] = l.pin(l.add16(odds[strip], even));
                }
                for strip in 0..STRIPS {
                    left[strip] = l.pin(l.dot16(left[strip], right[strip]));
                }
                for strip in 0..STRIPS {
                    totals[row][strip] = l.pin(l.add32(totals[row][strip], left[strip]));
                }
            }
        });
        let scales = acc.float_scales(run, run);
        unroll!(row < ROWS, {
            let (mut totals, own_term) = (totals[row], l.splat(records[row].own_terms[run]));
            for strip in 0..STRIPS {
                if const { Self::LARGE } {
                    let scaled = l.mul32(l.add32(totals[strip], own_term), acc.scales[strip].groups[run]);
                    acc.integers[row][strip] = l.add32(acc.integers[row][strip], scaled);
                } else {
                    // Both are raised by `SHIFTER`, so one subtraction of floats also converts the sum, exactly.
                    totals[strip] = l.sub(totals[strip], own_term);
                }
            }
            if const { !Self::LARGE } {
                acc.float_step(row, run, &scales, totals, totals);
            }
        });
    }
}

vector_struct! {
    /// One run's codes as i16.
    pub(crate) struct WideRun<V> {
        even: [V; STEPS_IN_RUN],
        odd: [V; STEPS_IN_RUN],
        /// `−Σ w₀w₁`, raised by `SHIFTER` in a small span.
        own_term: [V; 1],
    }
}

pub(crate) struct Widened;

impl CodeForm for Widened {
    type Run<V: Pod> = WideRun<V>;

    #[inline(always)]
    fn convert<L: Lanes, F: Decoder>(l: L, codes: [L::V; STEPS_IN_RUN], out: &mut WideRun<L::V>) {
        let mut own_term = l.zero();
        for step in 0..STEPS_IN_RUN {
            let [even, odd] = l.split_bytes(codes[step]);
            (out.even[step], out.odd[step]) = (even, odd);
            own_term = l.add32(own_term, l.dot16(even, odd));
        }
        let raise = if const { F::SHAPE.is_large() } { 0 } else { SHIFTER.to_bits() };
        out.own_term = [l.add32(l.xor(own_term, l.splat(u32::MAX)), l.splat(raise + 1))];
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WideRecord {
    /// With the even values, as i16, in place of all.
    even: Rounded,
    /// For each run: `−Σ a₀a₁` in a large span, and in a small one `Σ a₀a₁` raised by `SHIFTER`.
    own_terms: [u32; RUNS_IN_CHUNK],
    odd: [u32; STEPS_IN_CHUNK],
}

impl Record for WideRecord {
    const KEEPS_VALUES: bool = false;

    #[inline(always)]
    fn rounded(&self) -> &Rounded {
        &self.even
    }

    #[inline(always)]
    fn complete<D: ByteDot>(&mut self, dot: D, key: &RecordKey) {
        let (l, mut products) = (dot.lanes(), [0; STEPS_IN_CHUNK]);
        for at in (0..STEPS_IN_CHUNK).step_by(D::Lanes::LANES) {
            let [even, odd] = l.split_bytes(l.load(cast_slice(&self.even.values[at..])));
            write(cast_slice_mut(&mut self.even.values[at..]), even);
            write(cast_slice_mut(&mut self.odd[at..]), odd);
            write(cast_slice_mut(&mut products[at..]), l.dot16(even, odd));
        }
        for (out, sum) in self.own_terms.iter_mut().zip(run_sums(&products)) {
            *out = if key.span == CHUNK { sum.wrapping_neg() } else { sum.wrapping_add(SHIFTER.to_bits()) };
        }
    }
}
