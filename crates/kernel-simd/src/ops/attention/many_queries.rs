//! Attention for many queries of one key head, as in a prompt. The multiply-adds set the pace.
//!
//! ```text
//! transpose the queries into panels    one query in each lane
//! for each segment that any sees
//!   decode its keys and values         once, into L2, while the next segment's are prefetched
//!   for each panel                     over the positions that it sees
//!     score, hide, weigh, mix, merge
//! transpose the sums back
//! ```

use std::ops::Range;

use kernel_api::QueryBlock;

use super::job::{Job, SHEETS};
use super::many_microkernels::{MAXIMUM, PanelWork, TOTALS, WEIGHT};
use super::partial;
use super::scratch::ScratchSplitter;
use super::segment::is_finite;
use super::sheet::{LINE, Line, SHEET, SheetColumn};
use super::visibility::{Positions, SEGMENT, Visibility, extent, positions_in};
use crate::blocking::pieces;
use crate::blocking::prefetch::PrefetchPlan;
use crate::isa::rows::StoredRows;

/// A value that is not finite is hidden from some of the queries and not from others. Nothing has been stored.
pub(super) struct HiddenNotFinite;

/// One thread's scratch.
pub(super) struct ManyQueriesBlock<'a> {
    job: &'a Job<'a>,
    keys: &'a mut [SheetColumn],
    values: &'a mut [SheetColumn],
    /// For each panel, a row for each element.
    scaled: &'a mut [f32],
    /// For each panel, its totals and a row for each element.
    running: &'a mut [f32],
    /// Of one panel, a row for each position.
    scores: &'a mut [f32],
    /// One strip's queries or partial results, a row for each.
    untransposed: &'a mut [Line],
    seen: &'a mut [Positions],
}

impl<'a> ManyQueriesBlock<'a> {
    /// With room for `most` queries.
    pub(super) fn in_scratch(job: &'a Job<'a>, most: usize, scratch: &mut ScratchSplitter<'a>) -> Self {
        let (panel, [query_rows, running_rows]) = (job.routines.panel, Self::panel_rows(job));
        let most = most.next_multiple_of(panel.rows());
        Self {
            job,
            keys: scratch.take(SHEETS, job.keys.columns),
            values: scratch.take(SHEETS, job.values.columns),
            scaled: scratch.take(most, query_rows),
            running: scratch.take(most, running_rows),
            scores: scratch.take(SEGMENT, panel.rows()),
            untransposed: scratch.take(panel.lanes + 1, job.keys.columns.max(job.partial_lines)),
            seen: scratch.take(1, most),
        }
    }

    /// The rows of a panel's queries, and of its running sums.
    fn panel_rows(job: &Job<'_>) -> [usize; 2] {
        [job.inputs.length().next_multiple_of(LINE), TOTALS + job.inputs.value_length().next_multiple_of(LINE)]
    }

    /// Attends a block's queries, and stores them.
    pub(super) fn attend(&mut self, block: &mut QueryBlock<'_>) -> Result<(), HiddenNotFinite> {
        let (key_head, queries) = (block.key_head(), block.queries());
        self.start(key_head, &queries);
        let segments = self.job.segments(&self.job.tokens(&queries));
        for segment in segments.clone() {
            self.segment(key_head, &queries, segment, segment + 1 < segments.end)?;
        }
        self.finish(block);
        Ok(())
    }

    fn start(&mut self, key_head: usize, queries: &Range<usize>) {
        let (job, panel, [query_rows, running_rows]) = (self.job, self.job.routines.panel, Self::panel_rows(self.job));
        let (width, stride) = (panel.rows(), job.keys.columns * size_of::<Line>());
        for (index, queries) in pieces(queries, width).enumerate() {
            let scaled = &mut self.scaled[index * query_rows * width..][..query_rows * width];
            if queries.len() <= width - panel.lanes {
                // A microkernel may read the strips that hold no query.
                scaled.fill(0.0);
            }
            for (strip, queries) in pieces(&queries, panel.lanes).enumerate().filter(|_| query_rows > 0) {
                job.scale_queries(key_head, &queries, self.untransposed);
                let (bytes, len) = (bytemuck::cast_slice(self.untransposed), query_rows * size_of::<f32>());
                let rows = StoredRows { bytes, stride, count: queries.len(), len };
                (job.routines.transpose)(rows, &mut scaled[strip * panel.lanes..], width);
            }
            let running = &mut self.running[index * running_rows * width..][..running_rows * width];
            running.fill(0.0);
            running[MAXIMUM * width..][..width].fill(f32::MIN);
        }
    }

