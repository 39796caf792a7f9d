//! Picking the route by which a call is attended. All routes give the same bits.

use super::few_queries::MAX_QUERIES;
use super::job::Job;
use crate::cpu::profile::Profile;
use crate::cpu::thresholds::{are_few_queries, least_busy_percent};

/// Enough pieces that a slow core delays the end by a fraction of its share only.
pub(super) const PIECES_PER_THREAD: usize = 6;

pub(super) enum Route {
    /// A thread takes blocks of this many queries of one key head, and puts a query in each lane.
    ManyQueries(usize),
    /// A thread takes all the queries of a key head, which are too few to fill the lanes.
    FewQueries,
    /// A thread takes segments of the positions, and their partial results are merged afterwards.
    ByPositions,
}

/// The route for a call that has work for this many threads.
pub(super) fn choose(job: &Job<'_>, workers: usize) -> Route {
    let (queries, key_heads) = (job.queries(), job.inputs.key_heads());
    let are_few = are_few_queries(queries, job.routines.panel.lanes);
    let per_block = if are_few { queries } else { queries_per_block(job, workers) };
    let blocks = key_heads * queries.div_ceil(per_block);
    let leaves_threads_idle = 100 * blocks < least_busy_percent(are_few) * blocks.next_multiple_of(workers);
    // Going by positions visits each such page once, and not once for each head.
    let heads_share_pages = || are_few && key_heads > 1 && job.rows(0, 0)[0].has_gaps();

    if job.all_segments().len() > 1 && ((leaves_threads_idle && queries <= MAX_QUERIES) || heads_share_pages()) {
        Route::ByPositions
    } else if are_few {
        Route::FewQueries
    } else {
        Route::ManyQueries(per_block)
    }
}

/// Even blocks of whole panels, which fit the cache and give each thread several.
fn queries_per_block(job: &Job<'_>, workers: usize) -> usize {
    let (queries, width) = (job.queries(), job.routines.panel.rows());
    let wanted = if workers == 1 { 1 } else { (workers * PIECES_PER_THREAD).div_ceil(job.inputs.key_heads()) };
    let fitting = Profile::host().attention_rows(job.row_length().saturating_mul(size_of::<f32>()));
    let most = fitting.min(queries.div_ceil(wanted).max(2 * width));
    queries.div_ceil(queries.div_ceil(most)).next_multiple_of(width).min(queries)
}
