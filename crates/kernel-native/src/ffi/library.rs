//! Loading the process's one ggml, and asking what it can do.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock, PoisonError};

use kernel_api::{Error, Format};

use super::api::{Base, Cpu, Feature, Handle, Type};
use super::dylib::Dylib;
use super::features::unrunnable;
use crate::error::unavailable;
use crate::search::Files;

pub(crate) struct Ggml {
    pub(super) base: Base,
    pub(super) cpu: Cpu,
    pub(super) device: Handle,
    /// The buffer type that holds weights in ggml's interleaved layouts, if this build has one.
    pub(super) repacking: Option<Handle>,
    #[cfg(feature = "tools")]
    pub(super) library: Dylib,
    pub(super) max_threads: usize,
    formats: Vec<Format>,
    base_path: PathBuf,
    pub(crate) backend_path: PathBuf,
    pub(crate) version: String,
    pub(crate) features: Vec<String>,
}

// SAFETY: the handles point to statics of a library that is never unloaded, which ggml only reads after making them.
unsafe impl Send for Ggml {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ggml {}

static LOADED: OnceLock<Ggml> = OnceLock::new();

impl Ggml {
    pub(crate) fn loaded() -> Option<&'static Self> {
        LOADED.get()
    }

    /// The system's loader shares libraries by name, so a second version's backend would run on the first one's base.
    pub(crate) fn load(files: &Files) -> Result<&'static Self, String> {
        static LOADING: Mutex<()> = Mutex::new(());
        let _alone = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
        match LOADED.get() {
            Some(ggml) if ggml.base_path == files.base => Ok(ggml),
            Some(ggml) => Err(format!(
                "this process already holds ggml {} from {}, and cannot also load {}",
                ggml.version,
                ggml.base_path.display(),
                files.base.display()
            )),
            None => Self::open(files).map(|ggml| LOADED.get_or_init(|| ggml)),
        }
    }

    fn open(files: &Files) -> Result<Self, String> {
        let lacks = |path: &Path, name| format!("{} is not ggml, or is too old: it has no {name}", path.display());
        // SAFETY: the user named or installed this library as ggml.
        let library = unsafe { Dylib::open(&files.base) }?;
        let base = Base::find(library).map_err(|name| lacks(&files.base, name))?;
        let (backend, backend_path) = best_backend(library, files)?;
        let cpu = Cpu::find(backend).map_err(|name| lacks(backend_path, name))?;

        // SAFETY: the backend runs on this CPU and this base. Its registry has one device, and lives for good.
        let (registry, device, version) = unsafe {
            (base.log_set)(log, null_mut());
            let registry = (cpu.backend_cpu_reg)();
            (registry, (base.backend_reg_dev_get)(registry, 0), text((base.version)()))
        };
        // SAFETY: the registry is the backend's own.
        let features = unsafe { features(&base, registry) };
        Ok(Self {
            // SAFETY: the registry and the device are the backend's own.
            repacking: unsafe { repacking(&base, registry, device) },
            max_threads: max_threads(&features),
            features,
            formats: Format::ALL.iter().copied().filter(|&format| knows(library, &base, format)).collect(),
            base_path: files.base.clone(),
            backend_path: backend_path.to_owned(),
            #[cfg(feature = "tools")]
            library,
            base,
            cpu,
            device,
            version,
        })
    }

    /// The type number of a format that this library knows. Any other number would index past its tables.
    pub(crate) fn type_of(&self, format: Format) -> Result<Type, Error> {
        format
            .gguf_type()
            .filter(|_| self.formats.contains(&format))
            .ok_or_else(|| unavailable(format!("ggml {} does not know {format}; use a newer one", self.version)))
    }
}

/// The build of the CPU backend that suits this CPU best. Plug-ins score themselves, with 0 for one that cannot run.
fn best_backend(base: Dylib, files: &Files) -> Result<(Dylib, &Path), String> {
    let try_one = |path: &Path| {
        // SAFETY: the user named or installed this library as ggml.
        let backend = unsafe { Dylib::open(path) }?;
        // Where a lookup goes on to a library's dependencies, this shows which base the loader gave the backend.
        if backend.address("ggml_init").is_some_and(|address| Some(address) != base.address("ggml_init")) {
            return Err(format!("{} is bound to another ggml-base than {}", path.display(), files.base.display()));
        }
        // SAFETY: a plug-in's score is an `int (void)`, built to run on any CPU.
        let score = unsafe { backend.function::<unsafe extern "C" fn() -> c_int>("ggml_backend_score").map(|f| f()) };
        if score == Some(0) {
            return Err(format!("{} was built for another CPU", path.display()));
        }
        match unrunnable(backend) {
            Some(feature) => Err(format!("{} was built with {feature}, which this CPU lacks", path.display())),
            None => Ok((score.unwrap_or(1), backend)),
        }
    };
    let (mut usable, mut reasons) = (Vec::new(), Vec::new());
    for path in &files.backends {
        match try_one(path) {
            Ok((score, backend)) => usable.push((score, backend, path.as_path())),
            Err(reason) => reasons.push(reason),
        }
    }
    let best = usable.into_iter().min_by_key(|&(score, ..)| std::cmp::Reverse(score));
    best.map(|(_, backend, path)| (backend, path)).ok_or_else(|| reasons.join("; "))
}

