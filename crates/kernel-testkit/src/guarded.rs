//! Buffers beside pages that fault when touched.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;

/// A copy of a slice next to an inaccessible page, so that one stray access ends the process. Targets other than Unix
/// get the same alignment in plain memory.
pub struct Guarded<T> {
    pages: Pages,
    bytes: Range<usize>,
    values: PhantomData<T>,
}

impl<T: Pod> Guarded<T> {
    /// A copy whose last byte is the last before a guard page. Panics if the memory cannot be had.
    pub fn at_end(values: &[T]) -> Self {
        let mut pages = Pages::new(size_of_val(values));
        let start = pages.bytes_mut().len() - size_of_val(values);
        Self::copy(values, pages, start)
    }

    /// A copy that starts `offset` values after a guard page. Panics if the memory cannot be had.
    pub fn at_start(values: &[T], offset: usize) -> Self {
        let start = offset.saturating_mul(size_of::<T>());
        Self::copy(values, Pages::new(start.saturating_add(size_of_val(values))), start)
    }

    fn copy(values: &[T], mut pages: Pages, start: usize) -> Self {
        let bytes = start..start + size_of_val(values);
        pages.bytes_mut()[bytes.clone()].copy_from_slice(bytemuck::cast_slice(values));
        Self { pages, bytes, values: PhantomData }
    }
}

impl<T: Pod> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.pages.bytes()[self.bytes.clone()])
    }
}

impl<T: Pod> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.pages.bytes_mut()[self.bytes.clone()])
    }
}

impl<T> fmt::Debug for Guarded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Guarded({} bytes)", self.bytes.len())
    }
}

/// `len` accessible bytes from `start`, with an inaccessible page on either side.
#[cfg(unix)]
struct Pages {
    start: *mut u8,
    len: usize,
    page: usize,
}

#[cfg(unix)]
// SAFETY: the mapping belongs to this value alone, like a `Box`'s memory.
unsafe impl Send for Pages {}
#[cfg(unix)]
// SAFETY: a shared reference can only read.
unsafe impl Sync for Pages {}

#[cfg(unix)]
impl Pages {
    fn new(at_least: usize) -> Self {
        // SAFETY: this only reads a setting.
        let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).expect("there is a page size");
        let total = at_least.max(1).div_ceil(page).saturating_add(2).saturating_mul(page);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: a new anonymous mapping, at an address that the system chooses, disturbs nothing.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), total, libc::PROT_NONE, flags, -1, 0) };
        assert!(base != libc::MAP_FAILED, "could not map {total} bytes: {}", std::io::Error::last_os_error());
        let pages = Self { start: base.cast::<u8>().wrapping_add(page), len: total - 2 * page, page };
        // SAFETY: the range is whole pages of the mapping that was just made.
        let status = unsafe { libc::mprotect(pages.start.cast(), pages.len, libc::PROT_READ | libc::PROT_WRITE) };
        assert!(status == 0, "could not unprotect {} bytes: {}", pages.len, std::io::Error::last_os_error());
        pages
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the range is readable, starts zeroed, and stays mapped for as long as `self` is borrowed.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`; the range is writable too, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

#[cfg(unix)]
impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping that `new` made, and no borrow of it is left.
        unsafe { libc::munmap(self.start.wrapping_sub(self.page).cast(), self.len + 2 * self.page) };
    }
}

/// Whole cache lines of plain memory.
#[cfg(not(unix))]
struct Pages(kernel_api::AlignedBytes);

#[cfg(not(unix))]
impl Pages {
    fn new(at_least: usize) -> Self {
        Self(kernel_api::AlignedBytes::zeroed(at_least.next_multiple_of(64)).expect("there is memory"))
    }

    fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
