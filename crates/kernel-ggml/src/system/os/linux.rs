//! Linux. On other systems with ELF libraries, no memory is known as a file's.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::path::PathBuf;
use std::{io, ptr};

pub(crate) use super::unix::{file_holding, lock, open, release, reopen, unlock};
use super::unix::{on_pages_within, page_size, path_of};

/// The variable that makes the system load a library into a program.
pub(crate) const PRELOAD: &str = "LD_PRELOAD";

/// The program, as an empty path, and its libraries.
pub(crate) fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn collect(file: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader describes one file, and passes on the pointer below.
        unsafe { (*files.cast::<Vec<PathBuf>>()).push(path_of((*file).dlpi_name)) };
        0
    }
    let mut files = Vec::<PathBuf>::new();
    // SAFETY: the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut files).cast()) };
    files
}

/// Whether the bytes are a mapping of a file that this process cannot write, now or later.
pub(crate) fn is_read_only_file(bytes: Range<usize>) -> bool {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let parts = shared_read_only_parts(&String::from_utf8_lossy(&maps), bytes);
    parts.is_some_and(|starts| starts.into_iter().all(stays_read_only))
}

/// Where each mapping under the bytes starts, unless one of them is of another kind. Each line of `maps` starts with
/// `first-end permissions`, in the order of the addresses.
fn shared_read_only_parts(maps: &str, mut bytes: Range<usize>) -> Option<Vec<usize>> {
    let mut starts = Vec::new();
    for line in maps.lines() {
        let (first, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        let mapping = usize::from_str_radix(first, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        if !bytes.is_empty() && mapping.contains(&bytes.start) && rest.starts_with("r--s ") {
            starts.push(mapping.start);
            bytes.start = mapping.end;
        }
    }
    bytes.is_empty().then_some(starts)
}

/// The system refuses to make a shared page writable exactly if its file was opened for reading only.
fn stays_read_only(page: usize) -> bool {
    // SAFETY: the page is read-only. It stays readable throughout, and ends as it was.
    let protect = |protection| unsafe { libc::mprotect(ptr::without_provenance_mut(page), page_size(), protection) };
    if protect(libc::PROT_READ | libc::PROT_WRITE) != 0 {
        return io::Error::last_os_error().raw_os_error() == Some(libc::EACCES);
    }
    protect(libc::PROT_READ);
    false
}

pub(crate) fn is_locked(bytes: Range<usize>) -> bool {
    // SAFETY: with these flags Linux only checks for locks.
    let status =
        on_pages_within(bytes, |start, len| unsafe { libc::msync(start, len, libc::MS_ASYNC | libc::MS_INVALIDATE) });
    status != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EBUSY)
}

/// Keeps reads of neighbouring bytes from bringing these pages back. Linux maps up to 2 MB around a page that is read,
/// but only within one mapping, and pages with other flags are another mapping.
pub(crate) fn set_apart(bytes: Range<usize>) {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    // SAFETY: it changes no contents. Core dumps leave out a mapped file anyway.
    on_pages_within(bytes, |start, len| unsafe { libc::madvise(start, len, libc::MADV_DONTDUMP) });
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let _ = bytes;
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_byte_must_lie_in_a_shared_read_only_mapping() {
        let maps = "1000-3000 rw-p 00000000 00:00 0 [heap]\n\
                    3000-5000 r--p 00000000 08:01 71 /lib/private.so\n\
                    5000-a000 r--s 00000000 08:01 72 /models/a-b c.gguf\n\
                    a000-b000 r--s 00005000 08:01 72 /models/a-b c.gguf\n\
                    c000-d000 r--s 00007000 08:01 72 /models/a-b c.gguf\n";
        let parts = |bytes| super::shared_read_only_parts(maps, bytes);
        assert_eq!(parts(0x5100..0xb000), Some(vec![0x5000, 0xa000]));
        assert_eq!([0x1000..0x2000, 0x4fff..0x6000, 0xa000..0xc100].map(parts), [None, None, None]);
    }
}
