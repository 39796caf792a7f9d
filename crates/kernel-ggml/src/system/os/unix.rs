//! What Linux and macOS have in common.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

/// # Safety
///
/// The library's initialisers run.
pub(crate) unsafe fn open(path: &Path) -> Option<libloading::Library> {
    // SAFETY: the caller's promise.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.ok().map(Into::into)
}

/// An empty path stands for the program.
pub(crate) fn reopen(path: &Path) -> Option<libloading::Library> {
    let path = Some(path).filter(|path| !path.as_os_str().is_empty());
    // SAFETY: nothing new is loaded.
    unsafe { Library::open(path, RTLD_LAZY | RTLD_LOCAL | libc::RTLD_NOLOAD) }.ok().map(Into::into)
}

/// The program or library whose code or constants lie at an address.
pub(crate) fn file_holding(address: usize) -> Option<PathBuf> {
    // SAFETY: zeros are valid in the struct, the address is only compared, and the name is the loader's string.
    unsafe {
        let mut file: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(ptr::without_provenance(address), &mut file) != 0).then(|| path_of(file.dli_fname))
    }
}

/// # Safety
///
/// `name` is null or a C string.
pub(super) unsafe fn path_of(name: *const c_char) -> PathBuf {
    // SAFETY: the caller's promise.
    let bytes = if name.is_null() { &[] } else { unsafe { CStr::from_ptr(name) }.to_bytes() };
    OsStr::from_bytes(bytes).into()
}

pub(super) fn page_size() -> usize {
    // SAFETY: it has no conditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Calls the system on the pages that lie wholly within `bytes`, if there are any. Gives its status.
pub(super) fn on_pages_within(bytes: Range<usize>, call: impl FnOnce(*mut c_void, usize) -> c_int) -> c_int {
    let page = page_size();
    let pages = bytes.start.next_multiple_of(page)..bytes.end / page * page;
    if pages.is_empty() { 0 } else { call(ptr::without_provenance_mut(pages.start), pages.len()) }
}

/// Takes pages out of the process. They stay in the system's cache, and come back when they are read.
///
/// # Safety
///
/// The bytes are a mapping of a file that cannot be written. Other memory would read as zeros afterwards.
pub(crate) unsafe fn release(bytes: Range<usize>) {
    // SAFETY: the caller's promise.
    on_pages_within(bytes, |start, len| unsafe { libc::madvise(start, len, libc::MADV_DONTNEED) });
}

/// Keeps pages in memory. Gives whether the system allowed it.
pub(crate) fn lock(bytes: Range<usize>) -> bool {
    // SAFETY: it changes no contents.
    on_pages_within(bytes, |start, len| unsafe { libc::mlock(start, len) }) == 0
}

pub(crate) fn unlock(bytes: Range<usize>) {
    // SAFETY: it changes no contents.
    on_pages_within(bytes, |start, len| unsafe { libc::munlock(start, len) });
}
