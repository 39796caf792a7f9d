//! Counting what a program allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

thread_local! {
    /// Has no destructor and needs no initialisation, so it can be used inside the allocator.
    static ON_THREAD: Cell<usize> = const { Cell::new(0) };
}
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The system's allocator, with counters. They stay at zero unless it is the program's global allocator.
///
/// ```
/// use kernel_testkit::{CountingAllocator, count_allocations};
///
/// #[global_allocator]
/// static ALLOCATOR: CountingAllocator = CountingAllocator;
///
/// let mut values = Vec::new();
/// assert_eq!(count_allocations(|| values.reserve(2)), 1);
/// assert_eq!(count_allocations(|| values.push(1)), 0);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct CountingAllocator;

impl CountingAllocator {
    /// How often any thread has allocated or reallocated.
    pub fn allocations() -> usize {
        ALLOCATIONS.load(Relaxed)
    }

    /// The bytes that are allocated now, by all threads.
    pub fn live_bytes() -> usize {
        LIVE.load(Relaxed)
    }

    /// The most bytes that have been allocated at once.
    pub fn peak_bytes() -> usize {
        PEAK.load(Relaxed)
    }

    /// Starts the peak again from the bytes that are allocated now.
    pub fn reset_peak() {
        PEAK.store(LIVE.load(Relaxed), Relaxed);
    }

    pub(crate) fn is_installed() -> bool {
        let before = ON_THREAD.get();
        drop(black_box(Box::new(0u8)));
        ON_THREAD.get() != before
    }
}

/// How often `work` allocates on the calling thread. Tests that run beside it do not count.
///
/// # Panics
///
/// Unless [`CountingAllocator`] is the global allocator.
pub fn count_allocations(work: impl FnOnce()) -> usize {
    assert!(CountingAllocator::is_installed(), "make kernel_testkit::CountingAllocator the #[global_allocator]");
    let before = ON_THREAD.get();
    work();
    ON_THREAD.get().wrapping_sub(before)
}

fn record(pointer: *mut u8, freed: usize, taken: usize) -> *mut u8 {
    if !pointer.is_null() {
        ON_THREAD.set(ON_THREAD.get().wrapping_add(1));
        ALLOCATIONS.fetch_add(1, Relaxed);
        let change = taken.wrapping_sub(freed);
        PEAK.fetch_max(LIVE.fetch_add(change, Relaxed).wrapping_add(change), Relaxed);
    }
    pointer
}

// SAFETY: every request goes to `System` unchanged, and the counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are those that `System` needs.
        record(unsafe { System.alloc(layout) }, 0, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        record(unsafe { System.alloc_zeroed(layout) }, 0, layout.size())
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the pointer came from this allocator, and so from `System`.
        record(unsafe { System.realloc(pointer, layout, size) }, layout.size(), size)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}
