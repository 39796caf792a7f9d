//! Moving vectors to and from bytes.

use bytemuck::Pod;

pub(crate) const CACHE_LINE: usize = 64;

/// The same bits as another type. Most lane operations use it, and unlike bytemuck's it is no call when unoptimised.
#[allow(dead_code, reason = "some architectures have one type of vector, or none")]
#[inline(always)]
pub(super) const fn cast<A: Pod, B: Pod>(from: A) -> B {
    #[repr(C)]
    union Both<A: Copy, B: Copy> {
        from: A,
        to: B,
    }
    const { assert!(size_of::<A>() == size_of::<B>()) };
    // SAFETY: the sizes are equal, an `A` has no padding, and any bytes are a `B`.
    unsafe { Both { from }.to }
}

/// The value at the start of `bytes`, at any address.
#[inline(always)]
pub(crate) fn read<T: Pod>(bytes: &[u8]) -> T {
    // One comparison and one load. The same through slices is several calls, in each of thousands of inlined copies.
    assert!(size_of::<T>() <= bytes.len());
    // SAFETY: the bytes are there, and any bytes are a `T`.
    unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }
}

/// Writes a value at the start of `bytes`, at any address.
#[inline(always)]
pub(crate) fn write<T: Pod>(bytes: &mut [u8], value: T) {
    assert!(size_of::<T>() <= bytes.len());
    // SAFETY: the bytes are there, and a `T` has no padding.
    unsafe { bytes.as_mut_ptr().cast::<T>().write_unaligned(value) }
}

/// The start of some aligned scratch, as a `T`.
#[inline(always)]
pub(crate) fn view<T: Pod>(bytes: &[u8]) -> &T {
    bytemuck::from_bytes(&bytes[..size_of::<T>()])
}

/// The start of some aligned scratch, as a `T`.
#[inline(always)]
pub(crate) fn view_mut<T: Pod>(bytes: &mut [u8]) -> &mut T {
    bytemuck::from_bytes_mut(&mut bytes[..size_of::<T>()])
}

/// Defines a function that asks for the cache line that holds a byte, by an instruction of x86 or one of ARM.
macro_rules! prefetcher {
    ($(#[$doc:meta])* $name:ident, $x86:literal, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name(_address: *const u8) {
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

/// Defines a struct of arrays of vectors, which scratch can be [viewed](view) as.
macro_rules! vector_struct {
    ($(#[$doc:meta])* $vis:vis struct $name:ident<V> { $($(#[$about:meta])* $field:ident: [V; $len:expr],)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        $vis struct $name<V> {
            $($(#[$about])* $vis $field: [V; $len],)+
        }

        #[allow(unsafe_code)]
        // SAFETY: every field is an array of `V`, for which zeros are valid.
        unsafe impl<V: bytemuck::Pod> bytemuck::Zeroable for $name<V> {}
        #[allow(unsafe_code)]
        // SAFETY: every field is an array of `V`, so there is no padding, and any bytes are valid.
        unsafe impl<V: bytemuck::Pod> bytemuck::Pod for $name<V> {}
    };
}
pub(crate) use vector_struct;
