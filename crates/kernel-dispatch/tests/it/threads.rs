//! The pool, and dispatchers that many threads use.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use kernel_dispatch::{Call, Dispatcher, Error, Executor, Format, Kernel, Pool, Scope, Weights};
use kernel_testkit::activations;

use crate::support::*;
use crate::traces::traced;

/// Runs `task` on `threads` threads at once, and fails if the executor does not supply them.
pub fn on_threads(executor: &dyn Executor, threads: usize, task: impl Fn() + Sync) {
    let (arrived, all_here) = (Mutex::new(0), Condvar::new());
    executor.run(threads, &|_| {
        let mut count = arrived.lock().unwrap();
        *count += 1;
        all_here.notify_all();
        let wait = all_here.wait_timeout_while(count, Duration::from_secs(60), |count| *count < threads).unwrap().1;
        assert!(!wait.timed_out(), "the threads did not all come");
        task();
    });
}

pub fn assert_runs_each_task_once(executor: &dyn Executor, tasks: usize) {
    let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    executor.run(tasks, &|index| _ = counts[index].fetch_add(1, Relaxed));
    assert!(counts.iter().all(|count| count.load(Relaxed) == 1), "{counts:?}");
}

/// Long enough for a thread to stop spinning and sleep. No result depends on whether it does.
fn pause() {
    thread::sleep(Duration::from_millis(5));
}

/// A product that is large enough to wake threads.
struct Product {
    x: Vec<f32>,
    w: Weights,
    expected: Vec<u32>,
}

impl Product {
    fn new() -> Self {
        let (x, w) = (activations(8 * 512, 1), seeded(Format::Q4_K, &[384, 512], 2));
        Self { expected: bits(&formula(&standard().build().unwrap(), &x, &w.view())), x, w }
    }

    fn check(&self, dispatcher: &Dispatcher) {
        assert!(bits(&multiply(dispatcher, view(&self.x, &[8, 512]), &self.w).unwrap()) == self.expected);
    }
}

#[test]
fn a_pool_runs_each_task_once() {
    for pool in [1, 2, 5].map(Pool::new) {
        (0..2000).for_each(|call| assert_runs_each_task_once(&pool, call % 9));
    }
}

#[test]
fn a_pools_size_is_what_was_asked_or_the_default() {
    crate::traces::install();
    assert_eq!([3, usize::MAX].map(|threads| Pool::new(threads).threads()), [3, 1024]);
    let default = Pool::new(0).threads();
    assert!((1..=thread::available_parallelism().unwrap().get()).contains(&default));
    assert_eq!(
        [Dispatcher::new(), bare().threads(0).build().unwrap()].map(|each| each.executor().threads()),
        [default; 2]
    );
}

#[test]
fn a_builder_starts_no_more_threads_than_cpus_and_says_when_it_cuts() {
    let cpus = thread::available_parallelism().unwrap().get();
    let threads = |asked| {
        let (dispatcher, traces) = traced(|| bare().threads(asked).build().unwrap());
        (dispatcher.executor().threads(), traces.named("ThreadsLimited").len())
    };
    assert_eq!([1, cpus, cpus + 1, usize::MAX].map(threads), [(1, 0), (cpus, 0), (cpus, 1), (cpus, 1)]);
}

#[test]
fn all_of_64_threads_come_whether_spinning_or_asleep() {
    let pool = Pool::new(64);
    for threads in [2, 64, 7, 64] {
        on_threads(&pool, threads, || {});
        on_threads(&pool, threads, pause);
        pause();
    }
}

#[test]
fn a_call_waits_for_a_slow_worker() {
    let (pool, caller, done) = (Pool::new(3), thread::current().id(), AtomicUsize::new(0));
    for round in 1..=3 {
        on_threads(&pool, 3, || {
            if thread::current().id() != caller {
                pause();
                done.fetch_add(1, Relaxed);
            }
        });
        assert_eq!(done.load(Relaxed), 2 * round);
    }
}

#[test]
fn dropping_the_last_clone_of_a_dispatcher_ends_its_threads() {
    thread_local!(static HELD: RefCell<Option<Arc<()>>> = const { RefCell::new(None) });
    let (dispatcher, token) = (bare().executor(Pool::new(4)).build().unwrap(), Arc::new(()));
    let clone = dispatcher.clone();
    drop(dispatcher);
    on_threads(clone.executor(), 4, || HELD.set(Some(token.clone())));
    assert_eq!(Arc::strong_count(&token), 1 + 4);
    pause();
    drop(clone);
    assert_eq!(Arc::strong_count(&token), 1 + 1, "only the calling thread is left");
}

