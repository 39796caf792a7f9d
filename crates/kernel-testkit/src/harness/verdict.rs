//! How a case ends, and the checks that every family makes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use kernel_api::{Error, Promise};

use crate::allocator::{CountingAllocator, count_allocations};
use crate::waits::waits;

/// A thread can block for the system's own reasons, but not in this many calls in a row.
const BLOCKED_CALLS: usize = 100;

/// Why a case did not pass.
pub(crate) enum Stop {
    DoesNotApply,
    /// The kernel was within its rights.
    Declined,
    Failed(String),
}

impl Stop {
    /// Turns a kernel's panic into a failure.
    pub(crate) fn catching<T>(work: impl FnOnce() -> Result<T, Self>) -> Result<T, Self> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
            Err(Self::Failed(format!("panicked: {}", message.unwrap_or("with no message"))))
        })
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(crate) fn require(condition: bool, otherwise: &str) -> Result<(), Stop> {
    if condition { Ok(()) } else { Err(Stop::Failed(otherwise.to_owned())) }
}

/// Holds a warm, serial call to the promises about resources.
pub(crate) fn check_warm_call(promises: &[Promise], mut run: impl FnMut() -> Result<(), Error>) -> Result<(), Stop> {
    if promises.contains(&Promise::NoAllocation) {
        let advice = "to check NoAllocation, make kernel_testkit::CountingAllocator the #[global_allocator]";
        require(CountingAllocator::is_installed(), advice)?;
        let mut result = Ok(());
        let count = count_allocations(|| result = run());
        result?;
        require(count == 0, &format!("promises NoAllocation, but a warm call allocated {count} times"))?;
    }
    if promises.contains(&Promise::NoThreads) {
        for _ in 0..BLOCKED_CALLS {
            let (before, result, after) = (waits(), run(), waits());
            if before == after {
                return Ok(result?);
            }
        }
        return Err(Stop::Failed("promises NoThreads, but every serial call waited for something".to_owned()));
    }
    Ok(())
}
