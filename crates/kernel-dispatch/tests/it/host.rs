//! The pool in a process whose threads are pinned, or that forks.
#![cfg(target_os = "linux")]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, Mutex};
use std::thread;

use kernel_dispatch::{Executor, Pool};

use crate::support::*;
use crate::threads::{assert_runs_each_task_once, on_threads};
use crate::traces::traced;

/// The CPUs of the calling thread.
fn affinity() -> Vec<usize> {
    // SAFETY: a set is plain bits, of the size that is passed, and each number is within it.
    unsafe {
        let mut set = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        (0..8 * size_of_val(&set)).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// Pins the calling thread to one of its CPUs.
fn pin() -> usize {
    let cpu = affinity()[0];
    // SAFETY: as in `affinity`.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
    cpu
}

fn affinity_of_the_worker(executor: &dyn Executor) -> Vec<usize> {
    let (caller, found) = (thread::current().id(), Mutex::new(Vec::new()));
    on_threads(executor, 2, || {
        found.lock().unwrap().extend(affinity().into_iter().filter(|_| thread::current().id() != caller))
    });
    found.into_inner().unwrap()
}

/// Runs `work` in a forked child, whose main thread it is. A child that hangs is ended by an alarm.
fn in_child(work: impl FnOnce()) {
    // SAFETY: the child leaves through `_exit`, and these tests run alone, so it inherits no lock but the pool's.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0), "the child failed");
    }
}

fn alone(test: &str) -> bool {
    rerun_with(&format!("host::{test}"), "RUST_TEST_NOCAPTURE", "1")
}

#[test]
fn a_pinned_caller_does_not_confine_the_workers() {
    let (all, pool) = (affinity(), Pool::new(2));
    let from_pinned = move || (pin(), affinity_of_the_worker(&pool)).1;
    assert_eq!(thread::spawn(from_pinned).join().unwrap(), all);
}

#[test]
fn a_dispatcher_built_on_a_pinned_thread_has_the_processs_cpus() {
    let threads = || [0, 2].map(|asked| bare().threads(asked).build().unwrap().executor().threads());
    let (all, unpinned) = (affinity(), threads());
    let from_pinned = move || {
        let cpu = pin();
        assert_eq!((threads(), affinity_of_the_worker(&Pool::new(2))), (unpinned, all));
        assert_eq!(affinity(), [cpu], "the caller stays pinned");
    };
    thread::spawn(from_pinned).join().unwrap();
}

#[test]
fn a_process_confined_as_by_taskset_stays_so_and_is_told() {
    if alone("a_process_confined_as_by_taskset_stays_so_and_is_told") {
        in_child(|| {
            let cpu = pin();
            let (dispatcher, traces) = traced(|| bare().threads(2).build().unwrap());
            assert_eq!(traces.only("ThreadsLimited").get(["asked", "threads"]), ["2", "1"]);
            assert_eq!([dispatcher.executor().threads(), Pool::default().threads()], [1, 1]);
            assert_eq!(affinity_of_the_worker(&Pool::new(2)), [cpu]);
        });
    }
}

#[test]
fn a_forked_child_gets_new_threads_and_can_drop_the_pool() {
    if alone("a_forked_child_gets_new_threads_and_can_drop_the_pool") {
        let mut pool = Some(Pool::new(3));
        on_threads(pool.as_ref().unwrap(), 3, || {});
        in_child(|| drop(pool.take()));
        in_child(|| on_threads(&pool.take().unwrap(), 3, || {}));
        on_threads(&pool.unwrap(), 3, || {});
    }
}

#[test]
fn a_child_forked_during_another_threads_call_can_call_and_drop() {
    if alone("a_child_forked_during_another_threads_call_can_call_and_drop") {
        let (pool, all_three) = (Pool::new(2), Barrier::new(3));
        thread::scope(|threads| {
            threads.spawn(|| pool.run(2, &|_| (0..2).for_each(|_| _ = all_three.wait())));
            all_three.wait();
            let forked = catch_unwind(AssertUnwindSafe(|| {
                in_child(|| {
                    assert_runs_each_task_once(&pool, 5);
                    // SAFETY: the threads that borrow the pool are not in the child, which never uses it again.
                    drop(unsafe { std::ptr::read(&pool) });
                });
            }));
            all_three.wait();
            forked.unwrap();
        });
    }
}