/// ggml has room for 512 threads. Without OpenMP they wait for each other by spinning, so more threads than cores
/// would turn a call of microseconds into seconds.
fn max_threads(features: &[String]) -> usize {
    const ROOM: usize = 512;
    if features.iter().any(|feature| feature == "OPENMP") {
        return ROOM;
    }
    std::thread::available_parallelism().map_or(ROOM, usize::from).min(ROOM)
}

/// The name of ggml's function that decodes a row of `format`. F32 needs none.
pub(super) fn decoder_name(format: Format) -> Option<String> {
    let name = if format == Format::F16 {
        "ggml_fp16_to_fp32_row".into()
    } else if format == Format::BF16 {
        "ggml_bf16_to_fp32_row".into()
    } else {
        format!("dequantize_row_{}", format.name().to_lowercase().replace("_k", "_K"))
    };
    (format != Format::F32).then_some(name)
}

/// ggml does not say how many types it has, and asking about one more reads past a table. So the decoder's symbol is
/// the evidence, and only then is the number checked to mean the same blocks.
fn knows(library: Dylib, base: &Base, format: Format) -> bool {
    let Some(number) = format.gguf_type() else { return false };
    decoder_name(format).is_none_or(|name| library.address(&name).is_some())
        // SAFETY: a library with this decoder has a table that reaches its type number.
        && unsafe {
            text((base.type_name)(number)).eq_ignore_ascii_case(format.name())
                && (base.type_size)(number) == format.block_bytes()
                && usize::try_from((base.blck_size)(number)) == Ok(format.block_len())
        }
}

/// Calls one of the backend's optional functions that take a handle and return an array.
///
/// # Safety
///
/// `registry` is the backend's, and the function of that name takes `argument` and returns a `T *`.
unsafe fn optional_list<T>(base: &Base, registry: Handle, name: &CStr, argument: Handle) -> Option<*const T> {
    // SAFETY: the caller's. A null address is `None`.
    unsafe {
        let function: Option<unsafe extern "C" fn(Handle) -> *const T> =
            std::mem::transmute((base.backend_reg_get_proc_address)(registry, name.as_ptr()));
        Some(function?(argument)).filter(|list| !list.is_null())
    }
}

/// # Safety
///
/// `registry` and `device` are the backend's.
unsafe fn repacking(base: &Base, registry: Handle, device: Handle) -> Option<Handle> {
    // SAFETY: the caller's. The list of buffer types ends with a null.
    unsafe {
        let list = optional_list::<Handle>(base, registry, c"ggml_backend_dev_get_extra_bufts", device)?;
        let mut types = (0..).map(|index| *list.add(index)).take_while(|each| !each.is_null());
        types.find(|&each| text((base.backend_buft_name)(each)).contains("REPACK"))
    }
}

/// # Safety
///
/// `registry` is the backend's.
unsafe fn features(base: &Base, registry: Handle) -> Vec<String> {
    // SAFETY: the caller's. The list of features ends with a null name.
    unsafe {
        let list = optional_list::<Feature>(base, registry, c"ggml_backend_get_features", registry);
        let all = list.into_iter().flat_map(|list| (0..).map(move |index| &*list.add(index)));
        let describe = |feature: &Feature| match (text(feature.name), text(feature.value)) {
            (name, value) if value == "1" => name,
            (name, value) => format!("{name}={value}"),
        };
        all.take_while(|feature| !feature.name.is_null()).map(describe).collect()
    }
}

/// # Safety
///
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

/// Takes the place of ggml's logger, which prints a line for every tensor that it repacks.
unsafe extern "C" fn log(_level: c_int, message: *const c_char, _: *mut c_void) {
    // SAFETY: ggml passes a C string.
    let message = unsafe { text(message) };
    tracing::debug!(target: "ggml", "{}", message.trim_end());
}
