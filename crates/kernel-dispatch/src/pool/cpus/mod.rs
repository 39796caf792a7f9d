//! The CPUs that this process may use, and how many threads suit them.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

#[cfg(target_os = "linux")]
pub(super) use linux::Cpus;
#[cfg(not(target_os = "linux"))]
pub(super) use other::Cpus;
