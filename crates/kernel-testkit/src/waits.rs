//! Telling whether a thread has waited for another.

/// How often the calling thread has blocked, where the system counts that. Being preempted does not count.
#[cfg(target_os = "linux")]
pub(crate) fn waits() -> Option<u64> {
    // SAFETY: `rusage` holds only integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer is to a live `rusage`.
    let status = unsafe { libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage) };
    u64::try_from(usage.ru_nvcsw).ok().filter(|_| status == 0)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn waits() -> Option<u64> {
    None
}
