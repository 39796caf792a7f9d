//! Keeping work in the caches: block sizes, prefetching and partial sums.

pub(crate) mod cache;
pub(crate) mod prefetch;
pub(crate) mod stream;
pub(crate) mod sums;
