//! What this processor is like, found once, and the block sizes that follow from it.

use std::sync::OnceLock;

use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::rows::MAX_LANES;

/// The most rows in a block, whatever the cache. It bounds scratch.
const MAX_ROWS: usize = 528;

/// All that the kernels know of a processor, beside its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Profile {
    l2_bytes: usize,
    /// Whether the core's own prefetcher reads a stream faster than our prefetches into L1 do. It does on Zen 4, and on
    /// Zen 3 for a reader that has next to nothing else to do.
    pub(super) prefetches_well_alone: bool,
    /// Whether it reads fastest in one stream, with prefetches far ahead. Zen 5 does: it keeps many more lines in flight.
    pub(super) prefers_one_stream: bool,
    /// Whether a product of 32-bit lanes costs no more than one of bytes, as on AMD's cores. On Intel's it costs two.
    multiplies_words_fast: bool,
}

impl Profile {
    /// For a processor that says nothing of itself. Few that run models have a smaller cache.
    const ASSUMED: Self = Self {
        l2_bytes: 512 << 10,
        prefetches_well_alone: false,
        prefers_one_stream: false,
        multiplies_words_fast: false,
    };

    #[inline]
    pub(crate) fn host() -> &'static Self {
        static HOST: OnceLock<Profile> = OnceLock::new();
        HOST.get_or_init(Self::detect)
    }

    fn with_l2(self, bytes: Option<usize>) -> Self {
        Self { l2_bytes: bytes.filter(|&bytes| bytes >= 64 << 10).unwrap_or(self.l2_bytes), ..self }
    }

    #[cfg(target_arch = "x86_64")]
    fn detect() -> Self {
        Self::of_x86(raw_cpuid::CpuIdReaderNative)
    }

    /// The cache's size comes from the deterministic leaves. Under a hypervisor, the older leaf 0x80000006 can say
    /// 256 KB on any Intel CPU.
    #[cfg(target_arch = "x86_64")]
    fn of_x86(reader: impl raw_cpuid::CpuIdReader) -> Self {
        const ZEN_3_AND_4: u8 = 0x19;
        const ZEN_5: u8 = 0x1a;
        const MOST_CACHES: usize = 8;
        let cpuid = raw_cpuid::CpuId::with_cpuid_reader(reader);
        let l2 = cpuid.get_cache_parameters().and_then(|caches| caches.take(MOST_CACHES).find(|it| it.level() == 2));
        let sizes =
            l2.map(|l2| [l2.associativity(), l2.physical_line_partitions(), l2.coherency_line_size(), l2.sets()]);
        let is_amd = cpuid.get_vendor_info().is_some_and(|vendor| vendor.as_str() == "AuthenticAMD");
        let family = cpuid.get_feature_info().filter(|_| is_amd).map(|features| features.family_id());
        let (prefetches_well_alone, prefers_one_stream) = (family == Some(ZEN_3_AND_4), family == Some(ZEN_5));
        Self { prefetches_well_alone, prefers_one_stream, multiplies_words_fast: is_amd, ..Self::ASSUMED }
            .with_l2(sizes.and_then(|sizes| sizes.into_iter().try_fold(1, usize::checked_mul)))
    }

    /// Linux lists the caches in files. Elsewhere they are not there.
    #[cfg(not(target_arch = "x86_64"))]
    fn detect() -> Self {
        let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").unwrap_or_default();
        let kilobytes = size.trim().strip_suffix('K').and_then(|number| number.parse::<usize>().ok());
        Self::ASSUMED.with_l2(kilobytes.and_then(|kilobytes| kilobytes.checked_mul(1 << 10)))
    }

    /// The rows of `row_bytes` that fill three quarters of L2.
    fn rows_in_l2(&self, row_bytes: usize, least: usize) -> usize {
        (self.l2_bytes / 4 * 3 / row_bytes.max(1)).clamp(least, MAX_ROWS)
    }

    /// Rows of rounded activations that each panel is multiplied by. They should stay in L2, but decoding the weights
    /// for fewer than the least would cost more than streaming the rows from further out.
    pub(crate) fn int8_rows(&self, row_bytes: usize) -> usize {
        self.rows_in_l2(row_bytes, MAX_ROWS / 2)
    }

    /// Rows whose chunk of activations and whose sums, `row_bytes` in all, share L2.
    pub(crate) fn exact_rows(&self, row_bytes: usize) -> usize {
        self.rows_in_l2(row_bytes, 96)
    }

    /// Queries that share one decoding of the keys and values. Their sums, `row_bytes` each, leave half of L2 to those.
    pub(crate) fn attention_rows(&self, row_bytes: usize) -> usize {
        self.rows_in_l2(row_bytes.saturating_mul(2), 96)
    }
}

