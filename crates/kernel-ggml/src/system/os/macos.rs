//! macOS.

use std::ffi::{c_char, c_int};
use std::ops::Range;
use std::path::PathBuf;

use super::unix::path_of;
pub(crate) use super::unix::{file_holding, lock, open, release, reopen, unlock};

/// The variable that makes the system load a library into a program.
pub(crate) const PRELOAD: &str = "DYLD_INSERT_LIBRARIES";

/// The program, as an empty path, and its libraries.
pub(crate) fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" {
        safe fn _dyld_image_count() -> u32;
        safe fn _dyld_get_image_name(index: u32) -> *const c_char;
    }
    // SAFETY: the loader gives null or its own string.
    let libraries = (1.._dyld_image_count()).map(|index| unsafe { path_of(_dyld_get_image_name(index)) });
    [PathBuf::new()].into_iter().chain(libraries).collect()
}

/// `struct proc_regioninfo` of `sys/proc_info.h`.
#[derive(Default)]
#[repr(C)]
struct Region {
    protection: u32,
    most_protection: u32,
    inheritance: u32,
    flags: u32,
    offset: u64,
    behaviour: u32,
    locks: u32,
    counts: [u32; 12],
    start: u64,
    len: u64,
}

fn region_at(address: usize) -> Option<Region> {
    const PROC_PIDREGIONINFO: c_int = 7;
    let (mut region, size) = (Region::default(), size_of::<Region>() as c_int);
    // SAFETY: the struct has room for `size` bytes.
    let written = unsafe {
        libc::proc_pidinfo(libc::getpid(), PROC_PIDREGIONINFO, address as u64, (&raw mut region).cast(), size)
    };
    // For an address in a gap, the system describes the next region.
    (written == size && region.start <= address as u64).then_some(region)
}

fn has_file(address: usize) -> bool {
    let mut name = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the buffer is as long as stated.
    unsafe {
        libc::proc_regionfilename(libc::getpid(), address as u64, name.as_mut_ptr().cast(), name.len() as u32) > 0
    }
}

/// Whether the bytes are a mapping of a file that this process cannot write, now or later.
pub(crate) fn is_read_only_file(mut bytes: Range<usize>) -> bool {
    while !bytes.is_empty() {
        match region_at(bytes.start) {
            Some(region) if region.most_protection & libc::PROT_WRITE as u32 == 0 && has_file(bytes.start) => {
                bytes.start = (region.start + region.len) as usize;
            }
            _ => return false,
        }
    }
    true
}

pub(crate) fn is_locked(bytes: Range<usize>) -> bool {
    region_at(bytes.start.midpoint(bytes.end)).is_some_and(|region| region.locks > 0)
}

/// Only Linux needs it.
pub(crate) fn set_apart(_: Range<usize>) {}
