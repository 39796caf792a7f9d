//! Every span and event. An event's message is its name, so that any subscriber shows it.

use std::cell::LazyCell;
use std::fmt;

use kernel_api::{Error, Format, KernelKey, Layout, MAX_RANK, TensorViewMut, WeightsRef};
use tracing::{Level, Span};

use crate::gather::Adapter;
use crate::table::KernelInfo;

const TARGET: &str = "kernel_dispatch";

macro_rules! event {
    ($name:literal, $level:ident, $($fields:tt)*) => {
        tracing::event!(name: $name, target: TARGET, Level::$level, $($fields)*, $name)
    };
}

/// The size of one run of a kernel.
pub(crate) struct Extent {
    /// The sizes that the family's page in the manual names, and then `None`.
    shape: [Option<usize>; MAX_RANK],
    /// Of the stored operands, in file order.
    bytes: u64,
    pub(crate) projections: usize,
}

impl Extent {
    pub(crate) fn new(shape: &[usize], bytes: u64) -> Self {
        Self { shape: std::array::from_fn(|axis| shape.get(axis).copied()), bytes, projections: 1 }
    }
}

/// `extent` is called only if a subscriber wants the span.
#[inline]
pub(crate) fn kernel_run(info: &KernelInfo, extent: impl FnOnce() -> Extent) -> Span {
    let extent = LazyCell::new(extent);
    let shape = fmt::from_fn(|f| {
        let mut sizes = extent.shape.iter().flatten().enumerate();
        sizes.try_for_each(|(axis, len)| write!(f, "{}{len}", if axis == 0 { "" } else { "x" }))
    });
    tracing::debug_span!(
        target: TARGET,
        "KernelRun",
        key = %info.key(),
        provider = info.provider(),
        shape = %shape,
        bytes = extent.bytes,
        projections = extent.projections,
    )
}

/// The size of a tensor in a file.
pub(crate) fn stored_bytes(format: Format, shape: &[usize]) -> u64 {
    let blocks = shape.iter().product::<usize>() / format.block_len();
    (blocks as u64).saturating_mul(format.block_bytes() as u64)
}

pub(crate) fn adapter_inserted(adapter: &Adapter) {
    let (kind, operand, bytes) = (adapter.kind(), adapter.operand(), adapter.bytes());
    event!("AdapterInserted", INFO, kind, operand, from = %adapter.source(), bytes);
}

/// For an output that a call has completed.
#[inline]
pub(crate) fn output_converted(output: &TensorViewMut<'_>) {
    if output.format() != Format::F32 {
        event!(
            "OutputConverted",
            INFO,
            to = output.format().name(),
            bytes = stored_bytes(output.format(), output.shape())
        );
    }
}

pub(crate) fn kernel_declined(info: &KernelInfo, reason: &'static str) {
    event!("KernelDeclined", DEBUG, key = %info.key(), provider = info.provider(), reason);
}

pub(crate) fn reference_fallback(key: &KernelKey) {
    event!("ReferenceFallback", WARN, key = %key);
}

pub(crate) fn weights_prepared(weights: &WeightsRef<'_>, kernel: Option<&KernelInfo>) {
    let reordered = weights.key().layout() == Layout::Prepared;
    let (tensor, provider) = (weights.name(), kernel.map(KernelInfo::provider));
    let bytes = stored_bytes(weights.format(), weights.shape());
    event!("WeightsPrepared", DEBUG, tensor, format = weights.format().name(), provider, reordered, bytes);
}

pub(crate) fn prepare_out_of_memory(tensor: Option<&str>, bytes: usize) {
    let effect = "weights that do not fit are multiplied where they lie, which is slower";
    event!("PrepareOutOfMemory", WARN, tensor, bytes, effect);
}

pub(crate) fn target_unavailable(provider: &'static str, tier: &'static str, error: &Error) {
    event!("TargetUnavailable", INFO, provider, tier, reason = %error);
}

pub(crate) fn tier_cap_ignored(error: &Error) {
    event!("TierCapIgnored", WARN, reason = %error);
}

pub(crate) fn threads_limited(asked: usize, threads: usize) {
    event!("ThreadsLimited", WARN, asked, threads);
}

#[cfg(not(target_family = "wasm"))]
pub(crate) fn thread_refused(threads: usize, error: &std::io::Error) {
    event!("ThreadRefused", WARN, threads, reason = %error);
}
