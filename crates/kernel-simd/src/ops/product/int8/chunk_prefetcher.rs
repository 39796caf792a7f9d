//! What one row of activations prefetches while it is multiplied by a strip.

use crate::blocking::prefetch::{PrefetchPlan, Reach, RowLookahead, prefetch_far, prefetch_into};
use crate::cpu::fetch::{Fetch, Level, SHORT_STRIP};
use crate::decode::decoder::Decoder;
use crate::decode::shape::RUNS_IN_CHUNK;
use crate::isa::lanes::Lanes;
use crate::isa::rows::{LaneRows, StoredRows};
use crate::isa::unroll::unroll;

/// One strip in file order.
pub(super) struct StoredStrip<'a> {
    pub(super) rows: LaneRows<'a>,
    lookahead: RowLookahead,
    level: Level,
    /// Where a first stage starts, which brings later strips into L2 from end to end.
    first_stage: Option<*const u8>,
}

impl<'a> StoredStrip<'a> {
    #[inline(always)]
    pub(super) fn new<L: Lanes, F: Decoder>(rows: &StoredRows<'a>, avoids_l1: bool) -> Self {
        let strip_bytes = rows.stride.wrapping_mul(L::LANES);
        let (fetch, beyond) = Fetch::for_file_order::<F>(avoids_l1, rows.stride != rows.len);
        let first_stage = beyond.map(|bytes| rows.bytes.as_ptr().wrapping_add(strip_bytes).wrapping_add(bytes));
        let reach = match L::LANES * rows.len {
            ..=SHORT_STRIP => Reach::Sweep(strip_bytes),
            _ => Reach::Along(fetch.distance.div_ceil(L::LANES * F::CHUNK_BYTES)),
        };
        let lookahead = RowLookahead::new(rows, L::LANES, F::CHUNK_BYTES, reach);
        Self { rows: rows.strip(L::LANES), lookahead, level: fetch.level, first_stage }
    }

    #[inline(always)]
    pub(super) fn during<L: Lanes, F: Decoder>(&self, chunk: usize) -> ChunkPrefetcher {
        let first_stage = self.first_stage.map(|start| start.wrapping_add(chunk * L::LANES * F::CHUNK_BYTES));
        ChunkPrefetcher { plan: self.lookahead.during(chunk), level: self.level, first_stage }
    }
}

/// The prefetches of one chunk of one strip.
pub(super) struct ChunkPrefetcher {
    /// A chunk's bytes for each lane.
    plan: PrefetchPlan,
    level: Level,
    first_stage: Option<*const u8>,
}

impl ChunkPrefetcher {
    /// For the prepared chunk at the start of `bytes`.
    #[inline(always)]
    pub(super) fn of_prepared<L: Lanes, F: Decoder>(bytes: &[u8], fetch: Fetch) -> Self {
        let plan = PrefetchPlan::sweep(bytes.as_ptr().wrapping_add(fetch.distance), L::LANES, F::CHUNK_BYTES);
        Self { plan, level: fetch.level, first_stage: None }
    }

    /// Fetches the share of the chunk's `run`-th run.
    #[inline(always)]
    pub(super) fn fetch_share<L: Lanes, F: Decoder>(&mut self, run: usize) {
        if let Some(start) = self.first_stage {
            let share = L::LANES * F::CHUNK_BYTES / RUNS_IN_CHUNK;
            prefetch_far(start.wrapping_add(run * share), share);
        }
        if run.is_multiple_of(RUNS_IN_CHUNK.div_ceil(L::LANES)) {
            unroll!(_row < L::LANES.div_ceil(RUNS_IN_CHUNK), {
                prefetch_into(self.level, self.plan.start, F::CHUNK_BYTES);
                self.plan.start = self.plan.start.wrapping_add(self.plan.stride);
            });
        }
    }
}
