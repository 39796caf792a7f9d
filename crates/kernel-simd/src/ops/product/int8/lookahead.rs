//! What one row of activations prefetches while it is multiplied by a strip.

use crate::blocking::prefetch::{DISTANCE, PrefetchPlan, Reach, RowLookahead, prefetch_far};
use crate::blocking::stream::{FAR_DISTANCE, Fetch};
use crate::decode::decoder::Decoder;
use crate::decode::shape::RUNS_IN_CHUNK;
use crate::isa::lanes::Lanes;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::{LaneRows, StoredRows};
use crate::isa::unroll::unroll;

/// If a strip in file order has at most this many bytes, L1 holds two, and the next is prefetched from end to end.
/// Otherwise each row is prefetched a little ahead of itself.
const SHORT_STRIP: usize = DISTANCE * 3 / 2;

/// One strip in file order.
pub(super) struct StoredStrip<'a> {
    pub(super) rows: LaneRows<'a>,
    lookahead: RowLookahead,
    fetch: Fetch,
    /// Where a first stage starts, which brings later strips into L2 from end to end.
    first_stage: Option<*const u8>,
}

impl<'a> StoredStrip<'a> {
    #[inline(always)]
    pub(super) fn new<L: Lanes, F: Decoder>(rows: &StoredRows<'a>, zen_4: bool) -> Self {
        let strip_bytes = rows.stride.wrapping_mul(L::LANES);
        let later = rows.bytes.as_ptr().wrapping_add(strip_bytes).wrapping_add(FAR_DISTANCE);
        // On Zen 4 two stages measure best for the formats with the shortest loops, and one into L2 for the others.
        let (fetch, distance, first_stage) = match (zen_4, (F::IN_ORDER || F::RUNS == 1) && rows.stride == rows.len) {
            (false, _) => (Fetch::Near, DISTANCE, None),
            (true, false) => (Fetch::Far, FAR_DISTANCE, None),
            (true, true) => (Fetch::Near, DISTANCE / 2, Some(later)),
        };
        let reach = match L::LANES * rows.len {
            ..=SHORT_STRIP => Reach::Sweep(strip_bytes),
            _ => Reach::Along(distance.div_ceil(L::LANES * F::CHUNK_BYTES)),
        };
        let lookahead = RowLookahead::new(rows, L::LANES, F::CHUNK_BYTES, reach);
        Self { rows: rows.strip(L::LANES), lookahead, fetch, first_stage }
    }

    #[inline(always)]
    pub(super) fn during<L: Lanes, F: Decoder>(&self, chunk: usize) -> Ahead {
        let first_stage = self.first_stage.map(|start| start.wrapping_add(chunk * L::LANES * F::CHUNK_BYTES));
        Ahead { plan: self.lookahead.during(chunk), fetch: self.fetch, first_stage }
    }
}

/// The prefetches of one chunk of one strip.
pub(super) struct Ahead {
    /// A chunk's bytes for each lane.
    plan: PrefetchPlan,
    fetch: Fetch,
    first_stage: Option<*const u8>,
}

impl Ahead {
    /// For the prepared chunk at the start of `bytes`.
    #[inline(always)]
    pub(super) fn of_prepared<L: Lanes, F: Decoder>(bytes: &[u8], zen_4: bool) -> Self {
        // The smallest formats are read so slowly that prefetches into L1 keep up.
        let fetch = Fetch::for_stream(zen_4 && F::CHUNK_BYTES > CACHE_LINE, F::IN_ORDER);
        let plan = PrefetchPlan::sweep(bytes.as_ptr().wrapping_add(fetch.distance()), L::LANES, F::CHUNK_BYTES);
        Self { plan, fetch, first_stage: None }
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
                self.fetch.lines(self.plan.start, F::CHUNK_BYTES);
                self.plan.start = self.plan.start.wrapping_add(self.plan.stride);
            });
        }
    }
}
