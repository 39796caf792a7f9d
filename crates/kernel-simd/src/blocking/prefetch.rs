//! Prefetching that is spread evenly through other work.
//!
//! A core has few misses in flight, and stalls when it is asked for more. So a burst of prefetches makes memory and
//! arithmetic take turns, where a steady few let them overlap.

use kernel_api::{prefetch_line, prefetch_line_far};

use crate::cpu::fetch::{Fetch, Level};
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::StoredRows;
use crate::isa::unroll::unroll;

/// The longest stretch that [`Prefetcher::advance_short`] covers.
pub(crate) const SHORT_STRETCH: usize = 5 * CACHE_LINE;

/// Asks for the cache lines that `len` bytes would start in, a line apart. Any address is allowed.
#[inline(always)]
pub(crate) fn prefetch(start: *const u8, len: usize) {
    for line in 0..len.div_ceil(CACHE_LINE) {
        prefetch_line(start.wrapping_add(CACHE_LINE * line));
    }
}

/// The same, into L2.
#[inline(always)]
pub(crate) fn prefetch_far(start: *const u8, len: usize) {
    for line in 0..len.div_ceil(CACHE_LINE) {
        prefetch_line_far(start.wrapping_add(line * CACHE_LINE));
    }
}

/// The same, into the cache of this level.
#[inline(always)]
pub(crate) fn prefetch_into(level: Level, start: *const u8, len: usize) {
    match level {
        Level::L1 => prefetch(start, len),
        Level::L2 => prefetch_far(start, len),
        Level::Unaided => {}
    }
}

/// Keeps ahead of a reader that goes through its bytes from end to end.
#[derive(Clone, Copy)]
pub(crate) struct StreamPrefetcher {
    next: *const u8,
    level: Level,
}

impl StreamPrefetcher {
    /// For a reader that starts at `start`.
    #[inline(always)]
    pub(crate) fn ahead_of(start: *const u8, fetch: Fetch) -> Self {
        Self { next: start.wrapping_add(fetch.distance), level: fetch.level }
    }

    /// The reader is about to take this many more bytes.
    #[inline(always)]
    pub(crate) fn advance(&mut self, len: usize) {
        prefetch_into(self.level, self.next, len);
        self.next = self.next.wrapping_add(len);
    }
}

/// Bytes that will be read soon: `count` stretches of `len` bytes, `stride` apart.
#[derive(Clone, Copy)]
pub(crate) struct PrefetchPlan {
    pub(crate) start: *const u8,
    pub(crate) stride: usize,
    pub(crate) count: usize,
    pub(crate) len: usize,
}

impl PrefetchPlan {
    pub(crate) const NONE: Self = Self { start: std::ptr::null(), stride: 0, count: 0, len: 0 };

    /// `count` stretches of `len` bytes with no gaps.
    #[inline(always)]
    pub(crate) fn sweep(start: *const u8, count: usize, len: usize) -> Self {
        Self { start, stride: len, count, len }
    }

    /// Asks for the next stretch now.
    #[inline(always)]
    pub(crate) fn fetch_next(&mut self) {
        prefetch(self.start, self.len);
        self.start = self.start.wrapping_add(self.stride);
    }

    /// Spreads the prefetches over this many units of work.
    #[inline(always)]
    pub(crate) fn over(self, work: usize) -> Prefetcher {
        Prefetcher { plan: self, work: work.max(1), credit: work / 2 }
    }
}

/// Asks for the stretches of a [`PrefetchPlan`] one at a time, as work is reported.
#[derive(Clone, Copy)]
pub(crate) struct Prefetcher {
    plan: PrefetchPlan,
    work: usize,
    credit: usize,
}

impl Prefetcher {
    pub(crate) fn idle() -> Self {
        PrefetchPlan::NONE.over(1)
    }

    /// For bytes that are not needed until L1 has turned over, and so are fetched into L2. More of those can be in
    /// flight.
    #[inline(always)]
    pub(crate) fn advance_far(&mut self, work: usize) {
        self.credit += work * self.plan.count;
        while self.credit >= self.work {
            self.credit -= self.work;
            for pair in 0..self.plan.len.div_ceil(2 * CACHE_LINE) {
                unroll!(line < 2, prefetch_line_far(self.plan.start.wrapping_add((2 * pair + line) * CACHE_LINE)));
            }
            self.plan.start = self.plan.start.wrapping_add(self.plan.stride);
        }
    }

    /// For stretches of up to [`SHORT_STRETCH`] bytes. A loop over so few lines would cost more than they do.
    #[inline(always)]
    pub(crate) fn advance_short(&mut self, work: usize) {
        self.credit += work * self.plan.count;
        while self.credit >= self.work {
            self.credit -= self.work;
            'stretch: {
                unroll!(line < SHORT_STRETCH / CACHE_LINE, {
                    if line > 0 && self.plan.len <= CACHE_LINE * line {
                        break 'stretch;
                    }
                    prefetch_line(self.plan.start.wrapping_add(CACHE_LINE * line));
                });
            }
            self.plan.start = self.plan.start.wrapping_add(self.plan.stride);
        }
    }
}

