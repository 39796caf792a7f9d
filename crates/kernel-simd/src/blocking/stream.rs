//! Prefetching for a reader that goes through a matrix from end to end, in the way that this CPU rewards.
//!
//! Most CPUs read memory fastest with prefetches into L1. On Zen 4 those hold a core to half of its bandwidth or little
//! more. Its own prefetcher does best, but only while loads come in address order; otherwise prefetches into L2 do.
//! Zen 3 is like it only where the reader has next to nothing else to do.

use std::sync::OnceLock;

use super::prefetch::{DISTANCE, prefetch, prefetch_far};
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::rows::MAX_LANES;

/// Bytes between a prefetch into L2 and its use.
pub(crate) const FAR_DISTANCE: usize = 2 * DISTANCE;

/// Bytes between a prefetch into L1 and its use. There are often two streams.
const NEAR_DISTANCE: usize = DISTANCE * 3 / 8;

/// The same on Zen 3, for a reader of whole bytes. Its own prefetcher does most, and is only disturbed by more.
pub(crate) const CLOSE_DISTANCE: usize = DISTANCE / 8;

/// Where prefetched lines go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fetch {
    Near,
    Far,
    /// It is left to the CPU.
    Nothing,
}

impl Fetch {
    /// For interleaved weights, whose lines the reader may first load `in_order`.
    #[inline(always)]
    pub(crate) fn for_stream(zen_4: bool, in_order: bool) -> Self {
        match (zen_4, in_order) {
            (false, _) => Self::Near,
            (true, false) => Self::Far,
            (true, true) => Self::Nothing,
        }
    }

    /// Bytes between a prefetch and its use.
    #[inline(always)]
    pub(crate) fn distance(self) -> usize {
        if self == Self::Far { FAR_DISTANCE } else { NEAR_DISTANCE }
    }

    /// Asks for the lines that `len` bytes would start in.
    #[inline(always)]
    pub(crate) fn lines(self, start: *const u8, len: usize) {
        match self {
            Self::Near => prefetch(start, len),
            Self::Far => prefetch_far(start, len),
            Self::Nothing => {}
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Stream {
    next: *const u8,
    fetch: Fetch,
}

impl Stream {
    /// For a reader that starts at `start`.
    #[inline(always)]
    pub(crate) fn ahead_of(start: *const u8, fetch: Fetch) -> Self {
        Self::at(start.wrapping_add(fetch.distance()), fetch)
    }

    /// With `next` as the first line to ask for.
    #[inline(always)]
    pub(crate) fn at(next: *const u8, fetch: Fetch) -> Self {
        Self { next, fetch }
    }

    /// The reader is about to take this many more bytes.
    #[inline(always)]
    pub(crate) fn advance(&mut self, len: usize) {
        self.fetch.lines(self.next, len);
        self.next = self.next.wrapping_add(len);
    }
}

/// Whether this is the dot product that Zen 4 selects. No other needs the code for its ways.
pub(crate) const fn suits_zen_4<D: ByteDot>() -> bool {
    D::WIDE_SUMS && D::Lanes::LANES == MAX_LANES
}

/// Whether this CPU is a Zen 3 or a Zen 4. Of the two, only Zen 4 has AVX-512.
pub(crate) fn is_zen_3_or_4() -> bool {
    static IS: OnceLock<bool> = OnceLock::new();
    *IS.get_or_init(|| {
        #[cfg(target_arch = "x86_64")]
        return is_amd_0x19(std::arch::x86_64::__cpuid(0).ebx, std::arch::x86_64::__cpuid(1).eax);
        #[cfg(not(target_arch = "x86_64"))]
        false
    })
}

/// Whether CPUID's vendor, by its first word, and its signature say AMD's family 0x19.
#[cfg(target_arch = "x86_64")]
fn is_amd_0x19(vendor: u32, signature: u32) -> bool {
    vendor.to_le_bytes() == *b"Auth" && (signature >> 8 & 0xf) + (signature >> 20 & 0xff) == 0x19
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    #[test]
    fn milan_and_genoa_are_told_from_rome_turin_and_ice_lake() {
        let (amd, intel) = (u32::from_le_bytes(*b"Auth"), u32::from_le_bytes(*b"Genu"));
        let [rome, milan, genoa, turin] =
            [0x0083_0f10, 0x00a0_0f11, 0x00a1_0f11, 0x00b0_0f21].map(|cpu| super::is_amd_0x19(amd, cpu));
        assert!(milan && genoa && !rome && !turin && !super::is_amd_0x19(intel, 0x0006_06a6));
    }
}
