//! Calling ggml and llama.cpp by name.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::LazyLock;

use libloading::Library;

pub type Pointer = *mut c_void;

pub const NULL: Pointer = ptr::null_mut();

/// `call!(name(arguments) -> Result)`. The arguments must have the types of the function's header.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?) $(-> $result:ty)?) => {{
        let address = $crate::ggml::symbol(stringify!($name)).expect(stringify!($name));
        call!(@at address, $name($($argument),*) $(-> $result)?)
    }};
    (@at $address:expr, $name:ident($($argument:expr),*) $(-> $result:ty)?) => {{
        // SAFETY: each test gives the types of the function's header, and live objects.
        #[allow(unused_unsafe)]
        let function: extern "C" fn($(call!(@any $argument)),*) $(-> $result)? = unsafe { $crate::ggml::cast($address) };
        function($($argument),*)
    }};
    (@any $argument:expr) => { _ };
}

/// # Safety
///
/// `F` is the signature of the function at the address.
pub unsafe fn cast<F>(address: Pointer) -> F {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&address) }
}

fn variable(name: &str) -> PathBuf {
    let path = std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set; .ci/plugin sets it"));
    std::path::absolute(path).unwrap()
}

pub fn folder() -> PathBuf {
    variable("KERNELS_LLAMA")
}

pub fn plugin() -> PathBuf {
    variable("KERNELS_PLUGIN")
}

/// The folder's files whose names start so.
pub fn files(start: &str) -> impl Iterator<Item = PathBuf> {
    let entries = folder().read_dir().unwrap().map(Result::unwrap);
    entries.filter(move |entry| entry.file_name().as_bytes().starts_with(start.as_bytes())).map(|entry| entry.path())
}

/// With local symbols, as Python and Node load them.
static LIBRARIES: LazyLock<[Library; 3]> = LazyLock::new(|| {
    // SAFETY: these are llama.cpp's libraries.
    ["libggml-base.", "libggml.", "libllama."].map(|name| unsafe { Library::new(files(name).min().unwrap()) }.unwrap())
});

pub fn symbol(name: &str) -> Option<Pointer> {
    // SAFETY: it is taken as a bare address.
    LIBRARIES.iter().find_map(|library| Some(*unsafe { library.get::<Pointer>(name.as_bytes()) }.ok()?))
}

pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

/// Loads ggml's own backends, as llama.cpp does.
pub fn start() {
    if call!(ggml_backend_reg_count() -> usize) == 0 {
        call!(ggml_backend_load_all_from_path(c_path(&folder()).as_ptr()));
    }
}

/// Gives whether ggml accepted it.
pub fn load_plugin() -> bool {
    !call!(ggml_backend_load(c_path(&plugin()).as_ptr()) -> Pointer).is_null()
}

/// A function of the CPU backend's.
pub fn procedure(name: &CStr) -> Option<Pointer> {
    let registry = call!(ggml_backend_reg_by_name(c"CPU".as_ptr()) -> Pointer);
    Some(call!(ggml_backend_reg_get_proc_address(registry, name.as_ptr()) -> Pointer)).filter(|found| !found.is_null())
}

/// A CPU backend.
#[derive(Clone, Copy)]
pub struct Backend(pub Pointer);

impl Backend {
    pub fn new(threads: i32) -> Self {
        let backend = call!(ggml_backend_init_by_name(c"CPU".as_ptr(), ptr::null::<c_char>()) -> Pointer);
        let set_threads = procedure(c"ggml_backend_set_n_threads").unwrap();
        call!(@at set_threads, set_threads(backend, threads));
        Self(backend)
    }
}

/// ggml alone, and with the plug-in.
pub struct Backends {
    pub stock: Backend,
    pub ours: Backend,
}

impl Backends {
    pub fn new() -> Self {
        start();
        let stock = Backend::new(1);
        assert!(load_plugin());
        Self { stock, ours: Backend::new(2) }
    }
}
