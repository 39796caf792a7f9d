//! The plain method: add a *chain* of steps in the dot product's own sums, and then widen it.
//!
//! ```text
//! for each chain of a run             as many steps as cannot overflow
//!   start from −zero · Σa             from the record
//!   for each step: add codes · a      one broadcast for each row
//!   widen to i32                      in a large span, by multiplying with the group's scale
//! ```

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::accumulators::{Accumulators, ByteMethod, Method, RunOf, VectorOf};
use super::steps::Steps;
use crate::decode::shape::{CHUNK, Codes, RUN, RUNS_IN_CHUNK, STEP, STEPS_IN_CHUNK, STEPS_IN_RUN, Shape};
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::ops::product::int8::record::{PairSums, Record, RecordKey};
use crate::ops::product::int8::rounding::Rounded;
use crate::weights::decoded::Bytes;

/// The steps in a chain of `D`, or `None` if one step could overflow.
pub(crate) const fn steps<D: ByteDot>(shape: Shape) -> Option<usize> {
    /// Each half of a 16-bit sum gains at most `2 · 127 · code` a step. Additions wrap, so with a zero point only the
    /// finished chain has to fit.
    const STEPS_TIMES_CODE: usize = 129;
    const _: () = assert!(2 * 127 * STEPS_TIMES_CODE <= i16::MAX as usize);

    let group = shape.group / STEP;
    let fitting = match shape.codes {
        _ if D::WIDE_SUMS => group,
        Codes::Plain(max) | Codes::Centred(max) => 1 << (STEPS_TIMES_CODE / max).ilog2(),
        Codes::Signed if D::Lanes::SIGNED_CODES => 1,
        Codes::Signed => return None,
    };
    Some(if fitting < group { fitting } else { group })
}

/// The steps in a *short* chain, if a group is at most two of them. Its wide sum fits 16 bits, so one instruction scales
/// it and adds it, where Intel's cores take three for a sum of 32 bits.
pub(crate) const fn short_steps<D: ByteDot>(shape: Shape) -> Option<usize> {
    const STEPS_TIMES_CODE: usize = 64;
    const _: () = assert!(STEP * 127 * STEPS_TIMES_CODE <= i16::MAX as usize);

    let (Codes::Plain(max) | Codes::Centred(max)) = shape.codes else { return None };
    let (group, fitting) = (shape.group / STEP, 1 << (STEPS_TIMES_CODE / max).ilog2());
    if !(D::FUSES_DOT16 && shape.is_large() && 2 * fitting >= group) {
        return None;
    }
    Some(if fitting < group { fitting } else { group })
}

/// Chains of `STEPS` steps, with records of type `R`.
pub(crate) struct Chains<D, R, const SPAN: usize, const GROUP: usize, const STEPS: usize, const SHORT: bool = false>(
    PhantomData<(D, R)>,
);

impl<D: ByteDot, R: Record, const SPAN: usize, const GROUP: usize, const STEPS: usize, const SHORT: bool> Method
    for Chains<D, R, SPAN, GROUP, STEPS, SHORT>
{
    type Dot = D;
    type Record = R;
    type Codes = Bytes;
    const SPAN: usize = SPAN;
    const GROUP: usize = GROUP;

    #[inline(always)]
    fn add_run<const ROWS: usize, const STRIPS: usize>(
        acc: &mut Accumulators<'_, Self, ROWS, STRIPS>,
        run: usize,
        codes: [&RunOf<Self>; STRIPS],
    ) {
        Self::add_steps(acc, run, codes);
    }
}

impl<D: ByteDot, R: Record, const SPAN: usize, const GROUP: usize, const STEPS: usize, const SHORT: bool> ByteMethod
    for Chains<D, R, SPAN, GROUP, STEPS, SHORT>
{
    #[inline(always)]
    fn add_steps<const ROWS: usize, const STRIPS: usize>(
        acc: &mut Accumulators<'_, Self, ROWS, STRIPS>,
        run: usize,
        mut codes: impl Steps<VectorOf<Self>, STRIPS>,
    ) {
        let (mut chains, mut totals) = ([[acc.dot.start(0); STRIPS]; ROWS], Zeroable::zeroed());
        macro_rules! steps {
            ($($step:literal)*) => {
                $(Self::add_step::<$step, ROWS, STRIPS>(acc, run, codes.step::<$step>(), &mut chains, &mut totals);)*
            };
        }
        steps!(0 1 2 3 4 5 6 7);
    }
}

