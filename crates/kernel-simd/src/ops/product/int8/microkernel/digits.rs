//! Codes of eight bits on an instruction set whose sums have 16, for few rows.
//!
//! Two products of whole bytes can overflow 16 bits. So each activation is cut into two digits from −8 to 8, in base
//! 16, with a chain for each. The codes stay bytes, so they cost next to nothing to decode.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::accumulators::{Accumulators, ByteMethod, Method, RunOf, VectorOf};
use super::steps::Steps;
use crate::decode::shape::{RUN, RUNS_IN_CHUNK, STEPS_IN_CHUNK, STEPS_IN_RUN};
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::memory::write;
use crate::ops::product::int8::record::{PairSums, Record, RecordKey};
use crate::ops::product::int8::rounding::Rounded;
use crate::weights::decoded::Bytes;

const BASE: u8 = 16;
const _: () = assert!(STEPS_IN_RUN * 2 * 255 * (BASE as usize / 2) <= i16::MAX as usize, "a run is one chain");

pub(crate) struct Digits<D, const SPAN: usize>(PhantomData<D>);

impl<D: ByteDot, const SPAN: usize> Method for Digits<D, SPAN> {
    type Dot = D;
    type Record = DigitRecord;
    type Codes = Bytes;
    const SPAN: usize = SPAN;
    const GROUP: usize = RUN;
    /// Each sum is two chains, and the operands need some registers too.
    const MAX_SUMS: usize = (D::Lanes::REGISTERS - 8) / 2;

    #[inline(always)]
    fn add_run<const ROWS: usize, const STRIPS: usize>(
        acc: &mut Accumulators<'_, Self, ROWS, STRIPS>,
        run: usize,
        codes: [&RunOf<Self>; STRIPS],
    ) {
        Self::add_steps(acc, run, codes);
    }
}

impl<D: ByteDot, const SPAN: usize> ByteMethod for Digits<D, SPAN> {
    #[inline(always)]
    fn add_steps<const ROWS: usize, const STRIPS: usize>(
        acc: &mut Accumulators<'_, Self, ROWS, STRIPS>,
        run: usize,
        mut codes: impl Steps<VectorOf<Self>, STRIPS>,
    ) {
        let (dot, l, records) = (acc.dot, acc.dot.lanes(), acc.records);
        let (mut lows, mut highs) = ([[dot.start(0); STRIPS]; ROWS], [[dot.start(0); STRIPS]; ROWS]);
        for row in 0..ROWS {
            highs[row] = [dot.start(records[row].starts[run]); STRIPS];
        }
        macro_rules! steps {
            ($($step:literal)*) => {$(
                let (step, codes_now) = (STEPS_IN_RUN * run + $step, codes.step::<$step>());
                for row in 0..ROWS {
                    acc.add_step(&mut lows[row], codes_now, &records[row].low.values, step);
                    acc.add_step(&mut highs[row], codes_now, &records[row].high, step);
                }
            )*};
        }
        steps!(0 1 2 3 4 5 6 7);
        let mut totals = Accumulators::<Self, ROWS, STRIPS>::zeros();
        for strip in 0..STRIPS {
            // A scale for sums of 16 bits is the same i16 twice.
            let low_scale = if const { Self::LARGE } { acc.scales[strip].groups[run] } else { l.splat(0x0001_0001) };
            let high_scale = l.mul16(low_scale, l.splat(u32::from(BASE) * 0x0001_0001));
            for row in 0..ROWS {
                let low = dot.scaled_total(lows[row][strip], low_scale);
                totals[row][strip] = l.add32(low, dot.scaled_total(highs[row][strip], high_scale));
                if const { Self::LARGE } {
                    acc.integers[row][strip] = l.pin(l.add32(acc.integers[row][strip], totals[row][strip]));
                }
            }
        }
        if const { !Self::LARGE } {
            acc.finish_group(run, run, &totals);
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct DigitRecord {
    /// With the low digits in place of the values.
    low: Rounded,
    /// For each run's chain of high digits.
    starts: [u32; RUNS_IN_CHUNK],
    high: [u32; STEPS_IN_CHUNK],
}

impl Record for DigitRecord {
    const KEEPS_VALUES: bool = false;

    #[inline(always)]
    fn rounded(&self) -> &Rounded {
        &self.low
    }

    #[inline(always)]
    fn complete<D: ByteDot>(&mut self, dot: D, key: &RecordKey) {
        const ONES: u32 = 0x0101_0101;
        // The high digits count 16 times, so their chain takes out the zero point with a sixteenth of it.
        PairSums::of(&self.low.values).starts::<D>(key.zero / BASE, &mut self.starts);
        let l = dot.lanes();
        let minus_eight = l.splat(0xf8 * ONES);
        for at in (0..STEPS_IN_CHUNK).step_by(D::Lanes::LANES) {
            let raised = l.xor(l.load(cast_slice(&self.low.values[at..])), l.splat(0x80 * ONES));
            let low = l.xor(l.mask(raised, 15 * ONES), l.splat(8 * ONES));
            let high = l.add8(l.field(raised, 4, 15 * ONES), l.field(raised, 3, ONES));
            write(cast_slice_mut(&mut self.low.values[at..]), l.add8(low, minus_eight));
            write(cast_slice_mut(&mut self.high[at..]), l.add8(high, minus_eight));
        }
    }
}
