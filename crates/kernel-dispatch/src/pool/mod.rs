//! A thread pool for calls of some 50 µs.

mod cpus;
mod fork;
#[cfg(all(test, loom))]
mod model;
mod seats;
mod sync;

use std::fmt;

use kernel_api::{Executor, Serial};

use self::cpus::Cpus;
use self::fork::Generation;
use self::seats::{MAX_COUNT, Seats};
use self::sync::{Arc, Builder, JoinHandle, Mutex};
use crate::trace;

/// The default [`Executor`]. Its threads start when a call first needs them, sleep when idle, and end when it is
/// dropped.
///
/// It serves one call at a time. A call that finds it busy, such as one from inside a task, runs on its own thread.
/// A task's panic reaches the caller once all tasks have ended, and the pool stays usable.
///
/// On Linux its threads run on the CPUs that the process had when the pool was made, whichever thread calls first. In
/// the child of a `fork` it starts new threads.
pub struct Pool {
    threads: usize,
    /// Whoever holds this lock is the one caller. A child that inherits it locked runs its calls alone.
    workers: Mutex<Workers>,
}

struct Workers {
    seats: Arc<Seats>,
    handles: Vec<JoinHandle<()>>,
    /// The system has refused a thread, so the pool makes do with those that it has.
    refused: bool,
    cpus: Cpus,
    generation: Generation,
}

impl Pool {
    /// A pool of `threads` threads, the caller's included, up to 1,024. 0 means one for each physical performance
    /// core, within the process's affinity and its cgroup's quota.
    pub fn new(threads: usize) -> Self {
        Self::limited(threads, |_| usize::MAX)
    }

    /// As [`new`](Self::new), with no more threads than can run at once.
    pub(crate) fn within_cpus(threads: usize) -> Self {
        Self::limited(threads, Cpus::logical)
    }

    fn limited(asked: usize, limit: fn(&Cpus) -> usize) -> Self {
        let cpus = Cpus::of_process();
        let threads = if asked == 0 { cpus.default_threads() } else { asked.min(limit(&cpus)) };
        let threads = threads.min(MAX_COUNT as usize + 1);
        if threads < asked {
            trace::threads_limited(asked, threads);
        }
        Self { threads, workers: Mutex::new(Workers::new(cpus)) }
    }
}

impl Executor for Pool {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let wanted = tasks.min(self.threads).saturating_sub(1);
        let Some(mut workers) = (wanted > 0).then(|| self.workers.try_lock().ok()).flatten() else {
            return Serial.run(tasks, task);
        };
        if !workers.generation.is_current() {
            workers.stop();
            *workers = Workers::new(Cpus::of_process());
        }
        workers.grow(wanted);
        let started = workers.handles.len();
        // SAFETY: only the holder of the lock runs jobs on these seats.
        let panic = unsafe { workers.seats.run(tasks, task, wanted.min(started) as u32, started as u32) };
        drop(workers);
        if let Some(payload) = panic {
            std::panic::resume_unwind(payload);
        }
    }
}

impl Workers {
    fn new(cpus: Cpus) -> Self {
        Self {
            seats: Arc::new(Seats::new()),
            handles: Vec::new(),
            refused: false,
            cpus,
            generation: Generation::current(),
        }
    }

    fn grow(&mut self, wanted: usize) {
        while self.handles.len() < wanted && !self.refused {
            let (seats, cpus, name) = (self.seats.clone(), self.cpus, format!("kernels-{}", self.handles.len() + 1));
            let serve = move || {
                cpus.adopt();
                seats.serve();
            };
            match Builder::new().name(name).spawn(serve) {
                Ok(handle) => self.handles.push(handle),
                Err(error) => {
                    trace::thread_refused(self.handles.len() + 1, &error);
                    self.refused = true;
                }
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Not through the lock, which a child process may have inherited locked.
        self.workers.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner).stop();
    }
}

impl Workers {
    /// Ends the threads, or forgets them in a child process.
    fn stop(&mut self) {
        let handles = std::mem::take(&mut self.handles);
        if !self.generation.is_current() {
            // The threads stayed in the parent, and one may have held the seats' lock. Their clones keep the seats.
            return std::mem::forget(handles);
        }
        self.seats.stop();
        for handle in handles {
            // A worker catches its tasks' panics, so it has none to report.
            let _ = handle.join();
        }
    }
}

impl Default for Pool {
    /// One thread for each physical performance core.
    fn default() -> Self {
        Self::new(0)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads).finish_non_exhaustive()
    }
}
