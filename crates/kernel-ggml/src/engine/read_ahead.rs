//! Threads that wait for a job fetch the weights of the next products.
//!
//! Between one token's products come small steps that only one thread can work on, during which memory would be idle.
//! Each other thread uses that time to bring the start of its own stretch of weights into its L2.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::ggml::Thread;
use crate::prefetch::prefetch;

/// The bytes that a thread asks for before it looks for a job again.
const TURN: usize = 1 << 10;

/// The most bytes of one product that a thread fetches: about what it can in the longest wait, and what L2 holds.
const MOST: usize = 512 << 10;

/// How many products ahead it goes.
const PRODUCTS: usize = 2;

/// The weights of one step, which count as if they lay end to end.
struct Product(Vec<Range<usize>>);

impl Product {
    /// A turn's addresses, from `offset` bytes into a thread's stretch.
    fn turn(&self, Thread { index, count }: Thread, offset: usize) -> Option<Range<usize>> {
        let stretch = self.0.iter().map(Range::len).sum::<usize>() / count;
        let left = stretch.min(MOST).checked_sub(offset).filter(|&left| left > 0)?;
        let mut at = index * stretch + offset;
        for matrix in &self.0 {
            if at < matrix.len() {
                return Some(matrix.start + at..matrix.end.min(matrix.start + at + left.min(TURN)));
            }
            at -= matrix.len();
        }
        None
    }
}

/// How far a thread has come.
#[derive(Clone, Copy)]
struct Cursor {
    product: usize,
    offset: usize,
}

thread_local! {
    static CURSOR: Cell<Cursor> = const { Cell::new(Cursor { product: 0, offset: 0 }) };
}

#[derive(Default)]
pub(super) struct ReadAhead {
    products: Vec<Product>,
    /// For each step and for the end: how many products come before it.
    before: Vec<usize>,
    /// The first product that is not done.
    next: Next,
}

/// The waiting threads keep reading it, so it has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
struct Next(AtomicUsize);

impl ReadAhead {
    /// From the weights that each step waits for.
    pub(super) fn new(steps: impl Iterator<Item = Vec<Range<usize>>>) -> Self {
        let (mut products, mut before) = (Vec::new(), vec![0]);
        for matrices in steps {
            products.extend((!matrices.is_empty()).then_some(Product(matrices)));
            before.push(products.len());
        }
        Self { products, before, next: Next::default() }
    }

    /// Says that all steps before this one are done.
    pub(super) fn expect(&self, step: usize) {
        if let Some(&product) = self.before.get(step).filter(|&&product| product != self.next.0.load(Relaxed)) {
            self.next.0.store(product, Relaxed);
        }
    }

    /// Gives whether there was anything left to fetch. The addresses need not be valid any more.
    pub(super) fn fetch_some(&self, thread: Thread) -> bool {
        self.next_turn(thread).map(prefetch).is_some()
    }

    fn next_turn(&self, thread: Thread) -> Option<Range<usize>> {
        let (next, mut cursor) = (self.next.0.load(Relaxed), CURSOR.get());
        let coming = next..self.products.len().min(next + PRODUCTS);
        if !coming.contains(&cursor.product) {
            cursor = Cursor { product: next, offset: 0 };
        }
        while coming.contains(&cursor.product) {
            if let Some(turn) = self.products[cursor.product].turn(thread, cursor.offset) {
                CURSOR.set(Cursor { offset: cursor.offset + turn.len(), ..cursor });
                return Some(turn);
            }
            cursor = Cursor { product: cursor.product + 1, offset: 0 };
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All that a thread would fetch now, with neighbouring turns joined, as starts and ends.
    fn fetched(read_ahead: &ReadAhead, index: usize, count: usize) -> Vec<(usize, usize)> {
        let mut all = Vec::<(usize, usize)>::new();
        while let Some(turn) = read_ahead.next_turn(Thread { index, count }) {
            assert!((1..=TURN).contains(&turn.len()));
            match all.last_mut().filter(|last| last.1 == turn.start) {
                Some(last) => last.1 = turn.end,
                None => all.push((turn.start, turn.end)),
            }
        }
        all
    }

    fn of(steps: &[&[(usize, usize)]]) -> ReadAhead {
        ReadAhead::new(steps.iter().map(|step| step.iter().map(|&(start, end)| start..end).collect()))
    }

    #[test]
    fn a_thread_fetches_its_own_stretch_of_the_next_two_products_once() {
        let shared = [(10_000, 14_000), (0, 0), (20_000, 25_000)];
        let read_ahead = of(&[&[], &shared, &[], &[(30_000, 36_000)], &[(40_000, 43_000)]]);
        assert_eq!(fetched(&read_ahead, 1, 3), [(13_000, 14_000), (20_000, 22_000), (32_000, 34_000)]);
        read_ahead.expect(1);
        assert_eq!(fetched(&read_ahead, 1, 3), []);
        read_ahead.expect(2);
        assert_eq!(fetched(&read_ahead, 1, 3), [(41_000, 42_000)]);
        read_ahead.expect(5);
        assert_eq!(fetched(&read_ahead, 1, 3), []);
        read_ahead.expect(0);
        assert_eq!(fetched(&read_ahead, 2, 3), [(22_000, 25_000), (34_000, 36_000)]);
    }

    #[test]
    fn it_takes_only_the_start_of_a_long_stretch_and_nothing_of_an_empty_one() {
        assert_eq!(fetched(&of(&[&[(0, 1)], &[(0, 8 << 20)]]), 1, 2), [(4 << 20, (4 << 20) + MOST)]);
        let unplanned = ReadAhead::default();
        unplanned.expect(3);
        assert!(!unplanned.fetch_some(Thread { index: 1, count: 2 }));
    }
}
