//! Shared libraries, on the targets that have them.

use std::ffi::c_void;
use std::path::Path;
use std::ptr::NonNull;

/// A library that stays loaded for good: ggml installs a C++ terminate handler and keeps threads.
#[derive(Clone, Copy)]
pub(super) struct Dylib(#[cfg(any(unix, windows))] &'static libloading::Library);

#[cfg(any(unix, windows))]
impl Dylib {
    /// # Safety
    ///
    /// The library's initialisers run.
    pub(super) unsafe fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: the caller's. Binding every symbol now turns a missing one into this error, not a later exit.
        #[cfg(unix)]
        let library = unsafe {
            use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
            Library::open(Some(path), RTLD_NOW | RTLD_LOCAL)
        };
        // SAFETY: the caller's. The flag finds the library's own dependencies beside it.
        #[cfg(windows)]
        let library = unsafe {
            use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
            Library::load_with_flags(path, LOAD_WITH_ALTERED_SEARCH_PATH)
        };
        let library = library.map_err(|error| format!("cannot load {}: {error}", path.display()))?;
        Ok(Self(Box::leak(Box::new(library.into()))))
    }

    pub(super) fn address(self, name: &str) -> Option<NonNull<c_void>> {
        // SAFETY: the symbol is taken as a bare address, which is not read here.
        NonNull::new(*unsafe { self.0.get::<*mut c_void>(name.as_bytes()) }.ok()?)
    }
}

#[cfg(not(any(unix, windows)))]
impl Dylib {
    pub(super) unsafe fn open(path: &Path) -> Result<Self, String> {
        Err(format!("this target cannot load shared libraries such as {}", path.display()))
    }

    pub(super) fn address(self, _: &str) -> Option<NonNull<c_void>> {
        None
    }
}

impl Dylib {
    /// # Safety
    ///
    /// `F` is a function pointer with the symbol's signature.
    pub(super) unsafe fn function<F: Copy>(self, name: &str) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<NonNull<c_void>>()) };
        // SAFETY: the caller's, and the library is never unloaded.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}