/// A plan whose stretches may lie anywhere: if there are `rows`, stretch `i` starts `rows[i]` strides after the start.
#[derive(Clone, Copy)]
pub(crate) struct ListedPlan<'a> {
    pub(crate) plan: PrefetchPlan,
    pub(crate) rows: &'a [u32],
}

/// Asks for the bytes of a [`ListedPlan`] into L2, in equal shares. It suits loops so short that a [`Prefetcher`]'s
/// counting would show: where shares are small, it simply asks for a line more than once.
#[derive(Clone, Copy)]
pub(crate) struct SharePrefetcher<'a> {
    at: *const u8,
    share: usize,
    /// Of the stretch that `at` is in.
    end: *const u8,
    len: usize,
    stride: usize,
    /// Of the plan.
    start: *const u8,
    /// Those after the stretch that `at` is in.
    rows: &'a [u32],
}

impl<'a> SharePrefetcher<'a> {
    /// Bytes that one share covers at most.
    pub(crate) const SHARE: usize = 2 * CACHE_LINE;

    pub(crate) fn new(ListedPlan { plan, mut rows }: ListedPlan<'a>, shares: usize) -> Self {
        let is_one_stretch = plan.stride == plan.len && rows.is_empty();
        let (count, len) = if is_one_stretch { (1, plan.count * plan.len) } else { (plan.count, plan.len) };
        let share = len.div_ceil((shares / count.max(1)).max(1)).min(Self::SHARE);
        let stride = if rows.is_empty() { len.max(plan.stride) } else { plan.stride };
        let at = plan.start.wrapping_add(rows.split_off_first().map_or(0, |&row| stride.wrapping_mul(row as usize)));
        Self { at, share, end: at.wrapping_add(len), len, stride, start: plan.start, rows }
    }

    #[inline(always)]
    pub(crate) fn fetch_share(&mut self) {
        unroll!(line < Self::SHARE / CACHE_LINE, prefetch_line_far(self.at.wrapping_add(line * CACHE_LINE)));
        self.at = self.at.wrapping_add(self.share);
        if self.at >= self.end {
            // This keeps the branch. Without it, the compiler runs conditional moves on every call.
            std::hint::black_box(());
            self.at = match self.rows.split_off_first() {
                Some(&row) => self.start.wrapping_add(self.stride.wrapping_mul(row as usize)),
                None => self.end.wrapping_sub(self.len).wrapping_add(self.stride),
            };
            self.end = self.at.wrapping_add(self.len);
        }
    }
}

/// The piece that comes `distance` after piece `nth`, where each panel's rows have `pieces`: how many panels further on
/// it lies, and its number there.
#[inline(always)]
pub(crate) fn piece_after(nth: usize, distance: usize, pieces: usize) -> (usize, usize) {
    let (mut panels, mut later) = (0, nth + distance);
    // This nearly always ends within one turn, where a division would take dozens of cycles.
    while later >= pieces.max(1) {
        (panels, later) = (panels + 1, later - pieces.max(1));
    }
    (panels, later)
}

/// What to prefetch while some rows in file order are read side by side, a piece of each at a time.
#[derive(Clone, Copy)]
pub(crate) struct RowLookahead {
    /// The first piece of each row.
    first: PrefetchPlan,
    pieces: usize,
    reach: Reach,
}

/// Where a [`RowLookahead`] prefetches.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    /// This many pieces on in each row. Past its end, that goes on in the same row of the next rows.
    Along(usize),
    /// From end to end, starting this many bytes on. It suits rows that are too short to be streams of their own.
    Sweep(usize),
}

impl RowLookahead {
    /// For the first `count` of `rows`, in pieces of `len` bytes.
    #[inline(always)]
    pub(crate) fn new(rows: &StoredRows<'_>, count: usize, len: usize, reach: Reach) -> Self {
        // Rows past the last may lie on no page, and each prefetch then walks the page tables. So with fewer rows than
        // that, it asks only for what is being read.
        let (stride, reach) = if rows.count < count { (0, Reach::Along(0)) } else { (rows.stride, reach) };
        let first = PrefetchPlan { start: rows.bytes.as_ptr(), stride, count, len };
        Self { first, pieces: rows.len.div_ceil(len), reach }
    }

    /// What to prefetch while piece `nth` is read.
    #[inline(always)]
    pub(crate) fn during(&self, nth: usize) -> PrefetchPlan {
        let PrefetchPlan { start, stride, count, len } = self.first;
        match self.reach {
            Reach::Sweep(bytes) => {
                PrefetchPlan::sweep(start.wrapping_add(bytes).wrapping_add(nth * count * len), count, len)
            }
            Reach::Along(distance) => {
                let (panels, piece) = piece_after(nth, distance, self.pieces);
                let start = start.wrapping_add(stride.wrapping_mul(panels * count)).wrapping_add(piece * len);
                PrefetchPlan { start, ..self.first }
            }
        }
    }
}
