//! The functions that take the place of ggml's own, in the tables of its CPU backend. Each passes the call on.
//!
//! | Slot | Why |
//! |---|---|
//! | the device's `init_backend` | to give each new backend the next three |
//! | a backend's `graph_optimize` | to bring nodes together before they have memory |
//! | a backend's `graph_compute` | to run the engine |
//! | a backend's `free` | to drop its session |
//! | the registry's `get_proc_address` | to keep weights out of ggml's own layouts, and to hear of `use_ref` |
//! | the buffer type's `alloc_buffer` | to drop prepared copies if the program needs their memory |
//! | a mapped buffer's `free_buffer` | to drop its prepared copies |
//! | a BLAS device's `supports_op` | to keep large batches, which it would take |

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, Mutex, OnceLock};

use kernel_dispatch::available_memory;

use crate::engine::{Engine, Session};
use crate::ggml::{Api, Backend, Cpu, Graph, Host, Level, Object, Raw, Sketch, Status, Supports, Tensor};
use crate::report::Report;
use crate::settings::Settings;
use crate::sync::lock;
use crate::system;
use crate::weights::Weights;

/// A name that only a CPU backend with a plug-in answers to.
const MARK: &CStr = c"kernel_ggml_active";
const USE_REFERENCE: &CStr = c"ggml_backend_cpu_set_use_ref";

/// Smaller buffers fit in the room that preparing leaves.
const LARGE_BUFFER: usize = 16 << 20;

static PLUGIN: OnceLock<Plugin> = OnceLock::new();

struct Plugin {
    engine: Engine,
    settings: Settings,
    backends: Mutex<HashMap<Object, Arc<Mutex<BackendState>>>>,
}

#[derive(Default)]
struct BackendState {
    session: Session,
    /// The program wants ggml's plainest code, to compare others with.
    uses_reference: bool,
}

fn plugin() -> &'static Plugin {
    PLUGIN.get().expect("it is set before any hook")
}

/// The registry with no devices of another copy of this library, if one has hooked this CPU backend.
///
/// # Safety
///
/// `registry` is a backend's.
pub(crate) unsafe fn installed_in(api: &Api, registry: Object) -> Option<Object> {
    // SAFETY: the caller's promise, and the signature is that of `empty_registry`.
    unsafe { api.procedure::<extern "C" fn() -> Object>(registry, MARK) }.map(|empty_registry| empty_registry())
}

/// What ggml is to list for this library, once it is installed.
pub(crate) extern "C" fn empty_registry() -> Object {
    static EMPTY: OnceLock<Object> = OnceLock::new();
    *EMPTY.get_or_init(|| plugin().engine.host.cpu.empty_registry())
}

/// Hooks ggml's CPU backend and says so. After an error, which says why not, nothing has changed.
///
/// # Safety
///
/// `registry` is that of ggml's CPU backend, which no other thread is using. This library stays loaded.
pub(crate) unsafe fn install(api: Api, registry: Object) -> Result<(), String> {
    let settings = Settings::read(|name| std::env::var_os(name))?;
    // SAFETY: the caller's promise.
    let host = unsafe { Host::probe(api, registry) }?;
    let engine = Engine::new(host, Weights::new(free_buffer), Report::new(settings.reports), settings.estimates)?;
    PLUGIN.set(Plugin { engine, settings, backends: Mutex::default() }).map_err(|_| "it serves another CPU backend")?;

    let Plugin { engine, settings, .. } = plugin();
    announce(engine, settings);
    if settings.reports || settings.estimates.is_some() {
        system::at_exit(print_times);
    }
    let cpu = &engine.host.cpu;
    // SAFETY: each slot was found in that object, and the caller's promise.
    unsafe {
        cpu.init.slot.replace(cpu.device, init_backend);
        cpu.procedure.slot.replace(cpu.registry, procedure);
        cpu.allocate.slot.replace(cpu.buffer_type, allocate);
    }
    Ok(())
}

