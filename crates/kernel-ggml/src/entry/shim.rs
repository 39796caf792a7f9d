//! The C++ shim's functions, or their stand-ins in a build that has no ggml to compile it against.

pub(super) use functions::*;

#[cfg(shim)]
mod functions {
    use std::ffi::{CStr, CString, c_char, c_void};

    unsafe extern "C" {
        fn kernel_ggml_install(callbacks: *const c_void) -> *const c_char;
        fn kernel_ggml_log(error: bool, line: *const c_char);
        safe fn kernel_ggml_registry() -> *mut c_void;
    }

    /// Gives the backend that ggml is to register.
    ///
    /// # Safety
    ///
    /// `callbacks` is the struct that `shim/boundary.h` declares. No other thread may be here, or be using
    /// ggml's CPU backend.
    pub(crate) unsafe fn install(callbacks: *const c_void) -> Result<*mut c_void, String> {
        // SAFETY: the caller's promise. The shim copies the callbacks, and gives null or a string.
        let reason = unsafe { kernel_ggml_install(callbacks).as_ref().map(|first| CStr::from_ptr(first)) };
        reason.map_or_else(|| Ok(kernel_ggml_registry()), |reason| Err(reason.to_string_lossy().into_owned()))
    }

    pub(crate) fn log(error: bool, line: &str) {
        let line = CString::new(line.replace('\0', " ")).unwrap_or_default();
        // SAFETY: the string outlives the call.
        unsafe { kernel_ggml_log(error, line.as_ptr()) }
    }
}

#[cfg(not(shim))]
mod functions {
    use std::ffi::c_void;
    use std::io::Write;

    pub(crate) unsafe fn install(_: *const c_void) -> Result<*mut c_void, String> {
        Err("it was built without ggml's headers; build it again with GGML_SOURCE at this program's llama.cpp".into())
    }

    pub(crate) fn log(_: bool, line: &str) {
        // There is nowhere else to say that this failed.
        let _ = writeln!(std::io::stderr(), "{line}");
    }
}
