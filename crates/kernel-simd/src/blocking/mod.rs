//! Keeping work in the caches: prefetching and partial sums.

use std::ops::Range;

pub(crate) mod prefetch;
pub(crate) mod sums;

/// Cuts a range into pieces of `len`, and a shorter last one.
#[inline]
pub(crate) fn pieces(range: &Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> + Clone + use<> {
    let (mut start, end) = (range.start, range.end);
    std::iter::from_fn(move || {
        let piece = start..end.min(start.saturating_add(len));
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