/// Whether [`avoids_l1`] can hold for a dot product. Only AVX-512 VNNI, which Zen 4 selects, needs the code for it.
pub(crate) const fn may_avoid_l1<D: ByteDot>() -> bool {
    D::WIDE_SUMS && D::Lanes::LANES == MAX_LANES
}

/// Whether the int8 kernel should keep its prefetches out of L1. On Zen 4 they hold a core to half of its bandwidth.
#[inline(always)]
pub(crate) fn avoids_l1<D: ByteDot>() -> bool {
    (const { may_avoid_l1::<D>() }) && Profile::host().prefetches_well_alone
}

/// Whether the int8 kernel should keep its chains within 16 bits. Only Intel's cores select a narrower VNNI tier.
pub(crate) fn gains_from_short_chains<D: ByteDot>() -> bool {
    D::Lanes::LANES < MAX_LANES || !Profile::host().multiplies_words_fast
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use raw_cpuid::CpuIdResult;

    use super::Profile;

    const INTEL: (&[u8; 12], u32) = (b"GenuineIntel", 4);
    const AMD: (&[u8; 12], u32) = (b"AuthenticAMD", 0x8000_001d);

    /// A CPU with 64-byte lines, whose vendor's leaf lists an L1 and then an L2, and whose older leaf says 256 KB.
    fn profile((vendor, leaf): (&[u8; 12], u32), signature: u32, last_leaf: u32, l2_ways: u32) -> Profile {
        let cache =
            |kind: u32, level: u32, ways: u32, sets: u32| [kind | level << 5, (ways - 1) << 22 | 63, sets - 1, 0];
        let name = |word: usize| u32::from_le_bytes(vendor.as_chunks().0[word]);
        Profile::of_x86(|asked: u32, index: u32| {
            let [eax, ebx, ecx, edx] = match (asked, index) {
                (0, _) => [0x10, name(0), name(2), name(1)],
                (1, _) => [signature, 0, 0, 0],
                (0x8000_0000, _) => [last_leaf, 0, 0, 0],
                (0x8000_0006, _) => [0, 0, 256 << 16 | 0x6040, 0],
                (_, 0) if asked == leaf => cache(1, 1, 8, 64),
                (_, 1) if asked == leaf => cache(3, 2, l2_ways, 1024),
                _ => [0; 4],
            };
            CpuIdResult { eax, ebx, ecx, edx }
        })
    }

    #[test]
    fn l2_is_1280_kb_on_ice_lake_and_1024_kb_on_zen_5() {
        assert_eq!(profile(INTEL, 0x0006_06a6, 0x8000_0008, 20).l2_bytes, 1280 << 10);
        assert_eq!(profile(AMD, 0x00b0_0f21, 0x8000_0023, 16).l2_bytes, 1024 << 10);
    }

    #[test]
    fn a_leaf_past_the_last_is_not_read() {
        assert_eq!(
            profile(AMD, 0x00b0_0f21, 0x8000_001b, 16),
            Profile { prefers_one_stream: true, multiplies_words_fast: true, ..Profile::ASSUMED }
        );
    }

    #[test]
    fn milan_and_genoa_are_told_from_turin_and_both_from_rome_and_ice_lake() {
        let habits = |vendor, signature| {
            let profile = profile(vendor, signature, 0x8000_0023, 8);
            (profile.prefetches_well_alone, profile.prefers_one_stream)
        };
        let [rome, milan, genoa, turin] =
            [0x0083_0f10, 0x00a0_0f11, 0x00a1_0f11, 0x00b0_0f21].map(|cpu| habits(AMD, cpu));
        assert_eq!([milan, genoa, turin], [(true, false), (true, false), (false, true)]);
        assert_eq!([rome, habits(INTEL, 0x0006_06a6)], [(false, false); 2]);
    }
}
