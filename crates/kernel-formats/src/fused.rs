//! A fused multiply-add with the same bits on every system.

/// `a · b + c`, rounded once. Use it in place of `f32::mul_add`, which calls the C library unless it is inlined into code
/// that has the instruction. MinGW's function rounds wrongly.
///
/// ```
/// let (a, b) = (1.0 + f32::EPSILON, 1.0 - f32::EPSILON);
/// assert_eq!(kernel_formats::mul_add(a, b, -1.0), -f32::EPSILON * f32::EPSILON);
/// ```
#[inline(always)]
pub fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    #[cfg(all(windows, target_env = "gnu"))]
    return libm::fmaf(a, b, c);
    #[cfg(not(all(windows, target_env = "gnu")))]
    #[expect(clippy::disallowed_methods, reason = "this is its replacement")]
    a.mul_add(b, c)
}
