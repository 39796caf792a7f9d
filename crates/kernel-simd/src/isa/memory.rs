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
