//! Tokens: values that prove that this CPU has some instructions.
#![allow(unused_macros, unused_imports, dead_code, reason = "some architectures have no tier to choose at run time")]

/// Proof that this CPU has some instructions.
///
/// # Safety
///
/// A value must exist only on a CPU that has every instruction that the type's operations use.
pub(crate) unsafe trait Token: Copy + 'static {
    fn detect() -> Option<Self>;

    /// Runs `work`, which must be an `#[inline(always)]` closure, with the instructions enabled.
    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    /// For routines, which are handed out only after detection.
    #[inline(always)]
    fn detected() -> Self {
        match Self::detect() {
            Some(token) => token,
            None => absent(),
        }
    }
}

#[cold]
fn absent() -> ! {
    panic!("a tier's routines run only on a CPU that has the tier")
}

#[cfg(target_arch = "aarch64")]
pub(super) use std::arch::is_aarch64_feature_detected as has_feature;
#[cfg(target_arch = "x86_64")]
pub(super) use std::arch::is_x86_feature_detected as has_feature;

/// Defines a [`Token`] for a list of target features.
macro_rules! token {
    ($(#[$doc:meta])* $name:ident: $($feature:tt),+) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name(());

        // SAFETY: the field is private, and `detect` makes a value only after it has found every feature.
        unsafe impl crate::isa::token::Token for $name {
            #[inline(always)]
            fn detect() -> Option<Self> {
                use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
                // Every routine asks, so the answer must cost one load.
                static FOUND: AtomicBool = AtomicBool::new(false);
                #[cold]
                fn find() -> bool {
                    let found = $(crate::isa::token::has_feature!($feature))&&+;
                    FOUND.store(found, Relaxed);
                    found
                }
                if FOUND.load(Relaxed) || find() { Some(Self(())) } else { None }
            }

            #[inline(always)]
            fn enter<R>(self, work: impl FnOnce() -> R) -> R {
                // Inline, so that each copy is compiled with its caller's module, and the modules in parallel.
                #[inline]
                $(#[target_feature(enable = $feature)])+
                fn enabled<R>(work: impl FnOnce() -> R) -> R {
                    crate::isa::token::align_frame();
                    work()
                }
                // SAFETY: `self` proves the features.
                unsafe { enabled(work) }
            }
        }
    };
}
pub(super) use token;

/// Defines lane operations whose bodies are intrinsics.
///
/// Use it only in an `impl` for a token that proves the intrinsics' features, and only for intrinsics that touch no
/// memory but through references.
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
pub(super) use intrinsics;

/// Starts the caller's stack frame on a cache line. The compiler does not align a frame for spilled vectors alone,
/// and a spill that straddles two pages can halve a microkernel's speed for the life of a process.
#[inline(always)]
pub(super) fn align_frame() {
    #[repr(align(64))]
    struct Line(u8);
    std::hint::black_box(&mut std::mem::MaybeUninit::<Line>::uninit());
}
