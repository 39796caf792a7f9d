//! Attention for few queries of one key head, as in generation. Memory sets the pace.
//!
//! ```text
//! for each segment
//!   for each sheet of keys      decoded into L1, while the next sheet is prefetched
//!     score the queries         transposed in registers: a position in each lane
//!   hide, and weigh
//!   for each sheet of values    likewise
//!     mix them                  an element in each lane
//!   merge
//! ```

use std::ops::Range;

use kernel_api::QueryBlock;

use super::few_tiles::{ScoreRow, TILE_QUERIES};
use super::job::{Carver, Job, SegmentRows, is_finite, sheet_positions};
use super::partial;
use super::sheet::{Line, SHEET, Slab};
use super::sight::{Positions, SEGMENT, Sight, extent, positions_in};
use crate::blocking::prefetch::{PrefetchPlan, Prefetcher};

/// The most queries that are attended at once.
pub(super) const MAX_QUERIES: usize = 64;

/// Scoring or mixing one line for one tile costs about as much as decoding this many.
const TILE_COST: usize = 2;

/// One thread's scratch for scoring and mixing single segments.
pub(super) struct FewQueries<'a> {
    job: &'a Job<'a>,
    key_head: usize,
    queries: Range<usize>,
    scaled: &'a mut [Line],
    sheet: &'a mut [Slab],
    scores: &'a mut [ScoreRow],
    seen: &'a mut [Positions],
}

impl<'a> FewQueries<'a> {
    /// With room for `most` queries.
    pub(super) fn carve(job: &'a Job<'a>, most: usize, scratch: &mut Carver<'a>) -> Self {
        let sheet = scratch.take(1, job.keys.slabs.max(job.partial_lines - 1));
        // The mix reads slabs that no row is decoded to. Left as they are, they could hold denormals.
        sheet.iter_mut().skip(job.values.slabs).for_each(bytemuck::write_zeroes);
        let (scaled, scores) =
            (scratch.take(most, job.keys.slabs), scratch.take(1, most.next_multiple_of(TILE_QUERIES)));
        Self { job, key_head: 0, queries: 0..0, scaled, sheet, scores, seen: scratch.take(1, most) }
    }

    /// Chooses the queries.
    pub(super) fn start(&mut self, key_head: usize, queries: Range<usize>) {
        self.job.scale_queries(key_head, &queries, self.scaled);
        (self.key_head, self.queries) = (key_head, queries);
    }

    /// Writes each query's partial result over one segment, and says whether any sees it. `next` will be asked for next.
    pub(super) fn segment(&mut self, segment: usize, next: Option<usize>, partials: &mut [Line]) -> bool {
        let Self { job, key_head, ref queries, .. } = *self;
        let (count, lines) = (queries.len(), job.partial_lines);
        let sight = Sight::new(job.inputs, job.tokens(queries), segment, self.seen);
        partials[..count * lines].chunks_exact_mut(lines).for_each(partial::clear);
        if sight.by_any == 0 {
            return false;
        }
        let ([keys, values], positions) = (job.rows(key_head, segment), extent(sight.by_any));
        let sheets = positions.start / SHEET..positions.end.div_ceil(SHEET);
        let first_sheet = |rows: SegmentRows<'_>, nth| rows.prefetch_plan(nth * SHEET..(nth + 1) * SHEET);
        let mut stage = Stage { job, sheet: self.sheet, sight: &sight, sheets: sheets.clone() };

        stage.score(keys, first_sheet(values, sheets.start), self.scaled, &mut self.scores[..count]);
        let scored = sheets.start * SHEET..sheets.end * SHEET;
        let each_query = job.tokens_and_heads(key_head, queries).zip(partials.chunks_exact_mut(lines));
        for ((who, partial), scores) in each_query.zip(self.scores.iter_mut()) {
            if let Some(cap) = job.inputs.soft_cap() {
                (job.routines.soft_cap)(&mut scores[scored.clone()], cap);
            }
            sight.adjust(job.inputs, who, positions_in(scored.clone()), (scores, 1));
            partial::parts(partial).0.maximum = (job.routines.weigh_few)(&mut scores[scored.clone()]);
        }
        add_weights(self.scores, positions, &mut partials[..count * lines], lines);
        let then = next.map_or(PrefetchPlan::NONE, |next| first_sheet(job.rows(key_head, next)[0], 0));
        stage.mix(values, then, queries, &self.scores[..count], partials);
        true
    }
}

/// The passes over one segment's sheets.
struct Stage<'a> {
    job: &'a Job<'a>,
    sheet: &'a mut [Slab],
    sight: &'a Sight<'a>,
    sheets: Range<usize>,
}

