//! Systems that move memory to disk, or refuse it, when they run short.

/// These systems end no process for a cache that does not fit, so the reserve need not grow with what is held.
pub(super) fn held_bytes() -> u64 {
    0
}

/// The physical memory that is free or holds only cached files, as far as the process may commit it.
#[cfg(windows)]
pub(super) fn free_bytes() -> Option<u64> {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the structure is writable, and states its own size.
    (unsafe { GlobalMemoryStatusEx(&mut status) } != 0).then_some(status.ullAvailPhys.min(status.ullAvailPageFile))
}

/// The share of memory that `memory_pressure` prints as free.
#[cfg(target_os = "macos")]
pub(super) fn free_bytes() -> Option<u64> {
    let number = |name: &std::ffi::CStr| {
        // A number of four bytes fills the low half, as macOS is little-endian.
        let (mut value, mut len) = (0u64, size_of::<u64>());
        // SAFETY: the name is a C string, and `value` has room for `len` bytes.
        let status =
            unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &mut len, std::ptr::null_mut(), 0) };
        (status == 0 && value > 0).then_some(value)
    };
    Some(number(c"hw.memsize")? / 100 * number(c"kern.memorystatus_level")?)
}

/// Only a refused allocation tells.
#[cfg(not(any(windows, target_os = "macos")))]
pub(super) fn free_bytes() -> Option<u64> {
    None
}
