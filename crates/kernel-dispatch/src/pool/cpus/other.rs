//! Systems on which a new thread does not inherit its maker's affinity, or on which it is left alone.

/// The CPUs that the process may use.
#[derive(Clone, Copy)]
pub(crate) struct Cpus;

impl Cpus {
    pub(crate) fn of_process() -> Self {
        Self
    }

    pub(crate) fn adopt(&self) {}

    /// How many threads can run at once.
    pub(crate) fn logical(&self) -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// One thread for each physical performance core.
    pub(crate) fn default_threads(&self) -> usize {
        #[cfg(target_vendor = "apple")]
        if let Some(cores) = performance_cores() {
            return cores.min(self.logical());
        }
        num_cpus::get_physical().min(self.logical())
    }
}

/// `None` before macOS 12, which knows one kind of core.
#[cfg(target_vendor = "apple")]
fn performance_cores() -> Option<usize> {
    let (name, mut cores, mut len) = (c"hw.perflevel0.physicalcpu", 0u32, size_of::<u32>());
    // SAFETY: the name is a C string, and `cores` has room for `len` bytes.
    let status =
        unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut cores).cast(), &mut len, std::ptr::null_mut(), 0) };
    (status == 0 && cores > 0).then_some(cores as usize)
}