fn announce(engine: &Engine, settings: &Settings) {
    let weights = if settings.prepares == Some(false) { "mapped" } else { "prepared" };
    let line = format!("active on tier {}, with {weights} weights", engine.tier());
    engine.say(Level::Info, &line);
    engine.report.tell_launcher(&line);
    for (operation, reason) in engine.refusals() {
        engine
            .say(Level::Warning, &format!("{operation} stays with ggml, as the plug-in cannot vouch for it: {reason}"));
    }
    let own_types = engine.host.cpu.extra_buffer_types(&engine.host.api);
    for name in own_types.into_iter().filter(|&name| name != "CPU_REPACK" && engine.takes_products()) {
        let advice = "which may be faster on this CPU; `kernels compare` times both";
        engine.say(Level::Warning, &format!("it takes the place of ggml's {name} kernels, {advice}"));
    }
}

extern "C" fn print_times() {
    plugin().engine.print_times();
}

/// # Safety
///
/// ggml calls this and each function below as it would the one that was in its slot.
unsafe extern "C" fn init_backend(device: Object, options: *const c_char) -> Object {
    let Plugin { engine, settings, backends } = plugin();
    let cpu = &engine.host.cpu;
    // SAFETY: ggml's arguments are passed on.
    let backend = unsafe { (cpu.init.stock)(device, options) };
    if backend != Object::NULL {
        // Other devices may have been loaded after the plug-in.
        keep_products_from_blas(engine);
        engine.weights.set_prepares(settings.prepares.unwrap_or_else(|| !a_gpu_takes_large_batches(engine)));
        lock(backends).insert(backend, Arc::default());
        // SAFETY: the backend is new, and of the kind in which the slots were found.
        unsafe {
            cpu.compute.slot.replace(backend, compute);
            cpu.free.slot.replace(backend, free_backend);
            cpu.optimize.map(|slot| slot.replace(backend, optimize));
        }
    }
    backend
}

unsafe extern "C" fn free_backend(backend: Object) {
    let state = lock(&plugin().backends).remove(&backend);
    drop(state);
    // SAFETY: ggml's argument is passed on.
    unsafe { (plugin().engine.host.cpu.free.stock)(backend) };
}

fn state_of(backend: Object) -> Option<Arc<Mutex<BackendState>>> {
    lock(&plugin().backends).get(&backend).cloned()
}

unsafe extern "C" fn optimize(_: Object, graph: Object) {
    let engine = &plugin().engine;
    // SAFETY: the scheduler lends the graph, for its nodes to be put in another order.
    engine.reorder(&mut unsafe { Graph::new(&engine.host, graph) });
}

/// ggml's exceptions pass through it.
unsafe extern "C-unwind" fn compute(backend: Object, graph: Object) -> Status {
    let (engine, state) = (&plugin().engine, state_of(backend).unwrap_or_default());
    let mut state = lock(&state);
    // SAFETY: ggml demands of its caller that the graph is allocated, and that it and the backend are not shared.
    let (backend, mut graph) = unsafe { (Backend::new(&engine.host.cpu, backend), Graph::new(&engine.host, graph)) };
    if state.uses_reference {
        return graph.compute(backend);
    }
    engine.compute(&mut state.session, &mut graph, backend)
}

unsafe extern "C" fn procedure(registry: Object, name: *const c_char) -> *const c_void {
    extern "C" fn no_extra_types(_: Object) -> *const Object {
        static END: Object = Object::NULL;
        &raw const END
    }
    let engine = &plugin().engine;
    // SAFETY: ggml's arguments are passed on, and the name is a C string.
    let (stock, name) = unsafe { ((engine.host.cpu.procedure.stock)(registry, name), CStr::from_ptr(name)) };
    if name == MARK {
        empty_registry as *const c_void
    } else if name == Cpu::EXTRA_TYPES && engine.takes_products() {
        no_extra_types as *const c_void
    } else if name == USE_REFERENCE && !stock.is_null() {
        use_reference as *const c_void
    } else {
        stock
    }
}

