//! Handing out numbers so that each thread gets a stretch of them in order, and then helps the others.
//!
//! Neighbouring tiles are neighbouring weights. A thread that takes them in order finds each tile's start already
//! prefetched, and touches no counter but its own until its share is done.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A thread that runs out looks at every share, so more would cost more than they gain. Further threads share one.
const MOST_SHARES: usize = 16;

/// How many of a share's numbers are gone. Each has a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
struct Taken(AtomicUsize);

/// Hands out each number below `count` at most once.
pub(crate) struct Shares {
    taken: [Taken; MOST_SHARES],
    shares: usize,
    count: usize,
}

impl Shares {
    pub(crate) fn new(count: usize, workers: usize) -> Self {
        Self { taken: Default::default(), shares: workers.clamp(1, MOST_SHARES), count }
    }

    /// The numbers of one of the workers' tasks. They end only when none is left in any share.
    pub(crate) fn of(&self, task: usize) -> impl Iterator<Item = usize> {
        let own = task % self.shares;
        (own..self.shares).chain(0..own).flat_map(move |share| std::iter::from_fn(move || self.claim(share)))
    }

    /// Uniqueness needs only atomicity. The executor's join orders the writes that follow a claim.
    fn claim(&self, share: usize) -> Option<usize> {
        let (least, longer) = (self.count / self.shares, self.count % self.shares);
        let (first, len) = (share * least + share.min(longer), least + usize::from(share < longer));
        let taken = self.taken[share].0.fetch_update(Relaxed, Relaxed, |taken| (taken < len).then(|| taken + 1));
        Some(first + taken.ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_starts_on_its_own_stretch_and_then_helps() {
        let shares = Shares::new(7, 2);
        let (mut second, mut first) = (shares.of(1), shares.of(0));
        assert_eq!([first.next(), second.next(), first.next()], [Some(0), Some(4), Some(1)]);
        assert_eq!(second.collect::<Vec<_>>(), [5, 6, 2, 3]);
        assert_eq!(first.next(), None);
    }

    #[test]
    fn every_number_comes_once_however_many_threads_turn_up() {
        for (count, workers, threads) in [(0, 3, 2), (5, 9, 1), (1000, 40, 20), (999, 2, 3)] {
            let shares = Shares::new(count, workers);
            let mut all: Vec<usize> = std::thread::scope(|scope| {
                let take = |task| shares.of(task).collect::<Vec<_>>();
                let threads: Vec<_> = (0..threads).map(|task| scope.spawn(move || take(task))).collect();
                threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
            });
            all.sort_unstable();
            assert!(all.into_iter().eq(0..count), "{count} numbers for {workers} workers");
        }
    }
}