    fn segment(
        &mut self,
        key_head: usize,
        queries: &Range<usize>,
        segment: usize,
        more: bool,
    ) -> Result<(), HiddenNotFinite> {
        let (job, panel, [query_rows, running_rows]) = (self.job, self.job.routines.panel, Self::panel_rows(self.job));
        let visibility = Visibility::new(job.inputs, job.tokens(queries), segment, self.seen);
        let ([keys, values], width) = (job.rows(key_head, segment), panel.rows());
        let seen = extent(visibility.by_any);
        if seen.is_empty() {
            return Ok(());
        }
        for nth in seen.start / SHEET..seen.end.div_ceil(SHEET) {
            keys.decode(nth, visibility.by_any, &mut self.keys[nth * job.keys.columns..]);
            let sheet = &mut self.values[nth * job.values.columns..][..job.values.columns];
            values.decode(nth, visibility.by_any, sheet);
            if !is_finite(sheet, nth, visibility.by_some) {
                return Err(HiddenNotFinite);
            }
        }

        let plans = if more {
            job.rows(key_head, segment + 1).map(|rows| rows.even_prefetch_plan())
        } else {
            [PrefetchPlan::NONE; 2]
        };
        let work = queries.len().div_ceil(width) * SEGMENT;
        let (mut next_keys, mut next_values) =
            (plans[0].over(work * query_rows / LINE), plans[1].over(work * (running_rows / LINE)));
        let biased = (0..job.group).any(|head| visibility.has_bias(job.inputs, key_head * job.group + head));
        for (index, queries) in pieces(queries, width).enumerate() {
            let positions = extent(visibility.seen_by(job.tokens(&queries)));
            if positions.is_empty() {
                continue;
            }
            let strips = queries.len().div_ceil(panel.lanes);
            let work = PanelWork { sheets: self.keys, columns: job.keys.columns, positions: positions.clone(), strips };
            let scaled = &self.scaled[index * query_rows * width..][..query_rows * width];
            (job.routines.score_many)(&work, scaled, self.scores, &mut next_keys);
            if let Some(cap) = job.inputs.soft_cap() {
                (job.routines.soft_cap)(&mut self.scores[positions.start * width..positions.end * width], cap);
            }
            let scored = positions_in(positions);
            if biased || scored & (visibility.by_some | !visibility.by_any) != 0 {
                for (lane, who) in job.tokens_and_heads(key_head, &queries).enumerate() {
                    visibility.adjust(job.inputs, who, scored, (&mut self.scores[lane..], width));
                }
            }
            let work = PanelWork { sheets: self.values, columns: job.values.columns, ..work };
            let running = &mut self.running[index * running_rows * width..][..running_rows * width];
            (job.routines.mix_many)(&work, self.scores, running, &mut next_values);
        }
        Ok(())
    }

    fn finish(&mut self, block: &mut QueryBlock<'_>) {
        let (job, panel, [_, running_rows]) = (self.job, self.job.routines.panel, Self::panel_rows(self.job));
        let (width, lanes, lines) = (panel.rows(), panel.lanes, job.partial_lines);
        let (partials, spare) = self.untransposed.split_at_mut(lanes * lines);
        partials.fill([0.0; LINE]);
        for (queries, running) in pieces(&block.queries(), width).zip(self.running.chunks(running_rows * width)) {
            for (strip, queries) in pieces(&queries, lanes).enumerate() {
                let running = &running[strip * lanes..];
                for element in (0..running_rows - TOTALS).step_by(lanes) {
                    let (bytes, size) =
                        (bytemuck::cast_slice(&running[(TOTALS + element) * width..]), size_of::<f32>());
                    let rows = StoredRows { bytes, stride: width * size, count: lanes, len: lanes * size };
                    (job.routines.transpose)(rows, &mut partial::parts(partials).1[element..], lines * LINE);
                }
                for (lane, partial) in partials.chunks_exact_mut(lines).enumerate() {
                    let totals = partial::parts(partial).0;
                    (totals.maximum, totals.weight) = (running[MAXIMUM * width + lane], running[WEIGHT * width + lane]);
                }
                job.finish(block, queries, partials, spare);
            }
        }
    }
}