unsafe extern "C" fn use_reference(backend: Object, uses_reference: bool) {
    if let Some(state) = state_of(backend) {
        lock(&state).uses_reference = uses_reference;
    }
    let cpu = &plugin().engine.host.cpu;
    // SAFETY: this function is offered only if ggml has its own, whose signature it shares.
    unsafe {
        let stock = (cpu.procedure.stock)(cpu.registry, USE_REFERENCE.as_ptr());
        std::mem::transmute::<*const c_void, unsafe extern "C" fn(Object, bool)>(stock)(backend, uses_reference);
    }
}

/// Without the plug-in, the memory of the prepared copies would be the file's cache, which the system takes back.
unsafe extern "C" fn allocate(buffer_type: Object, bytes: usize) -> Object {
    let engine = &plugin().engine;
    let give_up = |bytes| {
        let had_copies = engine.weights.give_up(bytes);
        if had_copies {
            engine.warn_of_memory();
        }
        had_copies
    };
    // Linux grants more than it has, and ends the process later. Twice the size leaves room for what comes with it.
    if let Some(available) = (bytes >= LARGE_BUFFER).then(available_memory).flatten()
        && let lacking @ 1.. = (bytes as u64).saturating_mul(2).saturating_sub(available)
    {
        give_up(usize::try_from(lacking).unwrap_or(usize::MAX));
    }
    loop {
        // SAFETY: ggml's arguments are passed on.
        let buffer = unsafe { (engine.host.cpu.allocate.stock)(buffer_type, bytes) };
        if buffer != Object::NULL || !give_up(bytes) {
            return buffer;
        }
    }
}

unsafe extern "C" fn free_buffer(buffer: Object) {
    if let Some(free) = plugin().engine.weights.forget(buffer) {
        // SAFETY: ggml's argument is passed on.
        unsafe { free(buffer) };
    }
}

/// The `supports_op` that the BLAS device had.
static BLAS_SUPPORTS: OnceLock<Supports> = OnceLock::new();

/// BLAS is slower than the kernels, and would give a token other bits in a large batch than in a small one.
fn keep_products_from_blas(engine: &Engine) {
    let slot = engine.host.cpu.supports.slot;
    for (device, _) in engine.host.api.devices().into_iter().filter(|(_, name)| name == "BLAS") {
        // SAFETY: all devices have one layout. Another thread that reads the slot meanwhile gets either function.
        unsafe {
            if slot.get(device).is_some_and(|stock| BLAS_SUPPORTS.set(stock).is_ok()) {
                slot.replace(device, blas_supports);
            }
        }
    }
}

unsafe extern "C" fn blas_supports(device: Object, node: *const Raw) -> bool {
    let engine = &plugin().engine;
    // SAFETY: ggml's arguments are passed on, and the node lasts for the call.
    unsafe {
        BLAS_SUPPORTS.get().is_some_and(|stock| stock(device, node))
            && !Tensor::new(&engine.host, node).is_some_and(|node| engine.would_take(node))
    }
}

/// Such a device reads the file's bytes for each prompt, so with copies beside them a model would be in memory twice.
fn a_gpu_takes_large_batches(engine: &Engine) -> bool {
    let api = &engine.host.api;
    let takes_one = |&(device, _): &(Object, String)| {
        let sketch = Sketch::new(api);
        let batch =
            sketch.floats("F32", &[32, 512]).and_then(|rows| sketch.mul_mat(sketch.floats("F32", &[32, 32])?, rows));
        // SAFETY: the device is listed, and the node is live.
        batch.is_ok_and(|batch| unsafe { (api.base.backend_dev_offload_op)(device, batch.address()) })
    };
    let found = api.devices().into_iter().filter(|(device, _)| *device != engine.host.cpu.device).find(takes_one);
    found
        .inspect(|(_, name)| {
            engine.say(Level::Info, &format!("weights stay mapped, as {name} reads them for large batches"))
        })
        .is_some()
}
