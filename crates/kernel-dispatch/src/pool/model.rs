//! The pool under loom, which tries the orders of its threads and the values that weak memory allows:
//!
//! ```sh
//! RUSTFLAGS="--cfg loom" cargo test -p kernel-dispatch --no-default-features --lib --target-dir target/loom
//! ```

use std::panic::{AssertUnwindSafe, catch_unwind};

use kernel_api::Executor;
use loom::cell::UnsafeCell;
use loom::sync::{Arc, Condvar, Mutex};

use super::Pool;

/// A plain count, so that loom reports any two uses of it that the pool has not ordered.
#[derive(Default)]
struct Count(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and fails the test on any unordered access.
unsafe impl Sync for Count {}

impl Count {
    fn bump(&self) -> usize {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|count| unsafe { count.replace(*count + 1) })
    }
}

/// Checks that each task runs once, after what the caller did before and before what it does next.
fn run_and_check(pool: &Pool, tasks: usize) {
    let counts: Vec<_> = (0..tasks).map(|_| Count::default()).collect();
    assert!(counts.iter().all(|count| count.bump() == 0));
    pool.run(tasks, &|index| assert_eq!(counts[index].bump(), 1));
    assert!(counts.iter().all(|count| count.bump() == 2));
}

fn model(preemptions: usize, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(test);
}

#[test]
fn two_calls_run_each_task_once_and_the_pool_ends() {
    model(2, || {
        let pool = Pool::new(2);
        run_and_check(&pool, 2);
        run_and_check(&pool, 2);
    });
}

#[test]
fn two_workers_both_leave_before_the_call_returns() {
    model(1, || run_and_check(&Pool::new(3), 3));
}

/// A lost wake-up would only cost speed, so these tasks wait for each other to turn it into a deadlock.
fn meet(threads: usize) {
    let (pool, arrived, all_here) = (Pool::new(threads), Mutex::new(0), Condvar::new());
    pool.run(threads, &|_| {
        let mut arrived = arrived.lock().unwrap();
        *arrived += 1;
        all_here.notify_all();
        while *arrived < threads {
            arrived = all_here.wait(arrived).unwrap();
        }
    });
}

#[test]
fn an_open_seat_always_wakes_the_worker() {
    model(2, || meet(2));
}

#[test]
fn a_woken_worker_always_wakes_the_next() {
    model(1, || meet(3));
}

#[test]
fn two_callers_share_the_pool() {
    model(2, || {
        let pool = Arc::new(Pool::new(2));
        let clone = pool.clone();
        let other = loom::thread::spawn(move || run_and_check(&clone, 2));
        run_and_check(&pool, 2);
        other.join().unwrap();
    });
}

#[test]
fn a_panic_reaches_the_caller_and_the_next_call_works() {
    model(2, || {
        let pool = Pool::new(2);
        let call = || pool.run(2, &|_| std::panic::resume_unwind(Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(call)).is_err());
        run_and_check(&pool, 2);
    });
}
