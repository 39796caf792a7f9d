//! ggml's threads as an [`Executor`].
//!
//! All the threads of a pool enter an operation, and meet at ggml's barrier after it. In between:
//!
//! ```text
//! the first thread                          each other thread
//!   calls the dispatcher, which may           until there is a dismissal to take
//!     open a job, and work on it                if a job is open and new: join it, work, leave
//!     close it, and wait for who joined
//!   leaves a dismissal for each other thread
//! ```
//!
//! So an operation adds no barrier to ggml's own, which under OpenMP is a system call, and nobody waits for a thread
//! that is late. Every dismissal is taken before the barrier, so a team holds nothing between operations.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use kernel_dispatch::Executor;

/// Fields of a team's state, from the lowest bit: the threads in the job, the dismissals not yet taken, whether the job
/// is open, and its number. ggml counts its threads in 16 bits.
const WORKER: u64 = 1;
const DISMISSAL: u64 = 1 << 16;
const OPEN: u64 = 1 << 32;
const JOB: u64 = 1 << 33;

/// Turns of a wait before it starts to yield, in case there are more threads than CPUs.
const SPINS: u32 = 2000;

/// One of ggml's threads. Mirrors `shim/boundary.h`.
#[repr(C)]
pub(crate) struct Thread {
    index: usize,
    count: usize,
    /// The address of its pool.
    pool: usize,
}

struct Job<'a> {
    tasks: usize,
    task: &'a (dyn Fn(usize) + Sync),
}

/// What the threads of one pool share.
#[derive(Default)]
#[repr(align(128))]
struct Team {
    pool: usize,
    state: AtomicU64,
    job: AtomicPtr<Job<'static>>,
    panicked: AtomicBool,
}

thread_local! {
    /// The team of this thread's last operation. That keeps it alive until the pool's other threads have found it.
    static TEAM: RefCell<Option<Arc<Team>>> = const { RefCell::new(None) };
    /// The threads that this one may give a job to, itself included.
    static LENT: Cell<usize> = const { Cell::new(1) };
}

/// Runs `call` on the first thread, with the others lent to [`GgmlThreads`]. They give `None`.
///
/// All of a pool's threads must call this, and then wait for each other.
pub(crate) fn together<R>(thread: &Thread, call: impl FnOnce() -> R) -> Option<R> {
    if thread.count == 1 {
        return Some(call());
    }
    TEAM.with_borrow_mut(|team| {
        if team.as_ref().is_none_or(|team| team.pool != thread.pool) {
            *team = Some(Team::of(thread.pool));
        }
    });
    with_team(|team| {
        if thread.index > 0 {
            team.serve(thread.index);
            return None;
        }
        LENT.set(thread.count);
        let _dismiss = OnDrop(|| {
            LENT.set(1);
            team.state.fetch_add((thread.count as u64 - 1) * DISMISSAL, Release);
        });
        Some(call())
    })
}

fn with_team<R>(work: impl FnOnce(&Team) -> R) -> R {
    TEAM.with_borrow(|team| work(team.as_ref().expect("the thread is in an operation")))
}

impl Team {
    fn of(pool: usize) -> Arc<Self> {
        static TEAMS: Mutex<Vec<Weak<Team>>> = Mutex::new(Vec::new());
        let mut teams = TEAMS.lock().unwrap_or_else(PoisonError::into_inner);
        teams.retain(|team| team.strong_count() > 0);
        let known = teams.iter().filter_map(Weak::upgrade).find(|team| team.pool == pool);
        known.unwrap_or_else(|| {
            let team = Arc::new(Self { pool, ..Self::default() });
            teams.push(Arc::downgrade(&team));
            team
        })
    }

    /// Waits until `change` gives a new state and that is stored. Gives the state before.
    fn wait(&self, change: impl Fn(u64) -> Option<u64>) -> u64 {
        let mut spins = 0;
        loop {
            match self.state.fetch_update(AcqRel, Acquire, &change) {
                Ok(before) => return before,
                Err(_) if spins == SPINS => std::thread::yield_now(),
                Err(_) => {
                    spins += 1;
                    std::hint::spin_loop();
                }
            }
        }
    }

