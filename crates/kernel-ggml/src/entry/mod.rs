//! The functions that ggml and the shim call. No panic leaves them.

mod shim;

use std::ffi::c_void;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicPtr;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{ptr, slice};

use crate::ffi::{Arena, Node, Tensor, Thread, Weight, together};
use crate::operations;
use crate::plugin::Plugin;

static PLUGIN: OnceLock<Plugin> = OnceLock::new();

/// Mirrors `shim/boundary.h`.
#[repr(C)]
struct Callbacks {
    places: extern "C" fn(&Node, usize) -> bool,
    plan: extern "C" fn(&Node) -> bool,
    compute: unsafe extern "C" fn(&Node, &Thread) -> bool,
    arena_new: extern "C" fn(usize) -> Option<Box<Arena>>,
    arena_free: extern "C" fn(Box<Arena>),
    arena_base: extern "C" fn(&Arena) -> *mut u8,
    arena_clear: unsafe extern "C" fn(&Arena, u8),
    weight_size: extern "C" fn(&Tensor, usize) -> usize,
    weight_new: unsafe extern "C" fn(&Arena, &Tensor, usize) -> *const Weight,
    weight_write: unsafe extern "C" fn(&Weight, *const u8, usize, usize),
    weight_read: unsafe extern "C" fn(&Weight, *mut u8, usize, usize),
    weight_in_file_order: extern "C" fn(&Weight) -> *mut u8,
    reports: bool,
}

/// Joins ggml's CPU backend, once, and gives a backend with no devices. If it cannot, it changes nothing, says why in
/// ggml's log, and gives null.
///
/// # Safety
///
/// No other thread may be using ggml's CPU backend during the first call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_init() -> *mut c_void {
    // It stays null after a failure, so that a call that came before ggml was loaded can be made again.
    static BACKEND: Mutex<AtomicPtr<c_void>> = Mutex::new(AtomicPtr::new(ptr::null_mut()));
    let mut guard = BACKEND.lock().unwrap_or_else(PoisonError::into_inner);
    let backend = guard.get_mut();
    if backend.is_null() {
        // SAFETY: the caller's promise, and the lock.
        match catch_unwind(|| unsafe { start() }).unwrap_or_else(|_| Err("it panicked".to_owned())) {
            Ok(started) => *backend = started,
            Err(reason) => shim::log(true, &format!("kernel-ggml: not active, because {reason}")),
        }
    }
    *backend
}

/// Programs that link their CPU backend may never read `GGML_BACKEND_PATH`, and need `LD_PRELOAD` instead.
#[cfg(all(target_os = "linux", not(test)))]
#[used]
#[unsafe(link_section = ".init_array")]
static START_IF_PRELOADED: extern "C" fn() = {
    extern "C" fn start_if_preloaded() {
        if std::env::var("LD_PRELOAD").is_ok_and(|files| files.contains("libkernel_ggml")) {
            // SAFETY: a preloaded library starts before `main`.
            unsafe { ggml_backend_init() };
        }
    }
    start_if_preloaded
};

/// # Safety
///
/// No other thread may be here, or be using ggml's CPU backend.
unsafe fn start() -> Result<*mut c_void, String> {
    let plugin = Plugin::new()?;
    let plugin = PLUGIN.get_or_init(|| plugin);
    let callbacks = Callbacks {
        places,
        plan,
        compute,
        arena_new,
        arena_free,
        arena_base,
        arena_clear,
        weight_size,
        weight_new,
        weight_write,
        weight_read,
        weight_in_file_order,
        reports: plugin.settings.reports,
    };
    // SAFETY: the caller's promise.
    let backend = unsafe { shim::install(ptr::from_ref(&callbacks).cast()) }?;
    shim::log(false, &format!("kernel-ggml: {}", plugin.banner()));
    Ok(backend)
}

/// ggml has no way for an operation or a copy to fail. As it does for its own, this says why and ends the process.
fn or_abort<T>(what: impl Display, work: impl FnOnce(&'static Plugin) -> Result<T, kernel_dispatch::Error>) -> T {
    let reason = match catch_unwind(AssertUnwindSafe(|| work(PLUGIN.get().expect("set before the shim is installed"))))
    {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it panicked".to_owned(),
    };
    shim::log(true, &format!("kernel-ggml: {what} failed: {reason}"));
    std::process::abort()
}

extern "C" fn places(node: &Node, source: usize) -> bool {
    or_abort(node, |plugin| Ok(plugin.places(node, source)))
}

extern "C" fn plan(node: &Node) -> bool {
    or_abort(node, |plugin| Ok(plugin.plan(node)))
}

/// # Safety
///
/// Every thread of the pool calls this for the node that ggml is computing, and then passes ggml's barrier.
unsafe extern "C" fn compute(node: &Node, thread: &Thread) -> bool {
    or_abort(node, |plugin| {
        if operations::check(node).is_err() {
            return Ok(false);
        }
        // SAFETY: the node is being computed, and only the first thread runs this closure.
        together(thread, || plugin.run(node, unsafe { node.memory() }?)).unwrap_or(Ok(()))?;
        Ok(true)
    })
}

extern "C" fn arena_new(bytes: usize) -> Option<Box<Arena>> {
    or_abort("allocating a buffer", |_| Ok(Arena::new(bytes).ok().map(Box::new)))
}

extern "C" fn arena_free(_: Box<Arena>) {}

extern "C" fn arena_base(arena: &Arena) -> *mut u8 {
    arena.base()
}

/// # Safety
///
/// As for [`Arena::clear`].
unsafe extern "C" fn arena_clear(arena: &Arena, value: u8) {
    // SAFETY: the caller's promise.
    or_abort("clearing a buffer", |_| unsafe { arena.clear(value) });
}

extern "C" fn weight_size(tensor: &Tensor, file_bytes: usize) -> usize {
    or_abort("sizing a tensor", |plugin| tensor.layout(file_bytes).size(&plugin.dispatcher))
}

/// # Safety
///
/// As for [`Arena::add`].
unsafe extern "C" fn weight_new(arena: &Arena, tensor: &Tensor, file_bytes: usize) -> *const Weight {
    // SAFETY: the caller's promise.
    or_abort("placing a tensor", |plugin| unsafe {
        arena.add(tensor.address(), tensor.layout(file_bytes), &plugin.dispatcher)
    })
}

/// # Safety
///
/// `data` has `size` bytes, and see [`Weight::write`].
unsafe extern "C" fn weight_write(weight: &Weight, data: *const u8, offset: usize, size: usize) {
    // SAFETY: the caller's promise.
    or_abort("loading a tensor", |plugin| unsafe {
        weight.write(slice::from_raw_parts(data, size), offset, &plugin.dispatcher)
    });
}

/// # Safety
///
/// `data` has room for `size` bytes, and see [`Weight::read`].
unsafe extern "C" fn weight_read(weight: &Weight, data: *mut u8, offset: usize, size: usize) {
    // SAFETY: the caller's promise. The bytes are initialised before a slice is made of them.
    or_abort("reading a tensor", |_| unsafe {
        data.write_bytes(0, size);
        weight.read(slice::from_raw_parts_mut(data, size), offset)
    });
}

extern "C" fn weight_in_file_order(weight: &Weight) -> *mut u8 {
    or_abort("copying a tensor for ggml", |_| weight.in_file_order())
}
