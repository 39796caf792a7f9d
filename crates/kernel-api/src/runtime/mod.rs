//! What a caller lends to a kernel: memory, threads and a device.

pub(crate) mod aligned;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[allow(unsafe_code)]
mod arena;
#[allow(unsafe_code)]
pub(crate) mod chunks;
pub(crate) mod device;
pub(crate) mod executor;
#[allow(unsafe_code)]
pub(crate) mod prefetch;
pub(crate) mod scope;
pub(crate) mod shares;
pub(crate) mod storage;
