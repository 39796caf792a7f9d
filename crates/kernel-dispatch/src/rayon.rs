//! An executor on rayon's threads.

use std::ops::Range;
use std::sync::Arc;

use kernel_api::Executor;
use rayon_core::ThreadPool;

/// Runs products on a rayon pool. A call from outside the pool pays for waking it, so for token generation run the
/// whole forward pass inside [`ThreadPool::install`].
#[derive(Clone, Debug, Default)]
pub struct Rayon(Option<Arc<ThreadPool>>);

impl Rayon {
    /// Uses the pool that the calling thread belongs to, or else the global one.
    pub fn current() -> Self {
        Self(None)
    }

    /// Uses this pool.
    pub fn new(pool: impl Into<Arc<ThreadPool>>) -> Self {
        Self(Some(pool.into()))
    }
}

impl Executor for Rayon {
    fn threads(&self) -> usize {
        self.0.as_ref().map_or_else(rayon_core::current_num_threads, |pool| pool.current_num_threads())
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        match &self.0 {
            Some(pool) => pool.install(|| split(0..tasks, task)),
            None => split(0..tasks, task),
        }
    }
}

/// `join` keeps its jobs on the stack, where `scope` would allocate each one.
fn split(tasks: Range<usize>, task: &(dyn Fn(usize) + Sync)) {
    if tasks.len() < 2 {
        return tasks.for_each(task);
    }
    let middle = tasks.start + tasks.len() / 2;
    rayon_core::join(|| split(tasks.start..middle, task), || split(middle..tasks.end, task));
}