impl<D: ByteDot, R: Record, const SPAN: usize, const GROUP: usize, const STEPS: usize, const SHORT: bool>
    Chains<D, R, SPAN, GROUP, STEPS, SHORT>
{
    /// Adds a run's `NTH` step to the chains. A finished chain is widened, and a finished group is scaled.
    #[inline(always)]
    fn add_step<const NTH: usize, const ROWS: usize, const STRIPS: usize>(
        acc: &mut Accumulators<'_, Self, ROWS, STRIPS>,
        run: usize,
        codes: [VectorOf<Self>; STRIPS],
        chains: &mut [[D::Sum; STRIPS]; ROWS],
        totals: &mut [[VectorOf<Self>; STRIPS]; ROWS],
    ) {
        let (dot, l) = (acc.dot, acc.dot.lanes());
        for row in 0..ROWS {
            let record = &acc.records[row];
            if const { NTH.is_multiple_of(STEPS) } {
                chains[row] = [dot.start(record.start(run * (STEPS_IN_RUN / STEPS) + NTH / STEPS)); STRIPS];
            }
            acc.add_step(&mut chains[row], codes, &record.rounded().values, STEPS_IN_RUN * run + NTH);
        }
        let group = run * (RUN / GROUP) + NTH * STEP / GROUP;
        if const { (NTH + 1).is_multiple_of(STEPS) } {
            for strip in 0..STRIPS {
                let scale = acc.scales[strip].groups[group];
                for row in 0..ROWS {
                    if const { SHORT } {
                        let (sum, scale) = (dot.total(chains[row][strip]), l.mask(scale, 0xffff));
                        acc.integers[row][strip] = l.pin(dot.add_dot16(acc.integers[row][strip], sum, scale));
                    } else if const { Self::LARGE } {
                        let scaled = dot.scaled_total(chains[row][strip], scale);
                        acc.integers[row][strip] = l.pin(l.add32(acc.integers[row][strip], scaled));
                    } else {
                        totals[row][strip] = l.add32(totals[row][strip], dot.total(chains[row][strip]));
                    }
                }
            }
        }
        if const { ((NTH + 1) * STEP).is_multiple_of(GROUP) && !Self::LARGE } {
            acc.finish_group(run, group, totals);
            *totals = Zeroable::zeroed();
        }
    }
}

/// Signed codes need nothing taken out.
impl Record for Rounded {
    #[inline(always)]
    fn rounded(&self) -> &Rounded {
        self
    }

    #[inline(always)]
    fn complete<D: ByteDot>(&mut self, _: D, _: &RecordKey) {}
}

/// For codes with minimums.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WithSums {
    rounded: Rounded,
    sums: [u32; RUNS_IN_CHUNK],
}

impl WithSums {
    #[inline(always)]
    fn sum_groups<const GROUPS: usize>(&mut self) {
        const { assert!(CHUNK / GROUPS * 127 <= i16::MAX as usize) };
        let sums = PairSums::<GROUPS>::of(&self.rounded.values);
        for (group, out) in bytemuck::cast_slice_mut::<u32, i16>(&mut self.sums)[..GROUPS].iter_mut().enumerate() {
            *out = sums.total(group) as i16;
        }
    }
}

impl Record for WithSums {
    const HAS_SUMS: bool = true;

    #[inline(always)]
    fn rounded(&self) -> &Rounded {
        &self.rounded
    }

    #[inline(always)]
    fn complete<D: ByteDot>(&mut self, _: D, key: &RecordKey) {
        if key.span == RUN {
            let sums = PairSums::<RUNS_IN_CHUNK>::of(&self.rounded.values);
            for run in 0..RUNS_IN_CHUNK {
                self.sums[run] = (sums.total(run) as f32).to_bits();
            }
        } else if key.group == RUN {
            self.sum_groups::<{ CHUNK / RUN }>();
        } else {
            self.sum_groups::<{ 2 * CHUNK / RUN }>();
        }
    }

    #[inline(always)]
    fn sum(&self, index: usize) -> u32 {
        self.sums[index]
    }
}

/// Defines the record for codes with a zero point, for each length of chain. `Pod` cannot be derived for a generic one.
macro_rules! with_starts {
    ($($name:ident: $steps:literal),*) => {$(
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        pub(crate) struct $name {
            rounded: Rounded,
            starts: [u32; STEPS_IN_CHUNK / $steps],
        }

        impl Record for $name {
            #[inline(always)]
            fn rounded(&self) -> &Rounded {
                &self.rounded
            }

            #[inline(always)]
            fn complete<D: ByteDot>(&mut self, _: D, key: &RecordKey) {
                PairSums::of(&self.rounded.values).starts::<D>(key.zero, &mut self.starts);
            }

            #[inline(always)]
            fn start(&self, chain: usize) -> u32 {
                self.starts[chain]
            }
        }
    )*};
}
with_starts!(StartsEvery2: 2, StartsEvery4: 4, StartsEvery8: 8);
