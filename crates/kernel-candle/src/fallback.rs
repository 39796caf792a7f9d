//! The event for work that is left to candle.

use std::fmt::Display;

pub(crate) fn trace(subject: &'static str, reason: impl Display) {
    tracing::info!(name: "CandleFallback", target: "kernel_candle", subject, %reason, "CandleFallback");
}
