//! kernel-candle, through its public API.

mod attention;
mod fallback;
mod guide;
mod lookups;
mod products;
mod runtime;
mod support;
