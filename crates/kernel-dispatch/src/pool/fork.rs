//! Noticing a `fork`, after which the child has a pool's memory but none of its threads.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Which process of a line of forks a value was made in. Unlike the process's id, it takes no system call to check.
#[derive(Clone, Copy)]
pub(super) struct Generation(usize);

impl Generation {
    pub(super) fn current() -> Self {
        #[cfg(unix)]
        count_forks();
        Self(FORKS.load(Relaxed))
    }

    pub(super) fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

#[cfg(unix)]
fn count_forks() {
    // Not a `Once`, which a child could inherit locked. Counting a fork twice does no harm.
    static COUNTING: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    if !COUNTING.load(Relaxed) {
        // SAFETY: the handler only changes an atomic, which a child may do at any moment.
        COUNTING.store(unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0, Relaxed);
    }
}
