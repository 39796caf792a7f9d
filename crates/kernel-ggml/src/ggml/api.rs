//! The functions that every ggml exports, and that the plug-in cannot do without.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;

use super::raw::{Object, Raw};
use crate::system::Library;

/// `ggml_init_params`.
#[repr(C)]
pub(crate) struct InitParams {
    pub(super) bytes: usize,
    pub(super) memory: *mut c_void,
    pub(super) leaves_data_out: bool,
}

/// Declares a struct of functions, each of which is looked up as `ggml_` and its field's name.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident $arguments:tt $(-> $result:ty)?;)* }) => {
        $(#[$doc])*
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn $arguments $(-> $result)?,)*
        }

        impl $table {
            fn find(library: &'static Library) -> Result<Self, String> {
                // SAFETY: these are the signatures of ggml's headers.
                unsafe { Ok(Self { $($name: required(library, concat!("ggml_", stringify!($name)))?,)* }) }
            }
        }
    };
}

functions! {
    /// From `ggml-base`.
    Base {
        init(InitParams) -> Object;
        free(Object);
        used_mem(Object) -> usize;
        new_buffer(Object, usize) -> *mut u8;
        tensor_overhead() -> usize;
        new_tensor(Object, u32, c_int, *const i64) -> *mut Raw;
        nbytes(*const Raw) -> usize;
        get_data(*const Raw) -> *mut u8;
        get_name(*const Raw) -> *const c_char;
        op_name(u32) -> *const c_char;
        op_desc(*const Raw) -> *const c_char;
        type_name(u32) -> *const c_char;
        type_size(u32) -> usize;
        blck_size(u32) -> i64;
        graph_overhead_custom(usize, bool) -> usize;
        new_graph_custom(Object, usize, bool) -> Object;
        build_forward_expand(Object, *mut Raw);
        graph_add_node(Object, *mut Raw);
        graph_n_nodes(Object) -> c_int;
        graph_nodes(Object) -> *mut *mut Raw;
        backend_reg_name(Object) -> *const c_char;
        backend_reg_dev_count(Object) -> usize;
        backend_reg_dev_get(Object, usize) -> Object;
        backend_reg_get_proc_address(Object, *const c_char) -> *const c_void;
        backend_dev_name(Object) -> *const c_char;
        backend_dev_init(Object, *const c_char) -> Object;
        backend_dev_supports_op(Object, *const Raw) -> bool;
        backend_dev_offload_op(Object, *const Raw) -> bool;
        backend_free(Object);
        backend_graph_compute(Object, Object) -> c_int;
        backend_cpu_buffer_type() -> Object;
        backend_buft_name(Object) -> *const c_char;
        backend_buft_alloc_buffer(Object, usize) -> Object;
        backend_buffer_free(Object);
        backend_buffer_get_type(Object) -> Object;
        backend_buffer_get_base(Object) -> *mut u8;
        backend_buffer_get_size(Object) -> usize;
        backend_buffer_get_usage(Object) -> c_int;
        backend_buffer_is_host(Object) -> bool;
        log_internal(c_int, *const c_char, ...);
    }
}

functions! {
    /// From `ggml`, which keeps the list of backends. A program can do without it.
    Registry {
        backend_reg_by_name(*const c_char) -> Object;
        backend_dev_count() -> usize;
        backend_dev_get(usize) -> Object;
    }
}

/// # Safety
///
/// `F` is the function's signature.
pub(super) unsafe fn required<F: Copy>(library: &'static Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller's promise, and the library is never unloaded.
    unsafe { library.function(name) }.ok_or_else(|| format!("this ggml does not export {name}"))
}

/// # Safety
///
/// `string` is null, or a C string that lasts for `'a`.
pub(super) unsafe fn text<'a>(string: *const c_char) -> &'a str {
    // SAFETY: the caller's promise.
    if string.is_null() { "" } else { unsafe { CStr::from_ptr(string) }.to_str().unwrap_or("") }
}

/// Values of `ggml_log_level`.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    Info = 2,
    Warning = 3,
    Error = 4,
}

pub(crate) struct Api {
    pub(crate) base: Base,
    registry: Option<Registry>,
    pub(super) library: &'static Library,
}

impl Api {
    /// `None` if the process has no ggml.
    pub(crate) fn find() -> Option<Result<Self, String>> {
        let mut libraries = Library::exporting("ggml_tensor_overhead");
        let library = libraries.pop()?.keep();
        if !libraries.is_empty() {
            return Some(Err("the process has several copies of ggml".to_owned()));
        }
        let registry = Library::exporting("ggml_backend_reg_by_name").pop();
        let registry = registry.and_then(|library| Registry::find(library.keep()).ok());
        Some(Base::find(library).map(|base| Self { base, registry, library }))
    }

    /// The CPU backend that ggml has listed. Asking makes ggml start every backend that is linked in.
    pub(crate) fn listed_cpu(&self) -> Option<Object> {
        // SAFETY: the name is a C string.
        unsafe { (self.registry.as_ref()?.backend_reg_by_name)(c"CPU".as_ptr()) }.present()
    }

    /// The CPU backend, if the process has exactly one build of it.
    pub(crate) fn linked_cpu(&self) -> Option<Object> {
        const NAME: &str = "ggml_backend_cpu_reg";
        let [library] = Library::exporting(NAME).try_into().ok()?;
        // SAFETY: the signature is that of `ggml-cpu.h`, and the library is kept.
        unsafe { library.keep().function::<unsafe extern "C" fn() -> Object>(NAME)?() }.present()
    }

    /// The listed devices, with their names.
    pub(crate) fn devices(&self) -> Vec<(Object, String)> {
        let Some(registry) = &self.registry else { return Vec::new() };
        // SAFETY: each index is below the count, and a device's name lasts as long as the device.
        unsafe {
            let devices = (0..(registry.backend_dev_count)()).map(|index| (registry.backend_dev_get)(index));
            devices.map(|device| (device, text((self.base.backend_dev_name)(device)).to_owned())).collect()
        }
    }

    /// The addresses of a buffer, if it lies over memory of the program's, such as a mapped file.
    ///
    /// # Safety
    ///
    /// The buffer is live.
    pub(crate) unsafe fn lent_memory(&self, buffer: Object) -> Option<Range<usize>> {
        let base = &self.base;
        // SAFETY: the caller's promise.
        unsafe {
            (text((base.backend_buft_name)((base.backend_buffer_get_type)(buffer))) == "CPU_Mapped").then(|| {
                let start = (base.backend_buffer_get_base)(buffer).addr();
                start..start + (base.backend_buffer_get_size)(buffer)
            })
        }
    }

    /// A function that a backend offers by name.
    ///
    /// # Safety
    ///
    /// `registry` is a backend's, and `F` is the function's signature.
    pub(crate) unsafe fn procedure<F: Copy>(&self, registry: Object, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*const c_void>()) };
        // SAFETY: the caller's promise.
        unsafe {
            let address = (self.base.backend_reg_get_proc_address)(registry, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }

    pub(crate) fn log(&self, level: Level, line: &str) {
        let line = CString::new(line.replace('\0', " ")).unwrap_or_default();
        // SAFETY: the format takes one C string.
        unsafe { (self.base.log_internal)(level as c_int, c"%s\n".as_ptr(), line.as_ptr()) };
    }
}
