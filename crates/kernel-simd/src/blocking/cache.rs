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
    l2_of(&raw_cpuid::CpuId::new())
}

/// From the deterministic cache leaves. Under a hypervisor, the older leaf 0x80000006 can say 256 KB on any Intel CPU.
#[cfg(target_arch = "x86_64")]
fn l2_of(cpu: &raw_cpuid::CpuId<impl raw_cpuid::CpuIdReader>) -> Option<usize> {
    let l2 = cpu.get_cache_parameters()?.find(|cache| cache.level() == 2)?;
    Some(l2.associativity() * l2.physical_line_partitions() * l2.coherency_line_size() * l2.sets())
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

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use raw_cpuid::{CpuId, CpuIdResult};

    /// A CPU with 64-byte lines, whose leaf `leaf` lists an L1 and then an L2, and whose older leaf says 256 KB.
    fn l2_of(vendor: &[u8; 12], leaf: u32, ways: u32, sets: u32) -> Option<usize> {
        let [ebx, edx, ecx]: [u32; 3] = bytemuck::cast(*vendor);
        let cache =
            |kind: u32, level: u32, ways: u32, sets: u32| [kind | level << 5, (ways - 1) << 22 | 63, sets - 1, 0];
        super::l2_of(&CpuId::with_cpuid_fn(move |asked, index| {
            let [eax, ebx, ecx, edx] = match (asked, index) {
                (0, _) => [0x10, ebx, ecx, edx],
                (0x8000_0000, _) => [0x8000_001f, 0, 0, 0],
                (0x8000_0006, _) => [0, 0, 256 << 16 | 0x6040, 0],
                (_, 0) if asked == leaf => cache(1, 1, 8, 64),
                (_, 1) if asked == leaf => cache(3, 2, ways, sets),
                _ => [0; 4],
            };
            CpuIdResult { eax, ebx, ecx, edx }
        }))
    }

    #[test]
    fn l2_is_1280_kb_on_ice_lake_and_512_kb_on_zen_3() {
        assert_eq!(l2_of(b"GenuineIntel", 4, 20, 1024), Some(1280 << 10));
        assert_eq!(l2_of(b"AuthenticAMD", 0x8000_001d, 8, 1024), Some(512 << 10));
    }
}
