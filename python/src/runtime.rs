//! The process's dispatcher, each thread's scratch, and running work without the GIL.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kernel_dispatch::{Dispatcher, Scope};
use pyo3::prelude::*;

use crate::error::Result;

/// The multiply-adds that a thread makes between two looks for Ctrl-C: a fraction of a second's.
const MULTIPLY_ADDS: usize = 1 << 34;

/// Taking the GIL back may mean waiting for another thread, so it is not done more often than this.
const PATIENCE: Duration = Duration::from_millis(50);

/// For a lock that is held only with the GIL, and briefly. So no child of a `fork` finds it held.
pub(crate) fn lock<'a, T>(_: Python<'_>, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

static DISPATCHER: Mutex<Option<Dispatcher>> = Mutex::new(None);

pub(crate) fn dispatcher(py: Python<'_>) -> Dispatcher {
    lock(py, &DISPATCHER).get_or_insert_with(Dispatcher::new).clone()
}

#[pyfunction]
pub(crate) fn threads(py: Python<'_>) -> usize {
    dispatcher(py).executor().threads()
}

#[pyfunction]
pub(crate) fn set_threads(py: Python<'_>, count: usize) -> Result<()> {
    *lock(py, &DISPATCHER) = Some(Dispatcher::builder().default_providers().threads(count).build()?);
    Ok(())
}

/// The rows to take at a time, if each has this many multiply-adds. Fewer than the least would read the weights too often.
pub(crate) fn rows_in_a_step(dispatcher: &Dispatcher, multiply_adds: usize) -> usize {
    const LEAST: usize = 64;
    (MULTIPLY_ADDS.saturating_mul(dispatcher.executor().threads()) / multiply_adds.max(1)).max(LEAST)
}

/// Works through `count` things a `step` at a time, without the GIL, and lets a signal's handler raise in between. With
/// none, it still makes one call, which checks the shapes.
pub(crate) fn in_steps(
    py: Python<'_>,
    (count, step): (usize, usize),
    mut work: impl FnMut(Range<usize>, &mut Scope) -> Result<()> + Send,
) -> Result<()> {
    thread_local!(static SCOPE: RefCell<Scope> = const { RefCell::new(Scope::new()) });
    let mut done = 0usize;
    let mut work_a_while = |scope: &mut Scope| -> Result<bool> {
        let start = (count > step).then(Instant::now);
        loop {
            let first = done;
            done = count.min(first.saturating_add(step.max(1)));
            work(first..done, scope)?;
            if done == count || start.is_some_and(|start| start.elapsed() > PATIENCE) {
                return Ok(done == count);
            }
        }
    };
    while !py.detach(|| SCOPE.with_borrow_mut(&mut work_a_while))? {
        py.check_signals()?;
    }
    Ok(())
}
