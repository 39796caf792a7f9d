//! Asking for memory by its addresses, which need not be valid.

use std::ops::Range;

const CACHE_LINE: usize = 64;

/// Into L2.
pub(crate) fn prefetch(addresses: Range<usize>) {
    let start = if addresses.is_empty() { addresses.start } else { addresses.start / CACHE_LINE * CACHE_LINE };
    for line in (start..addresses.end).step_by(CACHE_LINE) {
        kernel_dispatch::prefetch_line_far(std::ptr::without_provenance(line));
    }
}

pub(crate) fn addresses_of<T: ?Sized>(value: &T) -> Range<usize> {
    let start = std::ptr::from_ref(value).addr();
    start..start + size_of_val(value)
}
