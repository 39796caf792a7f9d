//! The part of ggml's C interface that is called. Tensors and graphs stay opaque, since their layouts change.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use super::dylib::Dylib;

/// Any of ggml's opaque pointers.
pub(super) type Handle = *mut c_void;

/// A member of `enum ggml_type`, which GGUF's type numbers follow.
pub(super) type Type = u32;

pub(super) const F32: Type = 0;
pub(super) const I32: Type = 26;

#[repr(C)]
pub(super) struct InitParams {
    pub(super) size: usize,
    pub(super) buffer: *mut c_void,
    pub(super) no_alloc: bool,
}

/// `struct ggml_cplan`, which the caller owns and completes. Versions add fields after these two, so the rest is
/// carried unread, with room to spare. Every ABI returns a struct of either size through a pointer.
#[repr(C)]
pub(super) struct Plan {
    pub(super) work_size: usize,
    pub(super) work_data: *mut u8,
    rest: MaybeUninit<[usize; 62]>,
}

#[repr(C)]
pub(super) struct Feature {
    pub(super) name: *const c_char,
    pub(super) value: *const c_char,
}

type Logger = unsafe extern "C" fn(c_int, *const c_char, *mut c_void);

macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        $(#[$doc])*
        pub(super) struct $table {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            /// Fails with the name of the first function that is missing.
            pub(super) fn find(library: Dylib) -> Result<Self, &'static str> {
                Ok(Self {$($name: {
                    let name = concat!("ggml_", stringify!($name));
                    // SAFETY: the signature is the one in ggml's headers.
                    unsafe { library.function(name) }.ok_or(name)?
                },)*})
            }
        }
    };
}

functions! {
    /// From `ggml-base`.
    Base {
        version() -> *const c_char;
        log_set(Logger, *mut c_void);
        type_name(Type) -> *const c_char;
        type_size(Type) -> usize;
        blck_size(Type) -> i64;
        init(InitParams) -> Handle;
        free(Handle);
        tensor_overhead() -> usize;
        graph_overhead_custom(usize, bool) -> usize;
        new_tensor_3d(Handle, Type, i64, i64, i64) -> Handle;
        view_3d(Handle, Handle, i64, i64, i64, usize, usize, usize) -> Handle;
        mul_mat(Handle, Handle, Handle) -> Handle;
        mul_mat_id(Handle, Handle, Handle, Handle) -> Handle;
        new_graph_custom(Handle, usize, bool) -> Handle;
        build_forward_expand(Handle, Handle);
        backend_reg_dev_get(Handle, usize) -> Handle;
        backend_reg_get_proc_address(Handle, *const c_char) -> *mut c_void;
        backend_dev_supports_op(Handle, Handle) -> bool;
        backend_buft_name(Handle) -> *const c_char;
        backend_buft_alloc_buffer(Handle, usize) -> Handle;
        backend_cpu_buffer_from_ptr(*mut c_void, usize) -> Handle;
        backend_buffer_get_base(Handle) -> *mut c_void;
        backend_buffer_free(Handle);
        backend_tensor_alloc(Handle, Handle, *mut c_void) -> c_int;
        backend_tensor_set(Handle, *const c_void, usize, usize);
    }
}

functions! {
    /// From the CPU backend, whether it was built to be linked or as a plug-in.
    Cpu {
        backend_cpu_reg() -> Handle;
        graph_plan(Handle, c_int, Handle) -> Plan;
        graph_compute(Handle, *mut Plan) -> c_int;
    }
}
