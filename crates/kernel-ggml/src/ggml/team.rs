//! ggml's threads as an [`Executor`].
//!
//! All the threads of a pool enter a custom node, and meet at ggml's barrier after it. In between:
//!
//! ```text
//! the thread that comes first               each other thread
//!   calls the dispatcher, which may           until the call is marked as done
//!     open a job, and work on it                if a job is open and new: join it, work, leave
//!     close it, and wait for who joined         otherwise: do a little of its pastime
//!   marks the call as done
//! ```
//!
//! So a call adds no barrier to ggml's own, which under OpenMP is a system call. Nobody waits for a thread that has not
//! come yet, which matters when there are more threads than cores.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use kernel_dispatch::Executor;

/// Fields of a team's state, from the lowest bit: the threads in the job, whether the job is open, and its number.
/// ggml counts its threads in 16 bits.
const WORKER: u64 = 1;
const OPEN: u64 = 1 << 16;
const JOB: u64 = 1 << 17;

/// Turns of a wait before it starts to yield, in case the thread that it waits for has no core.
const SPINS: u32 = 200;

/// One of ggml's threads.
#[derive(Clone, Copy)]
pub(crate) struct Thread {
    pub(crate) index: usize,
    pub(crate) count: usize,
}

/// What a thread does while it has no job, for a fraction of a microsecond at a time. Gives whether it did anything.
pub(crate) type Pastime<'a> = &'a (dyn Fn(Thread) -> bool + Sync);

struct Job<'a> {
    /// The task of the thread that opened it. Each other thread has the task with its own index.
    taken: usize,
    tasks: usize,
    task: &'a (dyn Fn(usize) + Sync),
}

/// What the threads share while they compute one graph.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Team {
    /// How many calls have a leader, and how many are done.
    begun: AtomicUsize,
    done: AtomicUsize,
    state: AtomicU64,
    job: AtomicPtr<Job<'static>>,
    panicked: AtomicBool,
}

thread_local! {
    /// The team that this thread leads, if it may give it a job now.
    static LED: Cell<Option<(*const Team, Thread)>> = const { Cell::new(None) };
}

impl Team {
    /// Runs `call` on the thread that comes first, with the others lent to [`GgmlThreads`].
    ///
    /// All of a pool's threads call this with the same `number`, and then wait for each other. The numbers rise.
    pub(super) fn together(&self, number: usize, thread: Thread, pastime: Pastime<'_>, call: impl FnOnce()) {
        if thread.count == 1 {
            return call();
        }
        if self.begun.fetch_max(number + 1, Relaxed) > number {
            return self.serve(number, thread, pastime);
        }
        LED.set(Some((self, thread)));
        let _dismiss = OnDrop(|| {
            LED.set(None);
            self.done.store(number + 1, Release);
        });
        call();
    }

