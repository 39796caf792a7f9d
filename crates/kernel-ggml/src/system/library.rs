//! Shared libraries. ggml's are looked up among those that are loaded, since a program may keep their symbols local.

use std::collections::HashSet;
use std::ffi::c_void;
use std::path::Path;

use super::os;

/// Keeps a library loaded until it is dropped.
pub(crate) struct Library(libloading::Library);

impl Library {
    /// Loads a library as ggml does.
    ///
    /// # Safety
    ///
    /// Its initialisers run.
    pub(crate) unsafe fn open(path: &Path) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { os::open(path) }.map(Self)
    }

    /// A library that is loaded already.
    pub(crate) fn loaded(path: &Path) -> Option<Self> {
        os::reopen(path).map(Self)
    }

    /// A library for each definition of `symbol` in the process. The program itself counts as one.
    pub(crate) fn exporting(symbol: &str) -> Vec<Self> {
        let mut definitions = HashSet::new();
        let libraries = os::loaded_files().into_iter().filter_map(|file| Self::loaded(&file));
        libraries.filter(|library| library.address(symbol).is_some_and(|address| definitions.insert(address))).collect()
    }

    /// Keeps the library loaded for good.
    pub(crate) fn keep(self) -> &'static Self {
        Box::leak(Box::new(self))
    }

    fn address(&self, name: &str) -> Option<*mut c_void> {
        // SAFETY: the symbol is taken as a bare address, which is not read here.
        Some(*unsafe { self.0.get::<*mut c_void>(name.as_bytes()) }.ok()?).filter(|address| !address.is_null())
    }

    /// # Safety
    ///
    /// `F` is a function pointer with the symbol's signature, and is not called once the library is unloaded.
    pub(crate) unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the caller's promise.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}
