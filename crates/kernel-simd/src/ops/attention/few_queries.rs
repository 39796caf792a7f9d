//! Attention for few queries of one key head, as in generation. Memory sets the pace.
//!
//! ```text
//! for each segment              while the next one is prefetched into L2
//!   for each sheet of keys      in place if F16 or F32, else decoded into L1
//!     score the queries         transposed in registers: a position in each lane
//!   hide, and weigh
//!   for each sheet of values    likewise
//!     mix them                  an element in each lane
//!   merge
//! ```

use std::ops::Range;

use kernel_api::QueryBlock;

use super::few_microkernels::{DenseRows, FewQueriesMicrokernels, MICROKERNEL_QUERIES, ScoreRow};
use super::job::{Job, SHEETS};
use super::partial;
use super::scratch::ScratchSplitter;
use super::segment::{ListedOffsets, SegmentRows, is_finite, sheet_positions};
use super::sheet::{Line, SHEET, SheetColumn};
use super::visibility::{Positions, SEGMENT, Visibility, extent, positions_in};
use crate::blocking::pieces;
use crate::blocking::prefetch::{ListedPlan, SharePrefetcher};

/// The most queries that are attended at once.
pub(super) const MAX_QUERIES: usize = 64;

/// Some queries of one key head.
pub(super) struct ScaledQueries<'a> {
    pub(super) key_head: usize,
    pub(super) queries: Range<usize>,
    /// What [`Job::scale_queries`] makes of them.
    pub(super) scaled: &'a [Line],
}

/// One thread's scratch for scoring and mixing single segments.
pub(super) struct FewQueriesSegment<'a> {
    job: &'a Job<'a>,
    sheet: &'a mut [SheetColumn],
    scores: &'a mut [ScoreRow],
    seen: &'a mut [Positions],
}

impl<'a> FewQueriesSegment<'a> {
    /// With room for `most` queries.
    pub(super) fn in_scratch(job: &'a Job<'a>, most: usize, scratch: &mut ScratchSplitter<'a>) -> Self {
        let sheet = scratch.take(1, job.keys.columns.max(job.partial_lines - 1));
        // The mix reads columns that no row is decoded to. Left as they are, they could hold denormals.
        sheet.iter_mut().skip(job.values.columns).for_each(bytemuck::write_zeroes);
        let scores = scratch.take(1, most.next_multiple_of(MICROKERNEL_QUERIES));
        Self { job, sheet, scores, seen: scratch.take(1, most) }
    }

    /// Writes each query's partial result over one segment, and says whether any sees it. `next` is the key head and
    /// the segment that will be asked for next.
    pub(super) fn attend(
        &mut self,
        few: &ScaledQueries<'_>,
        segment: usize,
        next: Option<(usize, usize)>,
        partials: &mut [Line],
    ) -> bool {
        let (job, &ScaledQueries { key_head, ref queries, scaled }) = (self.job, few);
        let (count, lines) = (queries.len(), job.partial_lines);
        let visibility = Visibility::new(job.inputs, job.tokens(queries), segment, self.seen);
        partials[..count * lines].chunks_exact_mut(lines).for_each(partial::clear);
        if visibility.by_any == 0 {
            return false;
        }
        let ([keys, values], positions) = (job.rows(key_head, segment), extent(visibility.by_any));
        let sheets = positions.start / SHEET..positions.end.div_ceil(SHEET);
        let [next_keys, next_values] = match next {
            Some((key_head, segment)) => job.rows(key_head, segment).map(|rows| rows.prefetch_plan(0..SEGMENT)),
            None => [values.prefetch_plan(positions.clone()), values.prefetch_plan(0..0)],
        };
        let mut passes = SheetPasses { job, sheet: self.sheet, visibility: &visibility, sheets: sheets.clone() };

        passes.score(keys, next_keys, scaled, &mut self.scores[..count]);
        let scored = sheets.start * SHEET..sheets.end * SHEET;
        let each_query = job.tokens_and_heads(key_head, queries).zip(partials.chunks_exact_mut(lines));
        for ((who, partial), scores) in each_query.zip(self.scores.iter_mut()) {
            if let Some(cap) = job.inputs.soft_cap() {
                (job.routines.soft_cap)(&mut scores[scored.clone()], cap);
            }
            visibility.adjust(job.inputs, who, positions_in(scored.clone()), (scores, 1));
            partial::parts(partial).0.maximum = (job.routines.weigh_few)(&mut scores[scored.clone()]);
        }
        add_weights(self.scores, positions, &mut partials[..count * lines], lines);
        passes.mix(values, next_values, queries, &self.scores[..count], partials);
        true
    }
}

