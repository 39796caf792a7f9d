//! Entering code that is compiled with fused multiply-add. Without the feature, `mul_add` is a slow library call.

/// Proof that this processor has fused multiply-add.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fma(());

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
impl Fma {
    pub(crate) fn detect() -> Option<Self> {
        std::arch::is_x86_feature_detected!("fma").then_some(Self(()))
    }

    /// Runs `work`, which gets the feature as far as it is inlined.
    pub(crate) fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "fma")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` exists only if the feature was detected.
        unsafe { enabled(work) }
    }
}

#[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
impl Fma {
    pub(crate) fn detect() -> Option<Self> {
        cfg!(target_arch = "aarch64").then_some(Self(()))
    }

    pub(crate) fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }
}

/// `a · b + c`, rounded once if `FUSED`.
#[inline(always)]
pub(crate) fn madd<const FUSED: bool>(a: f32, b: f32, c: f32) -> f32 {
    if FUSED { kernel_formats::mul_add(a, b, c) } else { a * b + c }
}

/// Calls a function that is generic over `FUSED`, with the feature if an `Option<Fma>` has proof of it.
macro_rules! with_fma {
    ($fma:expr, $function:ident($($argument:expr),*)) => {
        match $fma {
            Some(fma) => fma.enter(
                #[inline(always)]
                || $function::<true>($($argument),*),
            ),
            None => $function::<false>($($argument),*),
        }
    };
}
pub(crate) use with_fma;
