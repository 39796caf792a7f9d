//! Mutable access from several threads to disjoint chunks of one slice.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Hands out each number below `count` at most once.
pub(crate) struct Tickets {
    next: AtomicUsize,
    count: usize,
}

impl Tickets {
    pub(crate) fn new(count: usize) -> Self {
        Self { next: AtomicUsize::new(0), count }
    }

    /// Uniqueness needs only atomicity. The executor's join orders the writes that follow a claim.
    pub(crate) fn claim(&self) -> Option<usize> {
        let advance = |next: usize| (next < self.count).then(|| next + 1);
        self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance).ok()
    }
}

/// A slice whose chunks can each be claimed once, from any thread.
pub(crate) struct Chunks<'a, T> {
    start: *mut T,
    total: usize,
    len: usize,
    tickets: Tickets,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing `Chunks` only lets each chunk move to one thread, which `T: Send` allows.
unsafe impl<T: Send> Sync for Chunks<'_, T> {}

impl<'a, T> Chunks<'a, T> {
    pub(crate) fn new(values: &'a mut [T], len: usize) -> Self {
        let total = values.len();
        Self { start: values.as_mut_ptr(), total, len, tickets: Tickets::new(total.div_ceil(len)), borrow: PhantomData }
    }

    pub(crate) fn count(&self) -> usize {
        self.tickets.count
    }

    pub(crate) fn claim(&self) -> Option<(usize, &'a mut [T])> {
        let index = self.tickets.claim()?;
        let first = index * self.len;
        // SAFETY: `index` is below the chunk count, so the range lies in the slice borrowed for `'a`, and no other
        // claim gets this index.
        Some((index, unsafe {
            std::slice::from_raw_parts_mut(self.start.add(first), self.len.min(self.total - first))
        }))
    }
}