/// The passes over one segment's sheets.
struct SheetPasses<'a> {
    job: &'a Job<'a>,
    sheet: &'a mut [SheetColumn],
    visibility: &'a Visibility<'a>,
    sheets: Range<usize>,
}

impl SheetPasses<'_> {
    /// The `nth` sheet where it lies, if every token sees all of it.
    fn in_place<'r>(
        &self,
        rows: SegmentRows<'r>,
        nth: usize,
        room: &'r mut ListedOffsets,
    ) -> Option<(DenseRows<'r>, &'static FewQueriesMicrokernels)> {
        let hidden = !self.visibility.by_any | self.visibility.by_some;
        if hidden & sheet_positions(nth) == 0 { rows.in_place(nth, room) } else { None }
    }

    /// Spreads a plan over the microkernels of a whole segment of `rows`.
    fn prefetcher<'p>(
        &self,
        rows: SegmentRows<'_>,
        plan: ListedPlan<'p>,
        columns: usize,
        queries: usize,
    ) -> SharePrefetcher<'p> {
        let microkernels = rows.direct_microkernels().unwrap_or(&self.job.routines.few_f32);
        SharePrefetcher::new(plan, SHEETS * columns * microkernels.shares * queries.div_ceil(MICROKERNEL_QUERIES))
    }

    fn score(&mut self, keys: SegmentRows<'_>, then: ListedPlan<'_>, scaled: &[Line], scores: &mut [ScoreRow]) {
        let columns = self.job.keys.columns;
        let prefetcher = &mut self.prefetcher(keys, then, columns, scores.len());
        for nth in self.sheets.clone() {
            let room = &mut None;
            let (keys, microkernels) = self.in_place(keys, nth, room).unwrap_or_else(|| {
                keys.decode(nth, self.visibility.by_any, self.sheet);
                (DenseRows::of_sheet(&self.sheet[..columns], 0..SHEET), &self.job.routines.few_f32)
            });
            for (group, scores) in scores.chunks_mut(MICROKERNEL_QUERIES).enumerate() {
                (microkernels.score)(
                    keys,
                    &scaled[group * MICROKERNEL_QUERIES * columns..],
                    scores,
                    nth * SHEET,
                    prefetcher,
                );
            }
        }
    }

    fn mix(
        &mut self,
        values: SegmentRows<'_>,
        then: ListedPlan<'_>,
        queries: &Range<usize>,
        weights: &[ScoreRow],
        partials: &mut [Line],
    ) {
        let (job, visibility, lines) = (self.job, self.visibility, self.job.partial_lines);
        let prefetcher = &mut self.prefetcher(values, then, lines - 1, weights.len());
        let mut mix =
            |(values, microkernels): (DenseRows<'_>, &FewQueriesMicrokernels), position: usize, rows: Range<usize>| {
                for rows in pieces(&rows, MICROKERNEL_QUERIES) {
                    (microkernels.mix)(
                        values,
                        &weights[rows.clone()],
                        position,
                        &mut partials[rows.start * lines..],
                        prefetcher,
                    );
                }
            };
        for nth in self.sheets.clone() {
            if let Some(values) = self.in_place(values, nth, &mut None) {
                mix(values, nth * SHEET, 0..weights.len());
                continue;
            }
            let mut mix_sheet = |sheet: &[SheetColumn], seen: Positions, rows: Range<usize>| {
                let positions = extent((seen & sheet_positions(nth)) >> (nth * SHEET));
                let values = DenseRows::of_sheet(&sheet[..lines - 1], positions.clone());
                mix((values, &job.routines.few_f32), nth * SHEET + positions.start, rows);
            };
            values.decode(nth, visibility.by_any, self.sheet);
            if is_finite(&self.sheet[..job.values.columns], nth, visibility.by_some) {
                mix_sheet(self.sheet, visibility.by_any, 0..weights.len());
                continue;
            }
            // A value that is not finite must not reach the tokens that it is hidden from, so each gets a sheet of its
            // own.
            for token in job.tokens(queries) {
                let seen = visibility.seen_by(token..token + 1);
                values.decode(nth, seen, self.sheet);
                let [first, end] =
                    [token, token + 1].map(|token| (token * job.group).clamp(queries.start, queries.end));
                mix_sheet(self.sheet, seen, first - queries.start..end - queries.start);
            }
        }
    }
}

