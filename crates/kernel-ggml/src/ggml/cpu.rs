//! ggml's CPU backend: where its functions lie, and what they were before the plug-in replaced any.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use super::api::{Api, text};
use super::raw::{Object, Raw};
use super::sketch::Sketch;
use super::slot::Slot;

/// A value of `ggml_status`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub(crate) struct Status(c_int);

impl Status {
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const FAILED: Self = Self(-1);
}

type Name = unsafe extern "C" fn(Object) -> *const c_char;
type Count = unsafe extern "C" fn(Object) -> usize;
type Procedure = unsafe extern "C" fn(Object, *const c_char) -> *const c_void;
type Init = unsafe extern "C" fn(Object, *const c_char) -> Object;
pub(crate) type Supports = unsafe extern "C" fn(Object, *const Raw) -> bool;
/// It throws a C++ exception if it has no memory, which the program may catch.
type Compute = unsafe extern "C-unwind" fn(Object, Object) -> Status;
pub(super) type Optimize = unsafe extern "C" fn(Object, Object);
type Allocate = unsafe extern "C" fn(Object, usize) -> Object;
pub(crate) type Free = unsafe extern "C" fn(Object);

/// A slot, and the function that the CPU backend has there.
#[derive(Clone, Copy)]
pub(crate) struct Method<F> {
    pub(crate) slot: Slot<F>,
    pub(crate) stock: F,
}

impl<F: Copy> Method<F> {
    /// # Safety
    ///
    /// As for [`Slot::find`].
    unsafe fn find(object: Object, marker: Option<usize>, call: impl FnMut()) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::at(Slot::find(object, marker, call)?, object) }
    }

    /// # Safety
    ///
    /// As for [`Slot::get`].
    unsafe fn at(slot: Slot<F>, object: Object) -> Option<Self> {
        // SAFETY: the caller's promise.
        Some(Self { slot, stock: unsafe { slot.get(object) }? })
    }
}

pub(crate) struct Cpu {
    pub(crate) registry: Object,
    pub(crate) name: Method<Name>,
    pub(crate) device_count: Method<Count>,
    pub(crate) procedure: Method<Procedure>,

    pub(crate) device: Object,
    pub(crate) init: Method<Init>,
    pub(crate) supports: Method<Supports>,

    /// In each backend.
    pub(crate) compute: Method<Compute>,
    pub(crate) free: Method<Free>,
    /// Empty in ggml's backend. The scheduler calls it before it gives a graph memory.
    pub(crate) optimize: Option<Slot<Optimize>>,

    pub(crate) buffer_type: Object,
    pub(crate) allocate: Method<Allocate>,
    /// In each buffer.
    pub(crate) free_buffer: Slot<Free>,

    set_threads: unsafe extern "C" fn(Object, c_int),
}

impl Cpu {
    /// Leaves ggml as it found it.
    ///
    /// # Safety
    ///
    /// `registry` is that of ggml's CPU backend, which no other thread is using.
    pub(super) unsafe fn probe(api: &Api, registry: Object) -> Option<Self> {
        let (base, sketch) = (&api.base, Sketch::new(api));
        let (graph, tensor) = (sketch.graph(&[]), sketch.floats("F32", &[1]).ok()?.address());
        let (name, no_options) = (c"ggml_backend_set_n_threads", c"".as_ptr());
        // SAFETY: the caller's promise. Each call is the public function of the slot that is sought, on live objects.
        unsafe {
            let device = (base.backend_reg_dev_get)(registry, 0).present()?;
            let buffer_type = (base.backend_cpu_buffer_type)();
            let new_backend = || (base.backend_dev_init)(device, no_options);
            let new_buffer = || (base.backend_buft_alloc_buffer)(buffer_type, 64);
            let free_backend = |backend| (base.backend_free)(backend);
            let free_buffer = |buffer| (base.backend_buffer_free)(buffer);

            let backend = new_backend().present()?;
            let compute =
                Method::find(backend, Some(graph.0.addr()), || _ = (base.backend_graph_compute)(backend, graph));
            let free = Slot::find_destructor(new_backend, free_backend).and_then(|slot| Method::at(slot, backend));
            let optimize = compute.and_then(|compute| find_optimize(api, backend, compute.slot.index + 1, device));
            free_backend(backend);
            let ask = || _ = (base.backend_reg_get_proc_address)(registry, name.as_ptr());
            Some(Self {
                registry,
                set_threads: api.procedure(registry, name)?,
                name: Method::find(registry, None, || _ = (base.backend_reg_name)(registry))?,
                device_count: Method::find(registry, None, || _ = (base.backend_reg_dev_count)(registry))?,
                procedure: Method::find(registry, Some(name.as_ptr().addr()), ask)?,
                device,
                init: Method::find(device, Some(no_options.addr()), || free_backend(new_backend()))?,
                supports: Method::find(device, Some(tensor.addr()), || {
                    _ = (base.backend_dev_supports_op)(device, tensor)
                })?,
                compute: compute?,
                free: free?,
                optimize,
                buffer_type,
                allocate: Method::find(buffer_type, Some(64), || free_buffer(new_buffer()))?,
                free_buffer: Slot::find_destructor(new_buffer, free_buffer)?,
            })
        }
    }