    fn serve(&self, index: usize) {
        let is_dismissed = |state: u64| state % OPEN >= DISMISSAL;
        let mut last_job = None;
        loop {
            let state = self.wait(|state| match is_dismissed(state) {
                true => Some(state - DISMISSAL),
                false => (state & OPEN != 0 && Some(state / JOB) != last_job).then_some(state + WORKER),
            });
            if is_dismissed(state) {
                return;
            }
            last_job = Some(state / JOB);
            // SAFETY: this thread joined while the job was open, and `share` does not return before it has left.
            let job = unsafe { &*self.job.load(Relaxed) };
            if index < job.tasks && catch_unwind(AssertUnwindSafe(|| (job.task)(index))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.state.fetch_sub(WORKER, Release);
        }
    }

    fn share(&self, job: &Job<'_>) {
        self.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.state.fetch_add(JOB + OPEN, Release);
        let close = OnDrop(|| {
            if !self.state.fetch_sub(OPEN, AcqRel).is_multiple_of(DISMISSAL) {
                self.wait(|state| state.is_multiple_of(DISMISSAL).then_some(state));
            }
        });
        (job.task)(0);
        drop(close);
        if self.panicked.load(Relaxed) {
            self.panicked.store(false, Relaxed);
            panic!("a task panicked on another of ggml's threads");
        }
    }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// The threads of the operation that the caller leads, or else the caller alone. The task of a thread that comes late
/// is skipped, which kernels allow: their tasks claim work until none is left.
pub(crate) struct GgmlThreads;

impl Executor for GgmlThreads {
    fn threads(&self) -> usize {
        LENT.get()
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let lent = LENT.replace(1);
        let _restore = OnDrop(|| LENT.set(lent));
        if lent == 1 || tasks <= 1 {
            (0..tasks).for_each(task);
        } else {
            with_team(|team| team.share(&Job { tasks, task }));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use kernel_dispatch::for_each_chunk;

    use super::*;

    /// Runs `operation` as ggml would: on every thread of a pool, with a barrier after each time.
    fn on_pool(count: usize, times: usize, operation: impl Fn(&Thread) + Sync) {
        let barrier = Barrier::new(count);
        std::thread::scope(|scope| {
            for index in 0..count {
                let (barrier, operation) = (&barrier, &operation);
                scope.spawn(move || {
                    for _ in 0..times {
                        operation(&Thread { index, count, pool: std::ptr::from_ref(barrier).addr() });
                        barrier.wait();
                    }
                });
            }
        });
    }

    #[test]
    fn two_pools_at_once_finish_every_job() {
        let count_twice = |thread: &Thread| {
            let counts = together(thread, || {
                let mut counts = [0; 64];
                (0..2).for_each(|_| for_each_chunk(&GgmlThreads, &mut counts, 1, |_, count| count[0] += 1));
                counts
            });
            assert_eq!(counts, (thread.index == 0).then_some([2; 64]));
        };
        std::thread::scope(|scope| {
            scope.spawn(|| on_pool(2, 200, count_twice));
            on_pool(3, 200, count_twice);
        });
    }

    #[test]
    fn every_thread_joins_a_job_that_waits_for_it() {
        let all_inside = Barrier::new(3);
        on_pool(3, 20, |thread| {
            let threads = together(thread, || {
                GgmlThreads.run(3, &|_| _ = all_inside.wait());
                GgmlThreads.threads()
            });
            assert_eq!((threads, GgmlThreads.threads()), ((thread.index == 0).then_some(3), 1));
        });
    }

    #[test]
    fn a_panic_on_another_thread_reaches_the_first_and_frees_the_rest() {
        let all_inside = Barrier::new(2);
        let task = |index| {
            all_inside.wait();
            assert_eq!(index, 0);
        };
        on_pool(2, 2, |thread| {
            let outcome = catch_unwind(AssertUnwindSafe(|| together(thread, || GgmlThreads.run(2, &task))));
            assert_eq!(outcome.is_err(), thread.index == 0);
        });
    }
}
