//! The only intrinsics: one file for each instruction set.

/// Defines lane operations whose bodies are intrinsics.
///
/// Use it only in an `impl` for a token that proves the intrinsics' features, and only for intrinsics that touch no
/// memory but through references.
#[allow(unused_macros, reason = "some architectures have no tier")]
macro_rules! intrinsics {
    ($(fn $name:ident($this:ident $(, $argument:ident: $type:ty)*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($this $(, $argument: $type)*) -> $output {
            #[allow(unused_unsafe, reason = "which intrinsics are safe depends on the build's target features")]
            // SAFETY: `self` exists only on a CPU with the features that the body needs.
            unsafe { $body }
        }
    )*};
}

/// Makes a token from `pulp::simd_type!` a [`Token`](crate::lanes::Token).
#[allow(unused_macros, reason = "some architectures have no tier")]
macro_rules! token {
    ($($type:ty),*) => {$(
        impl crate::lanes::Token for $type {
            #[inline(always)]
            fn detect() -> Option<Self> {
                Self::try_new()
            }

            #[inline(always)]
            fn enter<R>(self, work: impl FnOnce() -> R) -> R {
                self.vectorize(
                    #[inline(always)]
                    || super::with_aligned_frame(work),
                )
            }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(test)]
pub(crate) mod model;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub(crate) mod neon;
#[cfg(target_arch = "x86_64")]
pub(crate) mod sse;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub(crate) mod wasm;

/// Asks for the cache lines that `len` bytes would start in, a line apart. Any address is allowed.
#[inline(always)]
pub(crate) fn prefetch(start: *const u8, len: usize) {
    for line in 0..len.div_ceil(64) {
        let _address = start.wrapping_add(64 * line);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has SSE, and a prefetch never faults. The compiler would bunch the intrinsic's.
        unsafe {
            std::arch::asm!("prefetcht0 [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address.addr(), options(nomem, nostack, preserves_flags));
        }
    }
}

/// Runs `work` in a stack frame that starts on a cache line. The compiler does not align a frame for spilled vectors
/// alone, and a spill that straddles two pages can halve a tile's speed for the life of a process.
#[allow(dead_code, reason = "some architectures have no tier")]
#[inline(always)]
fn with_aligned_frame<R>(work: impl FnOnce() -> R) -> R {
    #[repr(align(64))]
    struct Line(#[allow(dead_code, reason = "a value of no size has no place in the frame")] u8);
    let mut line = std::mem::MaybeUninit::<Line>::uninit();
    std::hint::black_box(&mut line);
    work()
}
