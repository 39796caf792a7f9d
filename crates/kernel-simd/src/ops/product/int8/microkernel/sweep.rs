//! Running microkernels down the rows of activations, over one decoded chunk of a panel.

use super::accumulators::{Accumulators, Method, RunOf, VectorOf};
use crate::blocking::prefetch::{Prefetcher, prefetch};
use crate::blocking::sums::Sums;
use crate::decode::shape::RUNS_IN_CHUNK;
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::decoded::DecodedStrip;

/// Multiplies some runs of a decoded panel by one record for each row of sums. It reports one unit of work for each run
/// of each row.
pub(crate) type Sweep = fn(&[u8], usize, &[u32], Sums<'_>, Prefetcher);

/// Uses microkernels of `ROWS` rows, and shorter ones for the rest.
pub(crate) fn sweep<M: Method, const ROWS: usize, const STRIPS: usize>(
    decoded: &[u8],
    runs: usize,
    records: &[u32],
    sums: Sums<'_>,
    prefetcher: Prefetcher,
) {
    let dot = M::Dot::detected();
    dot.enter(
        #[inline(always)]
        move || {
            let mut strips = [DecodedStrip::of(decoded, 0); STRIPS];
            unroll!(strip < STRIPS, strips[strip] = DecodedStrip::of(decoded, strip));
            let records = bytemuck::cast_slice(records);
            let mut rows = RowsLeft::<M, STRIPS> { dot, strips, runs, records, sums, first: 0, prefetcher };
            if const { ROWS * STRIPS <= M::MAX_SUMS } {
                rows.take_microkernels::<ROWS>();
            }
            if const { 4 < ROWS && 4 * STRIPS <= M::MAX_SUMS } {
                rows.take_microkernels::<4>();
            }
            if const { 2 < ROWS } {
                rows.take_microkernels::<2>();
            }
            rows.take_microkernels::<1>();
        },
    );
}

struct RowsLeft<'a, M: Method, const STRIPS: usize> {
    dot: M::Dot,
    strips: [DecodedStrip<'a, VectorOf<M>, RunOf<M>>; STRIPS],
    runs: usize,
    records: &'a [M::Record],
    sums: Sums<'a>,
    first: usize,
    prefetcher: Prefetcher,
}

impl<M: Method, const STRIPS: usize> RowsLeft<'_, M, STRIPS> {
    /// Runs the microkernel of `ROWS` rows for as long as that many are left.
    #[inline(always)]
    fn take_microkernels<const ROWS: usize>(&mut self) {
        let mut scales = [self.strips[0].scales; STRIPS];
        unroll!(strip < STRIPS, scales[strip] = self.strips[strip].scales);
        while self.first + ROWS <= self.sums.rows() {
            let records = &self.records[self.first..];
            let mut acc =
                Accumulators::<M, ROWS, STRIPS>::new(self.dot, scales, records, self.sums.vectors(self.first));
            for run in 0..if M::LARGE { RUNS_IN_CHUNK } else { self.runs.min(RUNS_IN_CHUNK) } {
                self.prefetcher.advance_short(ROWS);
                if const { M::PREFETCH_RECORDS } {
                    let share = ROWS * size_of::<M::Record>() / RUNS_IN_CHUNK;
                    prefetch(records.as_ptr().wrapping_add(ROWS).cast::<u8>().wrapping_add(run * share), share);
                }
                let run = run % RUNS_IN_CHUNK;
                let mut codes = [&self.strips[0].runs[run]; STRIPS];
                unroll!(strip < STRIPS, codes[strip] = &self.strips[strip].runs[run]);
                M::add_run(&mut acc, run, codes);
            }
            acc.finish();
            self.first += ROWS;
        }
    }
}