/// Sums each query's weights in order. A few queries go side by side, to hide the latency of the additions.
fn add_weights(weights: &[ScoreRow], positions: Range<usize>, partials: &mut [Line], lines: usize) {
    let mut partials = partials.chunks_exact_mut(lines);
    for rows in weights.chunks(MICROKERNEL_QUERIES).take(partials.len().div_ceil(MICROKERNEL_QUERIES)) {
        let (mut sums, last) = ([0.0; MICROKERNEL_QUERIES], partials.len().min(MICROKERNEL_QUERIES) - 1);
        let rows: [&ScoreRow; MICROKERNEL_QUERIES] = std::array::from_fn(|row| &rows[row.min(last)]);
        for position in positions.start..positions.end.min(SEGMENT) {
            for row in 0..MICROKERNEL_QUERIES {
                sums[row] += rows[row][position];
            }
        }
        for (sum, partial) in sums.into_iter().zip(&mut partials) {
            partial::parts(partial).0.weight = sum;
        }
    }
}

/// One thread's scratch for attending queries from end to end.
pub(super) struct FewQueriesBlock<'a> {
    path: FewQueriesSegment<'a>,
    scaled: &'a mut [Line],
    so_far: &'a mut [Line],
    segment: &'a mut [Line],
}

impl<'a> FewQueriesBlock<'a> {
    /// With room for `most` queries.
    pub(super) fn in_scratch(job: &'a Job<'a>, most: usize, scratch: &mut ScratchSplitter<'a>) -> Self {
        let (so_far, segment) = (scratch.take(most, job.partial_lines), scratch.take(most, job.partial_lines));
        let scaled = scratch.take(most, job.keys.columns);
        Self { path: FewQueriesSegment::in_scratch(job, most, scratch), scaled, so_far, segment }
    }

    /// Attends some of a block's queries, and stores them.
    pub(super) fn attend(&mut self, block: &mut QueryBlock<'_>, queries: Range<usize>) {
        let job = self.path.job;
        let (segments, so_far) =
            (job.segments(&job.tokens(&queries)), &mut self.so_far[..queries.len() * job.partial_lines]);
        so_far.chunks_exact_mut(job.partial_lines).for_each(partial::clear);
        job.scale_queries(block.key_head(), &queries, self.scaled);
        let few = ScaledQueries { key_head: block.key_head(), queries: queries.clone(), scaled: self.scaled };
        for segment in segments.clone() {
            let next = match segment + 1 < segments.end {
                true => Some((block.key_head(), segment + 1)),
                false => Some((block.key_head() + 1, segments.start)).filter(|next| next.0 < job.inputs.key_heads()),
            };
            if self.path.attend(&few, segment, next, self.segment) {
                (job.routines.merge)(so_far, self.segment, job.partial_lines);
            }
        }
        job.finish(block, queries, so_far, self.segment);
    }
}