#[cfg(target_os = "linux")]
#[test]
fn idle_workers_go_to_sleep_and_stay_there() {
    let (pool, caller, workers) = (Pool::new(3), thread::current().id(), Mutex::new(Vec::new()));
    on_threads(&pool, 3, || {
        if thread::current().id() != caller {
            workers.lock().unwrap().push(std::fs::canonicalize("/proc/thread-self").unwrap().join("status"));
        }
    });
    let states = || {
        let all: String = workers.lock().unwrap().iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
        all.lines().filter(|line| line.starts_with("State") || line.contains("ctxt_switches")).collect::<String>()
    };
    let settled = (0..1000).any(|_| {
        let before = states();
        pause();
        before.matches("sleeping").count() == 2 && states() == before
    });
    assert!(settled, "{}", states());
}

#[cfg(target_pointer_width = "64")]
#[test]
#[cfg_attr(windows, ignore = "the harness fails there if it cannot start a thread")]
fn a_pool_that_cannot_start_threads_warns_once_and_works_alone() {
    // No system can give a thread this stack.
    let stack = (1u64 << 60).to_string();
    if rerun_with("threads::a_pool_that_cannot_start_threads_warns_once_and_works_alone", "RUST_MIN_STACK", &stack) {
        let pool = Pool::new(4);
        let ((), traces) = traced(|| (0..2).for_each(|_| assert_runs_each_task_once(&pool, 4)));
        assert_eq!(traces.only("ThreadRefused").get(["threads"]), ["1"]);
    }
}

#[test]
fn many_callers_share_one_dispatcher_and_get_the_same_bits() {
    let (dispatcher, product) = (standard().executor(Pool::new(3)).build().unwrap(), Product::new());
    thread::scope(|callers| {
        for _ in 0..6 {
            callers.spawn(|| (0..3).for_each(|_| product.check(&dispatcher)));
        }
    });
}

#[test]
fn calls_from_inside_the_pool_do_not_deadlock() {
    let (dispatcher, product) = (standard().executor(Pool::new(3)).build().unwrap(), Product::new());
    on_threads(dispatcher.executor(), 3, || product.check(&dispatcher));
}

/// Panics on each of three threads but the caller's.
struct Panics;

impl Kernel for Panics {
    fn run(&self, _: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        let caller = thread::current().id();
        scope.with_scratch(100, |_: &mut [u8], _| {
            on_threads(executor, 3, || assert!(thread::current().id() == caller, "a worker panicked"));
            Ok(())
        })
    }
}

#[test]
fn a_kernels_panic_reaches_the_caller_and_the_dispatcher_works_afterwards() {
    let (dispatcher, product) =
        (standard().executor(Pool::new(3)).register(F32, 100, Panics).build().unwrap(), Product::new());
    let (one, mut scope) = (view(&[1.0], &[1, 1]), Scope::with_limit(100));
    for _ in 0..2 {
        let panic = catch_unwind(AssertUnwindSafe(|| dispatcher.matmul(one, one, &mut [0.0], &mut scope))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"a worker panicked"));
        product.check(&dispatcher);
    }
}

/// Counts the calls that want threads, and runs none of their tasks.
#[derive(Default)]
pub struct Idle(AtomicUsize);

impl Idle {
    pub fn calls(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Executor for Idle {
    fn threads(&self) -> usize {
        4
    }

    fn run(&self, _: usize, _: &(dyn Fn(usize) + Sync)) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[test]
fn the_callers_executor_is_used_and_cannot_change_a_result() {
    let executor = Arc::new(Idle::default());
    Product::new().check(&standard().executor(executor.clone()).build().unwrap());
    assert!(executor.calls() > 0);
}

#[cfg(feature = "rayon")]
#[test]
fn rayon_serves_as_the_executor_and_as_the_caller() {
    use kernel_dispatch::Rayon;

    let (threads, product) =
        (Arc::new(rayon_core::ThreadPoolBuilder::new().num_threads(3).build().unwrap()), Product::new());
    let rayon = Rayon::new(threads.clone());
    assert_eq!([rayon.threads(), threads.install(|| Rayon::current().threads())], [3, 3]);
    (0..9).for_each(|tasks| assert_runs_each_task_once(&rayon, tasks));
    on_threads(&rayon, 3, || assert!(threads.current_thread_index().is_some()));
    for builder in
        [standard().executor(rayon), standard().executor(Rayon::current()), standard().executor(Pool::new(2))]
    {
        let dispatcher = builder.build().unwrap();
        product.check(&dispatcher);
        threads.broadcast(|_| product.check(&dispatcher));
    }
}
