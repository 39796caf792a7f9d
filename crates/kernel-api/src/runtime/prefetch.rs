//! Asking for memory before it is read.

/// Defines a function that asks for the cache line that holds a byte, by an instruction of x86 or one of ARM.
macro_rules! prefetcher {
    ($(#[$doc:meta])* $name:ident, $x86:literal, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(_address: *const u8) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: every x86-64 has SSE, and a prefetch never faults. The compiler would bunch the intrinsic's.
            unsafe {
                std::arch::asm!($x86, in(reg) _address, options(readonly, nostack, preserves_flags));
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: a prefetch never faults, and changes nothing that a program can see.
            unsafe {
                std::arch::asm!($arm, in(reg) _address.addr(), options(nomem, nostack, preserves_flags));
            }
        }
    };
}
prefetcher! {
    /// Fetches a byte's line into L1. Any address is allowed.
    prefetch_line, "prefetcht0 [{}]", "prfm pldl1keep, [{}]"
}
prefetcher! {
    /// Fetches a byte's line into L2. Any address is allowed.
    prefetch_line_far, "prefetcht1 [{}]", "prfm pldl2keep, [{}]"
}
