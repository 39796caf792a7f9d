//! Block sizes, from the size of this CPU's second-level cache.

use std::sync::OnceLock;

/// For CPUs that do not say. Few that run models have less.
const ASSUMED_L2: usize = 512 << 10;

/// The most rows in a block, whatever the cache. It bounds scratch.
pub(crate) const MAX_ROWS: usize = 528;

fn l2_bytes() -> usize {
    static BYTES: OnceLock<usize> = OnceLock::new();
    *BYTES.get_or_init(|| detect().filter(|&bytes| bytes >= 64 << 10).unwrap_or(ASSUMED_L2))
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Option<usize> {
    l2_of(std::arch::x86_64::__cpuid_count)
}

/// From CPUID's deterministic cache leaves: 4 on Intel, and 0x8000001D, with the same fields, on AMD. Under a
/// hypervisor, the older leaf 0x80000006 can say 256 KB on any Intel CPU.
#[cfg(target_arch = "x86_64")]
fn l2_of(cpuid: impl Fn(u32, u32) -> std::arch::x86_64::CpuidResult) -> Option<usize> {
    const MOST_CACHES: u32 = 8;
    let leaves = [4, 0x8000_001d].into_iter().filter(|&leaf| leaf <= cpuid(leaf & 1 << 31, 0).eax);
    let mut caches = leaves.flat_map(|leaf| {
        let cpuid = &cpuid;
        (0..MOST_CACHES).map(move |index| cpuid(leaf, index)).take_while(|cache| cache.eax & 31 != 0)
    });
    let l2 = caches.find(|cache| cache.eax >> 5 & 7 == 2)?;
    let (ways, partitions, line, sets) = (l2.ebx >> 22, l2.ebx >> 12 & 0x3ff, l2.ebx & 0xfff, l2.ecx);
    [ways, partitions, line, sets]
        .into_iter()
        .try_fold(1usize, |bytes, less_one| bytes.checked_mul(less_one as usize + 1))
}

/// Linux lists the caches in files. Elsewhere they are not there.
#[cfg(not(target_arch = "x86_64"))]
fn detect() -> Option<usize> {
    let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").ok()?;
    size.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1 << 10)
}

/// The rows of `row_bytes` that fill three quarters of L2.
fn rows_in_l2(row_bytes: usize, least: usize) -> usize {
    (l2_bytes() * 3 / 4 / row_bytes.max(1)).clamp(least, MAX_ROWS)
}

/// Rows of rounded activations that each panel is multiplied by. They should stay in L2, but decoding the weights
/// for fewer than the least would cost more than streaming the rows from further out.
pub(crate) fn int8_rows(row_bytes: usize) -> usize {
    rows_in_l2(row_bytes, MAX_ROWS / 2)
}

/// Rows whose chunk of activations and whose sums, `row_bytes` in all, share L2.
pub(crate) fn exact_rows(row_bytes: usize) -> usize {
    rows_in_l2(row_bytes, 96)
}

/// Queries that share one decoding of the keys and values. Their sums, `row_bytes` each, leave half of L2 to those.
pub(crate) fn attention_rows(row_bytes: usize) -> usize {
    rows_in_l2(row_bytes.saturating_mul(2), 96)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::arch::x86_64::CpuidResult;

    /// A CPU with 64-byte lines, whose `leaf` lists an L1 and then an L2, and whose older leaf says 256 KB.
    fn l2_of(leaf: u32, last_leaf: u32, ways: u32, sets: u32) -> Option<usize> {
        let cache = |kind: u32, level: u32, ways: u32, sets: u32| [kind | level << 5, (ways - 1) << 22 | 63, sets - 1];
        super::l2_of(|asked, index| {
            let [eax, ebx, ecx] = match (asked, index) {
                (0, _) => [0x10, 0, 0],
                (0x8000_0000, _) => [last_leaf, 0, 0],
                (0x8000_0006, _) => [0, 0, 256 << 16 | 0x6040],
                (_, 0) if asked == leaf => cache(1, 1, 8, 64),
                (_, 1) if asked == leaf => cache(3, 2, ways, sets),
                _ => [0; 3],
            };
            CpuidResult { eax, ebx, ecx, edx: 0 }
        })
    }

    #[test]
    fn l2_is_1280_kb_on_ice_lake_and_512_kb_on_zen_3() {
        assert_eq!(l2_of(4, 0x8000_0008, 20, 1024), Some(1280 << 10));
        assert_eq!(l2_of(0x8000_001d, 0x8000_0023, 8, 1024), Some(512 << 10));
    }

    #[test]
    fn a_leaf_past_the_last_is_not_read() {
        assert_eq!(l2_of(0x8000_001d, 0x8000_001b, 8, 1024), None);
    }
}
