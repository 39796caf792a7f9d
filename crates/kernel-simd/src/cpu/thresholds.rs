//! Where one route becomes faster than another. They are in rows of activations, unless they say otherwise.

use crate::decode::decoder::Decoder;
use crate::decode::shape::Codes;
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::rows::MAX_LANES;

/// Up to this many rows, a cheap decoder counts for more than the fastest int8 microkernel.
pub(crate) const CHEAP_DECODER_ROWS: usize = 8;

/// The same where that microkernel multiplies matrices. Below six rows, pairing the codes costs about what they save.
#[cfg(any(test, target_arch = "aarch64"))]
pub(crate) const UNPAIRED_ROWS: usize = 5;

/// Fewer bytes of weights than this are read faster as one stream than as two, since the second starts cold.
pub(crate) const TWO_STREAMS_BYTES: usize = 128 << 10;

/// Whether one row meets codes in file order along their rows. A wider sum takes too long to scale so often.
pub(crate) const fn multiplies_along_rows<D: ByteDot, F: Decoder>() -> bool {
    F::IN_FOURS && !D::WIDE_SUMS && !D::Lanes::SIGNED_CODES
}

/// The most rows that meet a run's codes one by one. With more, microkernels are faster.
pub(crate) const fn row_by_row_rows<D: ByteDot, F: Decoder>() -> usize {
    let widest = D::Lanes::LANES == MAX_LANES;
    match F::SHAPE.codes {
        // Their microkernel for many rows has a faster method.
        Codes::Signed if widest && !D::WIDE_SUMS => 12,
        _ if widest => 32,
        Codes::Plain(_) if F::SHAPE.is_large() && !D::WIDE_SUMS => 8,
        Codes::Plain(_) if F::SHAPE.is_large() => 5,
        // Chains of two steps need a microkernel's many sums to keep the core busy.
        Codes::Centred(64) if !D::WIDE_SUMS => 0,
        _ => 3,
    }
}

/// Whether the first microkernel of a panel should decode it. That suits short decoders, on a tier that has too few
/// registers to hold a run's codes.
pub(crate) const fn decodes_in_microkernel<D: ByteDot, F: Decoder>() -> bool {
    F::LIGHT && !D::WIDE_SUMS && D::Lanes::REGISTERS <= 16
}

/// From this many rows on, such a microkernel of this height is the fastest route, even if it must be filled up.
pub(crate) const fn decoding_microkernel_rows<F: Decoder>(height: usize) -> usize {
    if F::RUNS > 1 && height > 3 { 4 } else { 3 }
}

/// Up to this many rows, each exact microkernel converts 16-bit weights for itself. More rows share one conversion.
pub(crate) const CONVERTING_ROWS: usize = 36;

/// Up to this many rows, each exact microkernel transposes weights of `bytes` in file order for itself, if it can.
pub(crate) const fn transposing_rows(bytes: usize) -> usize {
    24 * size_of::<f32>() / bytes
}

/// Up to this many rows read a transposed view in place. Each pass over it converts narrow weights again.
pub(crate) const fn in_place_rows(bytes: usize) -> usize {
    4 * bytes
}

/// Whether prepared dense weights of `bytes` are read as a stream, by rows that take this many multiply-adds for each
/// word of them. Up to four, memory is the limit. Converting single bytes leaves no registers to prefetch by stages.
pub(crate) const fn reads_as_stream(multiply_adds: usize, bytes: usize) -> bool {
    multiply_adds <= 4 || bytes == 1
}

/// Whether a key head's queries fill at most three quarters of a vector, and so are better not put in its lanes.
pub(crate) fn are_few_queries(queries: usize, lanes: usize) -> bool {
    4 * queries.min(lanes) <= 3 * lanes
}

/// If blocks of queries keep the threads busy for under this percentage of the time, attention cuts the positions
/// instead. That costs a little for few queries, and a third for many.
pub(crate) const fn least_busy_percent(few_queries: bool) -> usize {
    if few_queries { 90 } else { 60 }
}