    fn serve(&self, number: usize, thread: Thread, pastime: Pastime<'_>) {
        let (mut last_job, mut waiting) = (None, Waiting::default());
        while self.done.load(Acquire) <= number {
            let join = |state: u64| (state & OPEN != 0 && Some(state / JOB) != last_job).then_some(state + WORKER);
            let Ok(state) = self.state.fetch_update(AcqRel, Acquire, join) else {
                if !pastime(thread) {
                    waiting.turn();
                }
                continue;
            };
            (last_job, waiting) = (Some(state / JOB), Waiting::default());
            // SAFETY: this thread joined while the job was open, and `share` does not return before it has left.
            let job = unsafe { &*self.job.load(Relaxed) };
            let has_task = thread.index < job.tasks && thread.index != job.taken;
            if has_task && catch_unwind(AssertUnwindSafe(|| (job.task)(thread.index))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.state.fetch_sub(WORKER, Release);
        }
    }

    fn share(&self, job: &Job<'_>) {
        self.job.store(ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.state.fetch_add(JOB + OPEN, Release);
        let close = OnDrop(|| {
            let (mut state, mut waiting) = (self.state.fetch_sub(OPEN, AcqRel), Waiting::default());
            while !state.is_multiple_of(OPEN) {
                waiting.turn();
                state = self.state.load(Acquire);
            }
        });
        (job.task)(job.taken);
        drop(close);
        if self.panicked.load(Relaxed) {
            self.panicked.store(false, Relaxed);
            panic!("a task panicked on another of ggml's threads");
        }
    }
}

#[derive(Default)]
struct Waiting {
    spins: u32,
}

impl Waiting {
    fn turn(&mut self) {
        if self.spins == SPINS {
            return std::thread::yield_now();
        }
        self.spins += 1;
        std::hint::spin_loop();
    }
}

/// Also runs while a panic or an exception passes.
pub(super) struct OnDrop<F: FnMut()>(pub(super) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// The threads of the call that the caller leads, or else the caller alone. The task of a thread that comes late is
/// skipped, which kernels allow: their tasks claim work until none is left.
pub(crate) struct GgmlThreads;

impl Executor for GgmlThreads {
    fn threads(&self) -> usize {
        LED.get().map_or(1, |(_, thread)| thread.count)
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let led = LED.take();
        let _restore = OnDrop(|| LED.set(led));
        match led.filter(|_| tasks > 1) {
            // SAFETY: the team is set only within its own `together`.
            Some((team, thread)) => unsafe { &*team }.share(&Job { taken: thread.index.min(tasks - 1), tasks, task }),
            None => (0..tasks).for_each(task),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};

    use kernel_dispatch::for_each_chunk;

    use super::*;

    /// Makes `calls` as ggml would: on every thread of a pool, with a barrier after each. Gives how many panicked.
    fn on_pool(count: usize, calls: usize, call: impl Fn() + Sync) -> usize {
        let (team, barrier, panics) = (Team::default(), Barrier::new(count), AtomicUsize::new(0));
        let work = |index| {
            for number in 0..calls {
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    team.together(number, Thread { index, count }, &|_| false, &call)
                }));
                panics.fetch_add(outcome.is_err().into(), Relaxed);
                barrier.wait();
            }
        };
        std::thread::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move || work(index))));
        panics.into_inner()
    }

    #[test]
    fn two_pools_at_once_make_each_call_once_and_finish_every_job() {
        let count_on = |threads| {
            let counts = Mutex::new([0; 64]);
            let count = || for_each_chunk(&GgmlThreads, &mut *counts.lock().unwrap(), 1, |_, count| count[0] += 1);
            assert_eq!(on_pool(threads, 200, || (0..2).for_each(|_| count())), 0);
            assert_eq!(counts.into_inner().unwrap(), [400; 64]);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| count_on(2));
            count_on(3);
        });
    }

    #[test]
    fn every_thread_has_its_own_task_in_a_job_that_waits_for_it() {
        let (all_inside, tasks) = (Barrier::new(3), [const { AtomicUsize::new(0) }; 3]);
        let task = |task: usize| {
            tasks[task].fetch_add(1, Relaxed);
            all_inside.wait();
        };
        assert_eq!(on_pool(3, 20, || GgmlThreads.run(GgmlThreads.threads(), &task)), 0);
        assert_eq!(tasks.map(AtomicUsize::into_inner), [20; 3]);
    }

    #[test]
    fn a_thread_follows_its_pastime_until_a_job_opens_and_then_takes_the_task_with_its_index() {
        let (team, passed, leads) = (Team::default(), AtomicBool::new(false), Barrier::new(2));
        let (all_inside, tasks) = (Barrier::new(2), Mutex::new(Vec::new()));
        let pastime = |thread: Thread| {
            passed.store(thread.index == 0, Relaxed);
            true
        };
        let helper = std::thread::current().id();
        let lead = || {
            leads.wait();
            while !passed.load(Relaxed) {
                std::thread::yield_now();
            }
            GgmlThreads.run(2, &|task| {
                all_inside.wait();
                tasks.lock().unwrap().push((task, std::thread::current().id() == helper));
            });
        };
        std::thread::scope(|scope| {
            scope.spawn(|| team.together(0, Thread { index: 1, count: 2 }, &pastime, lead));
            leads.wait();
            team.together(0, Thread { index: 0, count: 2 }, &pastime, || unreachable!("the other thread leads"));
        });
        let mut tasks = tasks.into_inner().unwrap();
        tasks.sort_unstable();
        assert_eq!(tasks, [(0, true), (1, false)]);
    }

    #[test]
    fn a_call_is_made_before_the_first_thread_comes() {
        let (team, made) = (Team::default(), Cell::new(0));
        for index in [1, 0] {
            team.together(0, Thread { index, count: 2 }, &|_| false, || made.set(made.get() + 1));
            assert_eq!(made.get(), 1);
        }
    }

    #[test]
    fn a_panic_on_another_thread_reaches_the_leader_and_frees_the_rest() {
        let all_inside = Barrier::new(2);
        let task = |index| {
            all_inside.wait();
            assert_eq!(index, 0);
        };
        assert_eq!(on_pool(2, 2, || GgmlThreads.run(2, &task)), 2);
    }
}
