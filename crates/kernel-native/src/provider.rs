//! The provider: a loaded ggml, and what it can do.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use kernel_api::{Error, Format, Kernel, KernelKey, Precision, Provider, ProviderDescriptor, Target};

use crate::descriptor::{self, DESCRIPTOR};
use crate::error::unavailable;
use crate::ffi::{Ggml, INSTRUCTION_SETS, host_has};
use crate::{kernel, search};

/// ggml's CPU backend, as a provider.
///
/// A process holds one ggml, which is never unloaded. Loading runs that library's code, so name only folders that you
/// trust.
#[derive(Clone)]
pub struct Native {
    pub(crate) ggml: &'static Ggml,
}

impl Native {
    /// ggml's arithmetic. It serves requests for the default precision, never those for `exact`.
    pub const PRECISION: Precision = descriptor::PRECISION;

    /// The environment variable that names ggml's folder for [`load`](Self::load).
    pub const FOLDER_VARIABLE: &'static str = "KERNELS_GGML";

    /// Loads ggml from the folder that `KERNELS_GGML` names. Without that variable, it takes the ggml that this crate
    /// has already loaded, or else the first in the system's usual places.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`], with the reason and the remedy, if there is no suitable library.
    pub fn load() -> Result<Self, Error> {
        if let Some(folder) = std::env::var_os(Self::FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            return Self::load_from(folder);
        }
        let ggml = Ggml::loaded().map_or_else(|| Ggml::load(&search::in_usual_places()?), Ok);
        ggml.map(|ggml| Self { ggml }).map_err(unloadable)
    }

    /// Loads ggml from `folder`, or from its `lib` or `bin`.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`], with the reason and the remedy, if the folder holds no suitable library or the process
    /// already holds another ggml.
    pub fn load_from(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let ggml = search::in_folder(folder.as_ref()).and_then(|files| Ggml::load(&files));
        ggml.map(|ggml| Self { ggml }).map_err(unloadable)
    }

    /// ggml's version, such as `0.26.0`.
    pub fn version(&self) -> &str {
        &self.ggml.version
    }

    /// The file of the CPU backend that was loaded.
    pub fn path(&self) -> &Path {
        &self.ggml.backend_path
    }

    /// What the CPU backend was built with, in ggml's words: `AVX2`, `NEON`, `LLAMAFILE` and so on.
    pub fn features(&self) -> &[String] {
        &self.ggml.features
    }

    /// This CPU's vector instructions that the backend was built without. Unless this is empty, ggml runs far below
    /// its real speed.
    pub fn missing_features(&self) -> Vec<&'static str> {
        let wanted = INSTRUCTION_SETS.iter().filter(|set| set.matters_for_speed && host_has(set.name) == Some(true));
        wanted.map(|set| set.name).filter(|name| !self.was_built_with(name)).collect()
    }

    fn was_built_with(&self, name: &str) -> bool {
        self.features().iter().any(|feature| feature == name)
    }

    /// Whether this version of ggml knows `format`.
    pub fn supports(&self, format: Format) -> bool {
        self.ggml.type_of(format).is_ok()
    }
}

impl Provider for Native {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        &DESCRIPTOR
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        let mut keys = DESCRIPTOR.kernels().iter().flat_map(|kernel| kernel.keys(&descriptor::TARGET));
        if !keys.any(|listed| listed == *key) {
            return Err(unavailable(format!("it has no kernel for {key}")));
        }
        self.ggml.type_of(key.format())?;
        Ok(Arc::new(kernel::GgmlKernel::new(self.ggml)))
    }

    fn capabilities_in_use(&self, _: &Target) -> Vec<&'static str> {
        INSTRUCTION_SETS.iter().filter(|set| self.was_built_with(set.name)).filter_map(|set| set.capability).collect()
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Native(ggml {} at {})", self.version(), self.path().display())
    }
}

fn unloadable(reason: String) -> Error {
    unavailable(format!(
        "{reason}. Build ggml with `cargo xtask ggml` or install llama.cpp, and set {} to the folder of its libraries",
        Native::FOLDER_VARIABLE
    ))
}
