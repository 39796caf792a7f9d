//! Every span and event. An event's message is its name, so that any subscriber shows it.

use kernel_api::{Call, Error, KernelKey, Weights, WeightsRef};
use tracing::{Level, Span};

use crate::{Adapter, KernelInfo};

const TARGET: &str = "kernel_dispatch";

macro_rules! event {
    ($name:literal, $level:ident, $($fields:tt)*) => {
        tracing::event!(name: $name, target: TARGET, Level::$level, $($fields)*, $name)
    };
}

#[inline]
pub(crate) fn kernel_run(info: &KernelInfo, call: &Call<'_, '_>) -> Span {
    tracing::debug_span!(
        target: TARGET,
        "KernelRun",
        key = %info.key(),
        provider = info.provider(),
        shape = %format_args!("{}x{}x{}", rows(call), columns(call), row_len(call.activations().shape())),
        bytes = call.all_weights().map(stored_bytes).fold(0, u64::saturating_add),
        projections = call.all_weights().len(),
    )
}

fn row_len(shape: &[usize]) -> usize {
    shape[shape.len() - 1]
}

fn rows(call: &Call<'_, '_>) -> usize {
    call.activations().shape().iter().rev().skip(1).product()
}

fn columns(call: &Call<'_, '_>) -> usize {
    call.all_weights().map(|w| w.shape()[w.shape().len() - 2]).fold(0, usize::saturating_add)
}

/// The size of the weights in a file.
fn stored_bytes(w: &WeightsRef<'_>) -> u64 {
    let blocks = w.shape().iter().product::<usize>() / w.format().block_len();
    (blocks as u64).saturating_mul(w.format().block_bytes() as u64)
}

pub(crate) fn adapter_inserted(adapter: &Adapter) {
    let (kind, operand, bytes) = (adapter.kind(), adapter.operand(), adapter.bytes());
    event!("AdapterInserted", INFO, kind, operand, from = %adapter.source(), bytes);
}

pub(crate) fn kernel_declined(info: &KernelInfo, reason: &'static str) {
    event!("KernelDeclined", DEBUG, key = %info.key(), provider = info.provider(), reason);
}

pub(crate) fn reference_fallback(key: &KernelKey) {
    event!("ReferenceFallback", WARN, key = %key);
}

pub(crate) fn weights_prepared(weights: &Weights, kernel: Option<&KernelInfo>, reordered: bool) {
    let (tensor, provider) = (weights.name(), kernel.map(KernelInfo::provider));
    let bytes = stored_bytes(&weights.into());
    event!("WeightsPrepared", DEBUG, tensor, format = weights.format().name(), provider, reordered, bytes);
}

pub(crate) fn target_unavailable(provider: &'static str, tier: &'static str, error: &Error) {
    event!("TargetUnavailable", INFO, provider, tier, reason = %error);
}

pub(crate) fn tier_cap_ignored(error: &Error) {
    event!("TierCapIgnored", WARN, reason = %error);
}

#[cfg(not(target_family = "wasm"))]
pub(crate) fn thread_refused(threads: usize, error: &std::io::Error) {
    event!("ThreadRefused", WARN, threads, reason = %error);
}
