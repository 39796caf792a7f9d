//! How a caller and its workers meet.
//!
//! The caller posts a job with a number of open *seats*, and starts on the tasks itself. A worker takes a seat, helps
//! until no task is left, and leaves. The caller then closes the seats that nobody took, and waits only for the
//! workers that are inside. So a worker that is asleep, or has no core, delays nobody.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicPtr, AtomicU32, AtomicUsize, Condvar, Mutex, spin_until};

// The state is one word, so that its changes have one order: of a thread that goes to sleep and a thread that gives it
// a reason to wake, the later one always sees the earlier. It holds three counts and two flags.
pub(super) const MAX_COUNT: u32 = (1 << 10) - 1;
const SEAT: u32 = 1;
const INSIDE: u32 = 1 << 10;
const ASLEEP: u32 = 1 << 20;
const CALLER_ASLEEP: u32 = 1 << 30;
const STOPPED: u32 = 1 << 31;

fn count(state: u32, unit: u32) -> u32 {
    (state / unit) & MAX_COUNT
}

pub(super) struct Seats {
    state: AtomicU32,
    /// Points to a live [`Job`] while a seat is open or a worker is inside.
    job: AtomicPtr<()>,
    /// Held from a sleeper's last look at the state until it waits.
    bed: Mutex<()>,
    seat_opened: Condvar,
    all_left: Condvar,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    next: AtomicUsize,
    workers: u32,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn work(&self) {
        let advance = |next: usize| (next < self.tasks).then(|| next + 1);
        while let Ok(index) = self.next.fetch_update(Relaxed, Relaxed, advance) {
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (self.task)(index))) {
                self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
            }
        }
    }
}

/// Calls a function when it goes out of scope, in a panic too.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Seats {
    pub(super) fn new() -> Self {
        Self {
            state: AtomicU32::new(0),
            job: AtomicPtr::new(std::ptr::null_mut()),
            bed: Mutex::new(()),
            seat_opened: Condvar::new(),
            all_left: Condvar::new(),
        }
    }

    /// Runs the tasks with the help of up to `seats` of the `workers` who serve here, and returns the first panic.
    ///
    /// # Safety
    ///
    /// No other call of this function on `self` overlaps this one.
    pub(super) unsafe fn run(
        &self,
        tasks: usize,
        task: &(dyn Fn(usize) + Sync),
        seats: u32,
        workers: u32,
    ) -> Option<Box<dyn Any + Send>> {
        let job = Job { task, tasks, next: AtomicUsize::new(0), workers, panic: Mutex::new(None) };
        {
            let _posting = self.post(&job, seats);
            job.work();
        }
        job.panic.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes every worker's [`serve`](Self::serve) return.
    pub(super) fn stop(&self) {
        self.state.fetch_or(STOPPED, Relaxed);
        self.wait_for_sleepers();
        self.seat_opened.notify_all();
    }

    /// Lets workers into `job` until the result is dropped, which waits for them to leave.
    fn post<'a>(&'a self, job: &'a Job<'_>, seats: u32) -> Finally<impl FnMut() + 'a> {
        self.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        let posting = Finally(|| self.close());
        self.wake(self.state.fetch_add(seats * SEAT, Release) + seats * SEAT, job.workers, 1);
        posting
    }

    /// Wakes up to `most` sleepers, for the seats that the workers who are awake cannot fill. Each of those wakes two
    /// more, so the caller makes one system call however large the pool is.
    fn wake(&self, state: u32, workers: u32, most: u32) {
        let idle = workers - count(state, INSIDE) - count(state, ASLEEP);
        for _ in 0..count(state, SEAT).saturating_sub(idle).min(most) {
            self.wait_for_sleepers();
            self.seat_opened.notify_one();
        }
    }

    /// Once the lock has been free, every thread that has said it will sleep is waiting, and hears a notification.
    fn wait_for_sleepers(&self) {
        drop(self.bed.lock());
    }

    fn close(&self) {
        let empty = |state| count(state, INSIDE) == 0;
        if empty(self.state.fetch_and(!(MAX_COUNT * SEAT), Acquire)) || spin_until(|| empty(self.state.load(Acquire))) {
            return;
        }
        let mut bed = self.bed.lock().unwrap_or_else(PoisonError::into_inner);
        while !empty(self.state.fetch_or(CALLER_ASLEEP, Acquire)) {
            bed = self.all_left.wait(bed).unwrap_or_else(PoisonError::into_inner);
        }
        self.state.fetch_and(!CALLER_ASLEEP, Relaxed);
    }

    /// A worker's whole life.
    pub(super) fn serve(&self) {
        let called = |state| count(state, SEAT) > 0 || state & STOPPED != 0;
        loop {
            let enter = |state| (count(state, SEAT) > 0).then(|| state - SEAT + INSIDE);
            match self.state.fetch_update(Acquire, Relaxed, enter) {
                Ok(before) => self.help(before - SEAT + INSIDE),
                Err(state) if state & STOPPED != 0 => return,
                Err(_) if spin_until(|| called(self.state.load(Relaxed))) => {}
                Err(_) => {
                    let mut bed = self.bed.lock().unwrap_or_else(PoisonError::into_inner);
                    if !called(self.state.fetch_add(ASLEEP, Relaxed)) {
                        bed = self.seat_opened.wait(bed).unwrap_or_else(PoisonError::into_inner);
                    }
                    self.state.fetch_sub(ASLEEP, Relaxed);
                    drop(bed);
                }
            }
        }
    }

    /// Works on the job in which this thread has just taken a seat, and leaves.
    fn help(&self, state: u32) {
        let _leaving = Finally(|| {
            let before = self.state.fetch_sub(INSIDE, AcqRel);
            if before & CALLER_ASLEEP != 0 && count(before, INSIDE) == 1 {
                self.wait_for_sleepers();
                self.all_left.notify_one();
            }
        });
        // SAFETY: taking the seat acquired the store in `post`, so this is that caller's job. The caller keeps it alive
        // until `close` has seen every worker leave, which this one does after its last use. `Job` is `Sync`.
        let job = unsafe { &*self.job.load(Relaxed).cast::<Job<'_>>() };
        self.wake(state, job.workers, 2);
        job.work();
    }
}
