//! How each reader of weights prefetches on this processor: into which cache, and how far ahead.
//!
//! Most CPUs read memory fastest with prefetches into L1. On Zen 4 the core's own prefetcher does best, but only while
//! loads come in address order; otherwise prefetches into L2 do. Zen 5 wants few streams, and prefetches further ahead.
//! A function that takes `avoids_l1` is given it as a constant, because choosing within its reader's loops would take
//! registers that they cannot spare.

use super::profile::{Profile, avoids_l1};
use crate::decode::decoder::Decoder;
use crate::decode::shape::{CHUNK, RUN};
use crate::isa::dot::ByteDot;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::MAX_LANES;

/// Bytes between a prefetch and its use, over all the rows in flight: enough to cover the latency of memory.
pub(crate) const DISTANCE: usize = 8192;

/// The same for dense weights that are prepared, in each of two panels.
pub(crate) const PANEL_DISTANCE: usize = 2048;

/// The same for dense weights in file order, in cache lines of each row: into L1, and into L2.
pub(crate) const LINES_NEAR: usize = 4;
pub(crate) const LINES_FAR: usize = 16;

/// The same for quantised weights that are decoded a chunk at a time, in chunks.
pub(crate) const CHUNKS_AHEAD: usize = 2;

/// Dense rows of up to this many bytes are too short to be streams of their own. If they have no gaps, later rows are
/// prefetched from end to end instead.
pub(crate) const SHORT_ROW: usize = 2048;

/// If a quantised strip in file order has at most this many bytes, L1 holds two, and the next is prefetched from end to
/// end. Otherwise each row is prefetched a little ahead of itself.
pub(crate) const SHORT_STRIP: usize = DISTANCE * 3 / 2;

/// About this many bytes of one stream are read before the other has its turn.
pub(crate) const STREAM_TURN: usize = 1024;

/// Where prefetched lines go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    L1,
    L2,
    /// There are no prefetches: it is left to the core.
    Unaided,
}

#[derive(Clone, Copy)]
pub(crate) struct Fetch {
    pub(crate) level: Level,
    /// Bytes between a prefetch and its use.
    pub(crate) distance: usize,
}

impl Fetch {
    /// The distance is for one of what are often two streams.
    const NEAR: Self = Self { level: Level::L1, distance: DISTANCE * 3 / 8 };
    const FAR: Self = Self { level: Level::L2, distance: 2 * DISTANCE };
    const UNAIDED: Self = Self { level: Level::Unaided, ..Self::NEAR };

    /// For the microkernel that decodes. No tier that has it avoids L1.
    pub(crate) const FOR_DECODING_MICROKERNEL: Self = Self::NEAR;

    /// Into L1, along prepared weights.
    #[inline(always)]
    fn along_stream() -> Self {
        if Profile::host().prefers_one_stream { Self { distance: DISTANCE * 5 / 4, ..Self::NEAR } } else { Self::NEAR }
    }

    /// For a few rows by prepared weights, whose strips take turns and so are not read in address order.
    #[inline(always)]
    pub(crate) fn for_row_by_row<D: ByteDot>() -> Self {
        if avoids_l1::<D>() { Self::FAR } else { Self::along_stream() }
    }

    /// For one row by prepared weights, a strip at a time.
    #[inline(always)]
    pub(crate) fn for_prepared_strips<F: Decoder>(avoids_l1: bool) -> Self {
        // The smallest formats are read so slowly that prefetches into L1 keep up.
        match avoids_l1 && F::CHUNK_BYTES > CACHE_LINE {
            false => Self::along_stream(),
            true if F::IN_ORDER => Self::UNAIDED,
            true => Self::FAR,
        }
    }

    /// For one or two `rows` by prepared weights in blocks of one run, a panel at a time.
    #[inline(always)]
    pub(crate) fn for_prepared_panels<D: ByteDot, F: Decoder>(rows: usize) -> Self {
        let only_reads = rows == 1 && F::BLOCK_BYTES > RUN && !D::WIDE_SUMS;
        if F::IN_ORDER && avoids_l1::<D>() {
            Self::UNAIDED
        } else if only_reads && Profile::host().prefetches_well_alone {
            // Zen 3's own prefetcher does most here, and is disturbed by prefetches that run far ahead.
            Self { distance: DISTANCE / 8, ..Self::NEAR }
        } else {
            Self::along_stream()
        }
    }

    /// For one row by a strip in file order: what runs along each row, and how far beyond the next strip a first stage
    /// brings later strips into L2, if there is one.
    #[inline(always)]
    pub(crate) fn for_file_order<F: Decoder>(avoids_l1: bool, has_gaps: bool) -> (Self, Option<usize>) {
        match avoids_l1 {
            false => {
                let first_stage = (Profile::host().prefers_one_stream && !has_gaps).then_some(DISTANCE);
                (Self { distance: DISTANCE, ..Self::NEAR }, first_stage)
            }
            // Two stages suit the formats with the shortest loops.
            true if (F::IN_ORDER || F::RUNS == 1) && !has_gaps => {
                (Self { distance: DISTANCE / 2, ..Self::NEAR }, Some(Self::FAR.distance))
            }
            true => (Self::FAR, None),
        }
    }
}

/// Whether some rows by a stream of prepared dense weights, of `bytes` each, prefetch at [`PANEL_DISTANCE`].
pub(crate) fn prefetches_dense_stream(lanes: usize, rows: usize, bytes: usize) -> bool {
    let only_reads = lanes == MAX_LANES || (rows == 1 && bytes > 1);
    !(only_reads && Profile::host().prefetches_well_alone)
}

/// Whether one row may gain from reading a format as two streams. One of under four bits a weight waits for its decoder,
/// and not for memory.
pub(crate) const fn may_read_two_streams<F: Decoder>(avoids_l1: bool) -> bool {
    8 * F::CHUNK_BYTES >= 4 * CHUNK && !avoids_l1
}

/// Whether it does on this processor.
pub(crate) fn reads_two_streams<D: ByteDot, F: Decoder>() -> bool {
    may_read_two_streams::<F>(avoids_l1::<D>()) && !Profile::host().prefers_one_stream
}