impl Stage<'_> {
    /// Decodes the `nth` sheet. The rows after it, or else `then`, are prefetched through that and the tiles' work.
    fn decode(
        &mut self,
        rows: SegmentRows<'_>,
        nth: usize,
        then: PrefetchPlan,
        (slabs, tiles): (usize, usize),
    ) -> Prefetcher {
        let plan =
            if nth + 1 < self.sheets.end { rows.prefetch_plan((nth + 1) * SHEET..(nth + 2) * SHEET) } else { then };
        let early = plan.count / (1 + TILE_COST * tiles);
        let (early, late) = plan.split(early);
        rows.decode(nth, self.sight.by_any, self.sheet, &mut early.over(SHEET));
        late.over(SHEET * slabs * tiles)
    }

    fn score(&mut self, keys: SegmentRows<'_>, then: PrefetchPlan, scaled: &[Line], scores: &mut [ScoreRow]) {
        let (slabs, tiles) = (self.job.keys.slabs, scores.len().div_ceil(TILE_QUERIES));
        for nth in self.sheets.clone() {
            let prefetcher = &mut self.decode(keys, nth, then, (slabs, tiles));
            for (tile, scores) in scores.chunks_mut(TILE_QUERIES).enumerate() {
                let queries = &scaled[tile * TILE_QUERIES * slabs..];
                (self.job.routines.score_few)(&self.sheet[..slabs], queries, scores, nth, prefetcher);
            }
        }
    }

    fn mix(
        &mut self,
        values: SegmentRows<'_>,
        then: PrefetchPlan,
        queries: &Range<usize>,
        weights: &[ScoreRow],
        partials: &mut [Line],
    ) {
        let (job, sight, lines) = (self.job, self.sight, self.job.partial_lines);
        for nth in self.sheets.clone() {
            let prefetcher = &mut self.decode(values, nth, then, (lines - 1, weights.len().div_ceil(TILE_QUERIES)));
            let mut mix = |sheet: &[Slab], seen: Positions, rows: Range<usize>| {
                let positions = extent(seen & sheet_positions(nth));
                for first in rows.clone().step_by(TILE_QUERIES) {
                    let weights = &weights[first..rows.end.min(first + TILE_QUERIES)];
                    (job.routines.mix_few)(
                        &sheet[..lines - 1],
                        positions.clone(),
                        weights,
                        &mut partials[first * lines..],
                        prefetcher,
                    );
                }
            };
            if is_finite(&self.sheet[..job.values.slabs], nth, sight.by_some) {
                mix(self.sheet, sight.by_any, 0..weights.len());
                continue;
            }
            // A value that is not finite must not reach the tokens that it is hidden from, so each gets a sheet of its own.
            for token in job.tokens(queries) {
                let seen = sight.seen_by(token..token + 1);
                values.decode(nth, seen, self.sheet, &mut Prefetcher::idle());
                let [first, end] =
                    [token, token + 1].map(|token| (token * job.group).clamp(queries.start, queries.end));
                mix(self.sheet, seen, first - queries.start..end - queries.start);
            }
        }
    }
}

/// Sums each query's weights in order. A few queries go side by side, to hide the latency of the additions.
fn add_weights(weights: &[ScoreRow], positions: Range<usize>, partials: &mut [Line], lines: usize) {
    let mut partials = partials.chunks_exact_mut(lines);
    for rows in weights.chunks(TILE_QUERIES).take(partials.len().div_ceil(TILE_QUERIES)) {
        let (mut sums, last) = ([0.0; TILE_QUERIES], partials.len().min(TILE_QUERIES) - 1);
        let rows: [&ScoreRow; TILE_QUERIES] = std::array::from_fn(|row| &rows[row.min(last)]);
        for position in positions.start..positions.end.min(SEGMENT) {
            for row in 0..TILE_QUERIES {
                sums[row] += rows[row][position];
            }
        }
        for (sum, partial) in sums.into_iter().zip(&mut partials) {
            partial::parts(partial).0.weight = sum;
        }
    }
}

/// One thread's scratch for attending queries from end to end.
pub(super) struct FewBlock<'a> {
    few: FewQueries<'a>,
    so_far: &'a mut [Line],
    segment: &'a mut [Line],
}

impl<'a> FewBlock<'a> {
    /// With room for `most` queries.
    pub(super) fn carve(job: &'a Job<'a>, most: usize, scratch: &mut Carver<'a>) -> Self {
        let (so_far, segment) = (scratch.take(most, job.partial_lines), scratch.take(most, job.partial_lines));
        Self { few: FewQueries::carve(job, most, scratch), so_far, segment }
    }

    /// Attends some of a block's queries, and stores them.
    pub(super) fn attend(&mut self, block: &mut QueryBlock<'_>, queries: Range<usize>) {
        let job = self.few.job;
        let (segments, so_far) =
            (job.segments(&job.tokens(&queries)), &mut self.so_far[..queries.len() * job.partial_lines]);
        so_far.chunks_exact_mut(job.partial_lines).for_each(partial::clear);
        self.few.start(block.key_head(), queries.clone());
        for segment in segments.clone() {
            if self.few.segment(segment, Some(segment + 1).filter(|&next| next < segments.end), self.segment) {
                (job.routines.merge)(so_far, self.segment, job.partial_lines);
            }
        }
        job.finish(block, queries, so_far, self.segment);
    }
}
