//! Block sizes, from the size of this CPU's second-level cache.

use std::sync::OnceLock;

/// For CPUs that do not say. Few that run models have less.
const ASSUMED_L2: usize = 512 << 10;

/// Every tile height divides this.
const ROW_UNIT: usize = 24;

/// The most rows in a block, whatever the cache. It bounds scratch.
pub(crate) const MAX_ROWS: usize = 22 * ROW_UNIT;

fn l2_bytes() -> usize {
    static BYTES: OnceLock<usize> = OnceLock::new();
    *BYTES.get_or_init(|| detect().filter(|&bytes| bytes >= 64 << 10).unwrap_or(ASSUMED_L2))
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Option<usize> {
    Some(usize::from(raw_cpuid::CpuId::new().get_l2_l3_cache_and_tlb_info()?.l2cache_size()) << 10)
}

/// Linux lists the caches in files. Elsewhere they are not there.
#[cfg(not(target_arch = "x86_64"))]
fn detect() -> Option<usize> {
    let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").ok()?;
    size.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1 << 10)
}

fn rows(budget: usize, row_bytes: usize, least: usize) -> usize {
    (budget / row_bytes.max(1)).clamp(least, MAX_ROWS) / ROW_UNIT * ROW_UNIT
}

/// Rows of rounded activations that each panel is multiplied by. They should stay in L2, but decoding the weights
/// for fewer than the least would cost more than streaming the rows from further out.
pub(crate) fn int8_rows(row_bytes: usize) -> usize {
    rows(l2_bytes() * 3 / 4, row_bytes, 11 * ROW_UNIT)
}

/// Rows whose chunk of activations and whose sums, `row_bytes` in all, share L2.
pub(crate) fn dense_rows(row_bytes: usize) -> usize {
    rows(l2_bytes() * 3 / 4, row_bytes, 4 * ROW_UNIT)
}
