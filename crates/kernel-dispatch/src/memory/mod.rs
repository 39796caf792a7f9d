//! Whether there is memory for a copy of some weights.
//!
//! An allocation that succeeds is no answer. Linux grants the pages, and ends the process once it has written more of
//! them than the machine or its cgroup has. Other systems move them to disk, which is slower than reading the weights'
//! own file. So the system is asked what is left, before each copy.

#[cfg(target_os = "linux")]
mod cgroup;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
#[allow(unsafe_code)]
mod other;
#[cfg(target_os = "linux")]
mod procfs;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use kernel_api::Error;
#[cfg(target_os = "linux")]
use linux::{free_bytes, held_bytes};
#[cfg(not(target_os = "linux"))]
use other::{free_bytes, held_bytes};

/// The least that is left to the program, for scratch, activations and the pages of weights that stay in their file.
const LEAST_RESERVE: u64 = 128 << 20;

/// Caches grow with the model, so copies also leave this part of all that the process could have: a quarter.
const RESERVE_DIVISOR: u64 = 4;

/// The bytes of all claims that are held, on any thread. It is no lock, which a `fork` could leave taken.
static PENDING: AtomicUsize = AtomicUsize::new(0);

/// How many more bytes this process can write before the machine or a cgroup around it runs out. Cached pages of files
/// count as available. `None` if the system does not say.
pub fn available_memory() -> Option<u64> {
    free_bytes()
}

/// The part of [`available_memory`] that [`prepare`](crate::Dispatcher::prepare) would still take for copies.
pub fn spare_memory() -> Option<u64> {
    free_bytes().map(|free| spare_bytes(free, held_bytes()))
}

/// The right to write some bytes. The system counts them only once they are written, so keep it until then.
pub(crate) struct Claim<'a> {
    pending: &'a AtomicUsize,
    bytes: usize,
}

impl<'a> Claim<'a> {
    /// Fails with [`Error::OutOfMemory`] unless `bytes` more leave the program its reserve.
    pub(crate) fn new(bytes: usize) -> Result<Self, Error> {
        Self::within(&PENDING, bytes, spare_memory)
    }

    /// `spare` is asked last, so another thread's copy is either still pending or already counted by the system.
    fn within(pending: &'a AtomicUsize, bytes: usize, spare: impl FnOnce() -> Option<u64>) -> Result<Self, Error> {
        let others = pending.fetch_add(bytes, SeqCst);
        let claim = Self { pending, bytes };
        let fits = spare().is_none_or(|spare| others.saturating_add(bytes) as u64 <= spare);
        if fits { Ok(claim) } else { Err(Error::OutOfMemory { bytes }) }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.pending.fetch_sub(self.bytes, SeqCst);
    }
}

/// What copies may take, in a process that holds `held` bytes and can have `free` more.
fn spare_bytes(free: u64, held: u64) -> u64 {
    free.saturating_sub((free.saturating_add(held) / RESERVE_DIVISOR).max(LEAST_RESERVE))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    #[test]
    fn copies_leave_a_quarter_and_at_least_128_mb() {
        let spare = |free, held| spare_bytes(free * MB, held * MB) / MB;
        assert_eq!([spare(8000, 0), spare(3000, 5000), spare(2000, 6000), spare(1000, 7000)], [6000, 1000, 0, 0]);
        assert_eq!([spare(300, 0), spare(128, 172), spare(0, 0)], [172, 0, 0]);
    }

    #[test]
    fn copies_that_are_under_way_count_against_the_next() {
        let pending = AtomicUsize::new(0);
        let claim = |bytes| Claim::within(&pending, bytes, || Some(100));
        let first = claim(60).unwrap();
        assert!(matches!(claim(41), Err(Error::OutOfMemory { bytes: 41 })));
        assert!(claim(40).is_ok());
        drop(first);
        assert!(claim(100).is_ok() && claim(101).is_err());
    }

    #[test]
    fn a_system_that_does_not_say_refuses_nothing() {
        assert!(Claim::within(&AtomicUsize::new(0), usize::MAX, || None).is_ok());
    }

    /// No other test of this program may prepare weights, as it would find no room meanwhile.
    #[test]
    #[cfg(all(feature = "simd", target_pointer_width = "64", any(target_os = "linux", windows, target_os = "macos")))]
    fn weights_stay_where_they_are_while_this_machine_has_no_room() {
        use kernel_api::{Format, Layout, Weights, WeightsRef};

        let weights = Weights::new(Format::Q8_0, vec![0; 64 * 34], &[64, 32]).unwrap();
        let layout = || WeightsRef::from(&crate::Dispatcher::new().prepare(&weights).unwrap()).key().layout();
        let everything = Claim::within(&PENDING, 2 * available_memory().unwrap() as usize, || None);
        assert_eq!(layout(), Layout::Blocked);
        drop(everything);
        assert_eq!(layout(), Layout::Prepared);
    }
}
