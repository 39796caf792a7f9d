//! Locks that outlast a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// For a mutex whose contents a panic cannot leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
