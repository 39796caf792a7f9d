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

use super::few_tiles::{DenseRows, FewTiles, ScoreRow, TILE_QUERIES};
use super::job::{Carver, Job, SHEETS, SegmentRows, is_finite, sheet_positions};
use super::partial;
use super::sheet::{Line, SHEET, Slab};
use super::sight::{Positions, SEGMENT, Sight, extent, positions_in};
use crate::blocking::pieces;
use crate::blocking::prefetch::{PrefetchPlan, Trickle};

/// The most queries that are attended at once.
pub(super) const MAX_QUERIES: usize = 64;

/// Some queries of one key head.
pub(super) struct FewQueries<'a> {
    pub(super) key_head: usize,
    pub(super) queries: Range<usize>,
    /// What [`Job::scale_queries`] makes of them.
    pub(super) scaled: &'a [Line],
}

/// One thread's scratch for scoring and mixing single segments.
pub(super) struct FewSegment<'a> {
    job: &'a Job<'a>,
    sheet: &'a mut [Slab],
    scores: &'a mut [ScoreRow],
    seen: &'a mut [Positions],
}

impl<'a> FewSegment<'a> {
    /// With room for `most` queries.
    pub(super) fn carve(job: &'a Job<'a>, most: usize, scratch: &mut Carver<'a>) -> Self {
        let sheet = scratch.take(1, job.keys.slabs.max(job.partial_lines - 1));
        // The mix reads slabs that no row is decoded to. Left as they are, they could hold denormals.
        sheet.iter_mut().skip(job.values.slabs).for_each(bytemuck::write_zeroes);
        let scores = scratch.take(1, most.next_multiple_of(TILE_QUERIES));
        Self { job, sheet, scores, seen: scratch.take(1, most) }
    }

    /// Writes each query's partial result over one segment, and says whether any sees it. `next` is the key head and
    /// the segment that will be asked for next.
    pub(super) fn attend(
        &mut self,
        few: &FewQueries<'_>,
        segment: usize,
        next: Option<(usize, usize)>,
        partials: &mut [Line],
    ) -> bool {
        let (job, &FewQueries { key_head, ref queries, scaled }) = (self.job, few);
        let (count, lines) = (queries.len(), job.partial_lines);
        let sight = Sight::new(job.inputs, job.tokens(queries), segment, self.seen);
        partials[..count * lines].chunks_exact_mut(lines).for_each(partial::clear);
        if sight.by_any == 0 {
            return false;
        }
        let ([keys, values], positions) = (job.rows(key_head, segment), extent(sight.by_any));
        let sheets = positions.start / SHEET..positions.end.div_ceil(SHEET);
        let [next_keys, next_values] = match next {
            Some((key_head, segment)) => job.rows(key_head, segment).map(|rows| rows.prefetch_plan(0..SEGMENT)),
            None => [values.prefetch_plan(positions.clone()), values.prefetch_plan(0..0)],
        };
        let mut stage = Stage { job, sheet: self.sheet, sight: &sight, sheets: sheets.clone() };

        stage.score(keys, next_keys, scaled, &mut self.scores[..count]);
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
        stage.mix(values, next_values, queries, &self.scores[..count], partials);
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
    /// The `nth` sheet where it lies, if every token sees all of it.
    fn in_place<'r>(&self, rows: SegmentRows<'r>, nth: usize) -> Option<(DenseRows<'r>, &'static FewTiles)> {
        let hidden = !self.sight.by_any | self.sight.by_some;
        (hidden & sheet_positions(nth) == 0).then(|| rows.in_place(nth)).flatten()
    }

    /// Spreads a plan over the tiles of a whole segment of `rows`.
    fn trickle(&self, rows: SegmentRows<'_>, plan: PrefetchPlan, slabs: usize, queries: usize) -> Trickle {
        let tiles = rows.direct_tiles().unwrap_or(&self.job.routines.few_f32);
        Trickle::new(plan, SHEETS * slabs * tiles.shares * queries.div_ceil(TILE_QUERIES))
    }

    fn score(&mut self, keys: SegmentRows<'_>, then: PrefetchPlan, scaled: &[Line], scores: &mut [ScoreRow]) {
        let slabs = self.job.keys.slabs;
        let trickle = &mut self.trickle(keys, then, slabs, scores.len());
        for nth in self.sheets.clone() {
            let (keys, tiles) = self.in_place(keys, nth).unwrap_or_else(|| {
                keys.decode(nth, self.sight.by_any, self.sheet);
                (DenseRows::of_sheet(&self.sheet[..slabs], 0..SHEET), &self.job.routines.few_f32)
            });
            for (tile, scores) in scores.chunks_mut(TILE_QUERIES).enumerate() {
                (tiles.score)(keys, &scaled[tile * TILE_QUERIES * slabs..], scores, nth * SHEET, trickle);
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
        let trickle = &mut self.trickle(values, then, lines - 1, weights.len());
        let mut mix = |(values, tiles): (DenseRows<'_>, &FewTiles), position: usize, rows: Range<usize>| {
            for rows in pieces(&rows, TILE_QUERIES) {
                (tiles.mix)(values, &weights[rows.clone()], position, &mut partials[rows.start * lines..], trickle);
            }
        };
        for nth in self.sheets.clone() {
            if let Some(values) = self.in_place(values, nth) {
                mix(values, nth * SHEET, 0..weights.len());
                continue;
            }
            let mut mix_sheet = |sheet: &[Slab], seen: Positions, rows: Range<usize>| {
                let positions = extent((seen & sheet_positions(nth)) >> (nth * SHEET));
                let values = DenseRows::of_sheet(&sheet[..lines - 1], positions.clone());
                mix((values, &job.routines.few_f32), nth * SHEET + positions.start, rows);
            };
            values.decode(nth, sight.by_any, self.sheet);
            if is_finite(&self.sheet[..job.values.slabs], nth, sight.by_some) {
                mix_sheet(self.sheet, sight.by_any, 0..weights.len());
                continue;
            }
            // A value that is not finite must not reach the tokens that it is hidden from, so each gets a sheet of its
            // own.
            for token in job.tokens(queries) {
                let seen = sight.seen_by(token..token + 1);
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
    path: FewSegment<'a>,
    scaled: &'a mut [Line],
    so_far: &'a mut [Line],
    segment: &'a mut [Line],
}

impl<'a> FewBlock<'a> {
    /// With room for `most` queries.
    pub(super) fn carve(job: &'a Job<'a>, most: usize, scratch: &mut Carver<'a>) -> Self {
        let (so_far, segment) = (scratch.take(most, job.partial_lines), scratch.take(most, job.partial_lines));
        let scaled = scratch.take(most, job.keys.slabs);
        Self { path: FewSegment::carve(job, most, scratch), scaled, so_far, segment }
    }

    /// Attends some of a block's queries, and stores them.
    pub(super) fn attend(&mut self, block: &mut QueryBlock<'_>, queries: Range<usize>) {
        let job = self.path.job;
        let (segments, so_far) =
            (job.segments(&job.tokens(&queries)), &mut self.so_far[..queries.len() * job.partial_lines]);
        so_far.chunks_exact_mut(job.partial_lines).for_each(partial::clear);
        job.scale_queries(block.key_head(), &queries, self.scaled);
        let few = FewQueries { key_head: block.key_head(), queries: queries.clone(), scaled: self.scaled };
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
