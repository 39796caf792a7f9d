//! Scratch memory that the caller owns and calls reuse.

use std::fmt;

use crate::error::Error;
use crate::runtime::aligned::{ALIGNMENT, AlignedBytes};

/// Scratch memory for one caller at a time. It grows to what its calls need and keeps that, so a warm call allocates
/// nothing.
pub struct Scope {
    /// Buffers that are not lent out. Borrowing nests, so each depth gets the same buffer on every call.
    idle: Vec<AlignedBytes>,
    lent: usize,
    limit: usize,
}

impl Scope {
    /// An empty scope with no limit.
    pub const fn new() -> Self {
        Self::with_limit(usize::MAX)
    }

    /// An empty scope in which a call that needs more than `bytes` fails with [`Error::ScratchLimit`].
    pub const fn with_limit(bytes: usize) -> Self {
        Self { idle: Vec::new(), lent: 0, limit: bytes }
    }

    /// The bytes that the scope keeps between calls.
    pub fn capacity(&self) -> usize {
        self.idle.iter().map(|buffer| buffer.len()).sum()
    }

    /// Lends `len` values of scratch to `work`, which may borrow more. They start on a 64-byte boundary, and hold
    /// whatever an earlier call left.
    pub fn with_scratch<T: bytemuck::Pod, R>(
        &mut self,
        len: usize,
        work: impl FnOnce(&mut [T], &mut Self) -> Result<R, Error>,
    ) -> Result<R, Error> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= ALIGNMENT) };
        let bytes = len.saturating_mul(size_of::<T>());
        let needed = self.lent.saturating_add(bytes);
        if needed > self.limit {
            return Err(Error::ScratchLimit { needed, limit: self.limit });
        }
        let buffer = match self.idle.pop() {
            Some(buffer) if buffer.len() >= bytes => buffer,
            outgrown => {
                // Attention needs a little more at each token, so growing by a half saves most of its allocations.
                let outgrown = outgrown.map_or(0, |buffer| buffer.len());
                let size = if self.limit == usize::MAX { bytes.max(outgrown + outgrown / 2) } else { bytes };
                AlignedBytes::zeroed(size)?
            }
        };
        let mut loan = Loan { buffer: None, lent_before: std::mem::replace(&mut self.lent, needed), scope: self };
        work(bytemuck::cast_slice_mut(&mut loan.buffer.insert(buffer)[..bytes]), loan.scope)
    }
}

/// Returns a buffer to its scope, after a panic too.
struct Loan<'a> {
    scope: &'a mut Scope,
    buffer: Option<AlignedBytes>,
    lent_before: usize,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.scope.lent = self.lent_before;
        self.scope.idle.extend(self.buffer.take());
        // Different calls can grow different buffers, each within the limit.
        if self.scope.capacity() > self.scope.limit {
            self.scope.idle.clear();
        }
    }
}

impl Default for Scope {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("capacity", &self.capacity()).field("limit", &self.limit).finish()
    }
}
