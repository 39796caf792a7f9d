//! Running attention's routes on the threads.
//!
//! ```text
//! for each key head, and each block of its queries    claimed by a thread
//!   attend them from end to end                       `many_queries`, or `few_queries` if they would leave lanes empty
//! ```
//!
//! If those blocks are too few for the threads, the positions are cut instead. That also suits few queries where a
//! position's heads lie together, since it visits each page of memory once.
//!
//! ```text
//! for each round of segments                          as many as a fixed scratch holds
//!   for each segment, and each key head               claimed in stretches; each leaves a partial result
//!   for each key head                                 merge those in order
//! ```

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use kernel_api::{AttentionCall, Error, Executor, Scope, Serial, for_each_chunk};

use super::few_queries::{FewQueriesBlock, FewQueriesSegment, ScaledQueries};
use super::job::Job;
use super::many_queries::ManyQueriesBlock;
use super::partial;
use super::route::{self, PIECES_PER_THREAD, Route};
use super::routines::AttentionRoutines;
use super::scratch::ScratchSplitter;
use super::sheet::Line;
use super::visibility::SEGMENT;
use crate::blocking::pieces;

/// Multiply-adds in some 10 µs.
const GRAIN: usize = 1 << 19;

/// Reading and decoding a row costs about as much as multiplying it by this many queries.
const READ_COST: usize = 8;

/// The bytes of partial results that each thread makes in one round.
const ROUND_BYTES: usize = 128 << 10;

pub(crate) fn attend(
    routines: &'static AttentionRoutines,
    call: &mut AttentionCall<'_>,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let inputs = call.inputs();
    let job = &Job::new(routines, &inputs)?;
    if inputs.tokens() == 0 || inputs.heads() == 0 || inputs.value_length() == 0 {
        return Ok(());
    }
    let workers = useful_workers(job).clamp(1, executor.threads().max(1));
    match route::choose(job, workers) {
        Route::ManyQueries(per_block) => attend_many(job, call, per_block, workers, scope, executor),
        Route::FewQueries => attend_few(job, call, workers, scope, executor),
        Route::ByPositions => {
            attend_by_positions(job, call, workers, scope, if workers == 1 { &Serial } else { executor })
        }
    }
}

/// The threads that would each get a [`GRAIN`] of work. A short context costs about a segment all the same, since
/// nothing has prefetched its rows.
fn useful_workers(job: &Job<'_>) -> usize {
    let positions = job.inputs.visible(job.inputs.tokens() / 2).len().max(SEGMENT);
    let sizes = [job.queries().saturating_add(READ_COST), job.inputs.key_heads(), positions, job.row_length()];
    sizes.into_iter().fold(1, usize::saturating_mul) / GRAIN
}

fn attend_few(
    job: &Job<'_>,
    call: &mut AttentionCall<'_>,
    workers: usize,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let queries = job.queries();
    let bytes = ScratchSplitter::bytes_for(|splitter| FewQueriesBlock::in_scratch(job, queries, splitter));
    call.for_each_block(queries, workers, bytes, scope, executor, |block, scratch| {
        FewQueriesBlock::in_scratch(job, queries, &mut ScratchSplitter::new(scratch)).attend(block, block.queries());
    })
}

/// A block that meets a hidden value which is not finite is attended again, a few queries at a time.
fn attend_many(
    job: &Job<'_>,
    call: &mut AttentionCall<'_>,
    per_block: usize,
    workers: usize,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let few = per_block.min(job.routines.panel.lanes);
    let few_bytes = ScratchSplitter::bytes_for(|splitter| FewQueriesBlock::in_scratch(job, few, splitter));
    let many_bytes = ScratchSplitter::bytes_for(|splitter| ManyQueriesBlock::in_scratch(job, per_block, splitter));
    call.for_each_block(per_block, workers, few_bytes.max(many_bytes), scope, executor, |block, scratch| {
        if ManyQueriesBlock::in_scratch(job, per_block, &mut ScratchSplitter::new(scratch)).attend(block).is_err() {
            let mut path = FewQueriesBlock::in_scratch(job, few, &mut ScratchSplitter::new(scratch));
            pieces(&block.queries(), few).for_each(|queries| path.attend(block, queries));
        }
    })
}

