//! The three ways in. No panic leaves them.
//!
//! | The library is | Who calls | The CPU backend is |
//! |---|---|---|
//! | named in `GGML_BACKEND_PATH`, or loaded by the program | ggml or the program | loaded already |
//! | named like a build of the CPU backend, beside the others | ggml, as it scores highest | the best of the others |
//! | preloaded | the system, before `main` | linked to the program, or else loaded later |

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{LazyLock, Mutex, Once};

use crate::ggml::{Api, Level, Object};
use crate::hooks;
use crate::report::Report;
use crate::settings;
use crate::sync::lock;
use crate::system::{self, Library};

/// How the files of ggml's CPU backend are named.
const CPU_FILE: &str = if cfg!(windows) { "ggml-cpu" } else { "libggml-cpu" };

/// ggml names its backends `.so` on macOS too.
const BACKEND_SUFFIX: &str = if cfg!(windows) { ".dll" } else { ".so" };

/// Outscores every build of ggml's CPU backend, if this library is named like one and can stand in for it.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_score() -> c_int {
    let file = system::own_file();
    let score = || match disguise_folder(file.as_deref()) {
        None => 1,
        Some(folder) if best_cpu_in(folder).is_some() => c_int::MAX,
        Some(_) => 0,
    };
    catch_unwind(score).unwrap_or(0)
}

/// Hooks ggml's CPU backend, once, and gives a backend with no devices. If it cannot, it changes nothing, says why, and
/// gives null. In the place of a build of the CPU backend, it gives the best of the others either way.
///
/// # Safety
///
/// No other thread may be using ggml during the first call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_init() -> *mut usize {
    // SAFETY: the caller's promise.
    catch_unwind(|| unsafe { init() }).ok().flatten().unwrap_or(Object::NULL).0
}

/// # Safety
///
/// As for [`ggml_backend_init`].
unsafe fn init() -> Option<Object> {
    /// The build that this library has loaded in its own place. ggml may ask for it again.
    static LOADED: Mutex<Option<Object>> = Mutex::new(None);
    let mut loaded = lock(&LOADED);
    if loaded.is_some() {
        return *loaded;
    }
    let api = Api::find();
    let listed = api.as_ref().and_then(|api| api.as_ref().ok()?.listed_cpu());
    if listed.is_none() {
        // SAFETY: the caller's promise.
        *loaded = disguise_folder(system::own_file().as_deref()).and_then(|folder| unsafe { load_cpu(folder) });
    }
    let cpu = |api: &Api| listed.or(*loaded).or_else(|| api.linked_cpu());
    // SAFETY: the caller's promise.
    let own = api.and_then(|api| unsafe { activate(api, cpu) });
    loaded.or(own)
}

/// Gives the backend with no devices, or says why there is none.
///
/// # Safety
///
/// `cpu` gives ggml's CPU backend, which no other thread is using.
unsafe fn activate(api: Result<Api, String>, cpu: impl FnOnce(&Api) -> Option<Object>) -> Option<Object> {
    // ggml keeps pointers into this library, and may close it.
    static KEPT: Once = Once::new();
    KEPT.call_once(|| _ = system::own_file().and_then(|file| Library::loaded(&file)).map(Library::keep));
    let install = |api: Api| {
        let cpu = cpu(&api).ok_or("ggml has not loaded its CPU backend yet; name the plug-in in GGML_BACKEND_PATH")?;
        // SAFETY: the caller's promise, and the library was just kept.
        unsafe {
            match hooks::installed_in(&api, cpu) {
                Some(registry) => Ok(registry),
                None => hooks::install(api, cpu).map(|()| hooks::empty_registry()),
            }
        }
    };
    let outcome =
        api.and_then(|api| catch_unwind(AssertUnwindSafe(|| install(api))).unwrap_or(Err("it panicked".into())));
    outcome.inspect_err(|reason| refuse(reason)).ok()
}

fn refuse(reason: &str) {
    static REPORT: LazyLock<Report> = LazyLock::new(|| {
        Report::new(std::env::var_os(settings::REPORT).is_some_and(|value| value != "0" && !value.is_empty()))
    });
    let line = format!("not active, because {reason}");
    REPORT.say(Api::find().and_then(Result::ok).as_ref(), Level::Error, &line);
    REPORT.tell_launcher(&line);
}

/// The folder of a file that is named like one of several builds of the CPU backend.
fn disguise_folder(file: Option<&Path>) -> Option<&Path> {
    let file = file.filter(|file| is_cpu_build(file))?;
    file.parent().map(|folder| if folder.as_os_str().is_empty() { Path::new(".") } else { folder })
}

fn is_cpu_build(file: &Path) -> bool {
    let variant = file.file_name().and_then(|name| name.to_str()?.strip_prefix(CPU_FILE)?.strip_suffix(BACKEND_SUFFIX));
    variant.is_some_and(|variant| variant.starts_with('-'))
}

/// Only copies of this library have it, so that none takes another for ggml's.
#[unsafe(no_mangle)]
pub extern "C" fn kernel_ggml_plugin() {}

/// The build that ggml would have chosen: the one with the highest score, or else the one that has no variant.
fn best_cpu_in(folder: &Path) -> Option<Library> {
    // SAFETY: ggml loads these libraries itself, and calls this function of theirs.
    let score = |file: &Path| unsafe {
        let library = Library::open(file)
            .filter(|library| library.function::<extern "C" fn()>("kernel_ggml_plugin").is_none())?;
        Some(library.function::<unsafe extern "C" fn() -> c_int>("ggml_backend_score")?()).filter(|&score| score > 0)
    };
    let folder = std::path::absolute(folder).ok()?;
    let files = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(|file| is_cpu_build(file));
    let best = files.filter_map(|file| Some((score(&file)?, file))).max().map(|(_, file)| file);
    // SAFETY: as above.
    unsafe { Library::open(&best.unwrap_or_else(|| folder.join(format!("{CPU_FILE}{BACKEND_SUFFIX}")))) }
}

/// # Safety
///
/// No other thread is using ggml.
unsafe fn load_cpu(folder: &Path) -> Option<Object> {
    // SAFETY: the signature is that of each of ggml's backends, and the library is kept.
    unsafe { best_cpu_in(folder)?.keep().function::<unsafe extern "C" fn() -> Object>("ggml_backend_init")?() }
        .present()
}

/// A program that links its CPU backend may never read `GGML_BACKEND_PATH`. One that does not link it must.
#[cfg(unix)]
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static START_IF_PRELOADED: extern "C" fn() = {
    fn start() -> Option<()> {
        let (file, preloaded) = (system::own_file()?, std::env::var_os(system::PRELOAD)?);
        preloaded.to_string_lossy().split([':', ' ']).find(|name| Path::new(name).file_name() == file.file_name())?;
        let api = Api::find()?;
        let linked = api.as_ref().ok().map(Api::linked_cpu);
        if linked != Some(None) {
            // SAFETY: a preloaded library starts before `main`, and so before any other thread.
            unsafe { activate(api, |_| linked.flatten()) };
        } else if std::env::var_os("GGML_BACKEND_PATH").is_none() {
            // SAFETY: as above.
            unsafe { std::env::set_var("GGML_BACKEND_PATH", file) };
        }
        Some(())
    }
    extern "C" fn start_if_preloaded() {
        let _ = catch_unwind(start);
    }
    start_if_preloaded
};