    /// Lends `work` a backend of ggml's own, with one thread.
    pub(crate) fn with_backend<R>(&self, work: impl FnOnce(Backend<'_>) -> R) -> Option<R> {
        // SAFETY: these are the device's and the backend's own functions, and the backend is freed after its last use.
        unsafe {
            let backend = (self.init.stock)(self.device, ptr::null()).present()?;
            (self.set_threads)(backend, 1);
            let result = work(Backend::new(self, backend));
            (self.free.stock)(backend);
            Some(result)
        }
    }

    /// The names of ggml's own layouts for weights on this CPU, such as `CPU_REPACK`.
    pub(crate) fn extra_buffer_types(&self, api: &Api) -> Vec<&'static str> {
        // SAFETY: the signature is that of `ggml-backend.h`. The list ends with null, and the names are constants.
        unsafe {
            let list = api.procedure::<unsafe extern "C" fn(Object) -> *const Object>(self.registry, Self::EXTRA_TYPES);
            let Some(first) = list.map(|list| list(self.device)).filter(|first| !first.is_null()) else {
                return Vec::new();
            };
            (0..)
                .map_while(|index| (*first.add(index)).present())
                .map(|each| text((api.base.backend_buft_name)(each)))
                .collect()
        }
    }

    pub(crate) const EXTRA_TYPES: &'static std::ffi::CStr = c"ggml_backend_dev_get_extra_bufts";

    /// A registry of this ggml's version that has no devices, which is what it expects of a library that it loads.
    pub(crate) fn empty_registry(&self) -> Object {
        extern "C" fn name(_: Object) -> *const c_char {
            c"kernel-ggml".as_ptr()
        }
        extern "C" fn device_count(_: Object) -> usize {
            0
        }
        extern "C" fn procedure(_: Object, _: *const c_char) -> *const c_void {
            ptr::null()
        }
        let known = 1 + self.name.slot.index.max(self.device_count.slot.index).max(self.procedure.slot.index);
        let empty = Object(vec![0; known + 64].leak().as_mut_ptr());
        // SAFETY: both have that many words. Any optional functions after them stay null.
        unsafe {
            empty.0.copy_from(self.registry.0, known);
            self.name.slot.replace(empty, name);
            self.device_count.slot.replace(empty, device_count);
            self.procedure.slot.replace(empty, procedure);
        }
        empty
    }
}

/// No public function goes straight to this slot. It is the only empty one from `first` on that a scheduler calls, and
/// it gets the scheduler's graph.
///
/// # Safety
///
/// `backend` is one of `device`, which no other thread is using.
unsafe fn find_optimize(api: &Api, backend: Object, first: usize, device: Object) -> Option<Slot<Optimize>> {
    type New = unsafe extern "C" fn(*const Object, *const Object, c_int, usize, bool, bool) -> Object;
    let sketch = Sketch::new(api);
    let values = sketch.floats("F32", &[1]).ok()?;
    let products = [(); 3].map(|()| sketch.mul_mat(values, values)).into_iter().collect::<Result<Vec<_>, _>>().ok()?;
    // SAFETY: the signatures are those of `ggml-backend.h`. A backend holds its device after its functions. The
    // scheduler keeps the graph that it passed until it is freed.
    unsafe {
        let new: New = api.library.function("ggml_backend_sched_new")?;
        let reserve: unsafe extern "C" fn(Object, Object) -> bool =
            api.library.function("ggml_backend_sched_reserve")?;
        let free: Free = api.library.function("ggml_backend_sched_free")?;
        let scheduler = new(&backend, ptr::null(), 1, 64, false, false).present()?;
        let graph = sketch.graph(&products);
        let found = Slot::find_empty(backend, first, device, || _ = reserve(scheduler, graph));
        let is_graph = |part: Object| {
            part.0.addr() > u16::MAX.into()
                && part.0.is_aligned()
                && (api.base.graph_n_nodes)(part) == products.len() as c_int
        };
        let slot = found.filter(|&(_, argument)| is_graph(argument)).map(|(slot, _)| slot);
        free(scheduler);
        slot
    }
}

/// One of ggml's CPU backends, which only its holder is using.
#[derive(Clone, Copy)]
pub(crate) struct Backend<'a> {
    cpu: &'a Cpu,
    object: Object,
}

impl<'a> Backend<'a> {
    /// # Safety
    ///
    /// `object` is a backend of this CPU device, and no other thread uses it while the result lives.
    pub(crate) unsafe fn new(cpu: &'a Cpu, object: Object) -> Self {
        Self { cpu, object }
    }

    /// Computes a graph with ggml's own function.
    ///
    /// # Safety
    ///
    /// The graph's tensors are allocated, and nothing else is using those that it writes.
    pub(crate) unsafe fn compute(self, graph: Object) -> Status {
        // SAFETY: the caller's promise.
        unsafe { (self.cpu.compute.stock)(self.object, graph) }
    }
}