fn attend_by_positions(
    job: &Job<'_>,
    call: &mut AttentionCall<'_>,
    workers: usize,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let (queries, key_heads, segments) = (job.queries(), job.inputs.key_heads(), job.all_segments());
    // The lines of one key head's partial results over one segment, and the segments of a round.
    let lines = queries.saturating_mul(job.partial_lines);
    let fitting = (ROUND_BYTES / size_of::<Line>() / lines).max(PIECES_PER_THREAD) * workers / key_heads;
    let round = segments.len().div_ceil(segments.len().div_ceil(fitting.max(1)));

    let path_bytes = ScratchSplitter::bytes_for(|splitter| FewQueriesSegment::in_scratch(job, queries, splitter));
    let scaled_lines = queries.saturating_mul(job.keys.columns);
    let total = key_heads.saturating_mul(lines.saturating_mul(1 + round).saturating_add(scaled_lines));
    scope.with_scratch(total, |scratch: &mut [Line], scope| {
        let (scaled, scratch) = scratch.split_at_mut(key_heads * scaled_lines);
        (0..key_heads).for_each(|head| job.scale_queries(head, &(0..queries), &mut scaled[head * scaled_lines..]));
        let (so_far, partials) = scratch.split_at_mut(key_heads * lines);
        so_far.chunks_exact_mut(job.partial_lines).for_each(partial::clear);
        scope.with_scratch(workers.saturating_mul(path_bytes), |paths: &mut [u8], _| {
            for segments in pieces(&segments, round) {
                let partials = &mut partials[..segments.len() * key_heads * lines];
                write_partials(job, scaled, &segments, partials, (paths, path_bytes), executor);
                let merge = |key_head: usize, so_far: &mut [Line]| {
                    for segment in partials.chunks_exact(key_heads * lines) {
                        (job.routines.merge)(so_far, &segment[key_head * lines..][..lines], job.partial_lines);
                    }
                };
                for_each_chunk(executor, so_far, lines, merge);
            }
            Ok(())
        })?;
        let finishing_bytes = (lines + job.partial_lines) * size_of::<Line>();
        call.for_each_block(queries, 1, finishing_bytes, scope, executor, |block, scratch| {
            let (partials, spare) = bytemuck::cast_slice_mut(&mut scratch[..finishing_bytes]).split_at_mut(lines);
            partials.copy_from_slice(&so_far[block.key_head() * lines..][..lines]);
            job.finish(block, 0..queries, partials, spare);
        })
    })
}

/// Fills `partials` with each of some segments' results for each key head. `scaled` has every key head's queries, and
/// `paths` has scratch for each thread.
fn write_partials(
    job: &Job<'_>,
    scaled: &[Line],
    segments: &Range<usize>,
    partials: &mut [Line],
    (paths, path_bytes): (&mut [u8], usize),
    executor: &dyn Executor,
) {
    let (queries, key_heads) = (job.queries(), job.inputs.key_heads());
    let count = key_heads * segments.len();
    let (lines, piece) = (queries * job.partial_lines, count.div_ceil(paths.len() / path_bytes * PIECES_PER_THREAD));
    let unclaimed = Mutex::new(partials.chunks_mut(piece * lines).enumerate());
    let claim = || unclaimed.lock().unwrap_or_else(PoisonError::into_inner).next();
    for_each_chunk(executor, paths, path_bytes, |_, scratch| {
        let mut path = FewQueriesSegment::in_scratch(job, queries, &mut ScratchSplitter::new(scratch));
        while let Some((index, partials)) = claim() {
            for (nth, partials) in (index * piece..).zip(partials.chunks_exact_mut(lines)) {
                let [(key_head, segment), next] =
                    [nth, nth + 1].map(|nth| (nth % key_heads, segments.start + nth / key_heads));
                let scaled = &scaled[key_head * queries * job.keys.columns..];
                let few = ScaledQueries { key_head, queries: 0..queries, scaled };
                path.attend(&few, segment, Some(next).filter(|next| next.1 < segments.end), partials);
            }
        }
    });
}
