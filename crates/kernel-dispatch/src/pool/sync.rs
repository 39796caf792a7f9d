//! The primitives that the pool is built on: the standard library's, or loom's models of them.

#[cfg(all(test, loom))]
pub(super) use self::model::*;
#[cfg(not(all(test, loom)))]
pub(super) use self::real::*;

#[cfg(not(all(test, loom)))]
mod real {
    pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
    pub(crate) use std::sync::{Arc, Condvar, Mutex};
    pub(crate) use std::thread::{Builder, JoinHandle};
    use std::time::{Duration, Instant};

    /// Longer than an engine's own work between two products, so that generation never puts a thread to sleep.
    const PATIENCE: Duration = Duration::from_micros(200);

    /// Polls between two yields: a microsecond or so.
    const POLLS: usize = 32;

    /// Polls `ready` for a short while, and says whether it came true. It yields as it goes, so that with more
    /// threads than cores, those with work get the cores.
    pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
        let mut start = None;
        loop {
            for _ in 0..POLLS {
                if ready() {
                    return true;
                }
                std::hint::spin_loop();
            }
            if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return false;
            }
            std::thread::yield_now();
        }
    }
}

#[cfg(all(test, loom))]
mod model {
    pub(crate) use loom::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
    pub(crate) use loom::sync::{Arc, Condvar, Mutex};
    pub(crate) use loom::thread::{Builder, JoinHandle};

    /// One poll has every outcome that many have.
    pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
        ready()
    }
}
