//! Choosing a dispatcher's providers, device, threads and strictness.

use std::fmt;
use std::sync::Arc;

use kernel_api::{Device, Error, Executor, Kernel, KernelKey, Precision, Provider, ProviderDescriptor, Registration};

use crate::search::Strictness;
use crate::table::{KernelInfo, Rejection, Table};
use crate::{Dispatcher, Scalar, trace};

/// The environment variable that caps the tier when the builder does not.
const MAX_TIER_VARIABLE: &str = "KERNELS_MAX_TIER";

/// Sets up a [`Dispatcher`]. It starts with only the reference kernel, this CPU, and a thread for each core.
#[derive(Default)]
#[must_use]
pub struct Builder {
    providers: Vec<(Box<dyn Provider>, i32)>,
    kernels: Vec<KernelInfo>,
    device: Option<Device>,
    masked: Vec<String>,
    max_tier: Option<String>,
    executor: Option<Arc<dyn Executor>>,
    precision: Precision,
    strictness: Strictness,
}

impl Builder {
    /// Installs the scalar provider, and the simd provider if its feature is on, unless they are installed already.
    pub fn default_providers(self) -> Self {
        self.install_missing(built_in_providers())
    }

    /// Installs every provider that is linked into the program and has called
    /// [`register_provider!`](crate::register_provider), unless it is installed already.
    pub fn discover(self) -> Self {
        self.install_missing(Registration::providers())
    }

    fn install_missing(mut self, providers: Vec<Box<dyn Provider>>) -> Self {
        for provider in providers {
            let descriptor = provider.descriptor();
            if self.providers.iter().all(|(other, _)| other.descriptor().name() != descriptor.name()) {
                self.providers.push((provider, descriptor.priority()));
            }
        }
        self
    }

    /// Installs a provider at its own priority, in place of any with the same name.
    pub fn install(self, provider: impl Provider + 'static) -> Self {
        let priority = provider.descriptor().priority();
        self.install_at(provider, priority)
    }

    /// Installs a provider at another priority, in place of any with the same name. Scalar has 0, and simd 50.
    pub fn install_at(mut self, provider: impl Provider + 'static, priority: i32) -> Self {
        self.providers.retain(|(other, _)| other.descriptor().name() != provider.descriptor().name());
        self.providers.push((Box::new(provider), priority));
        self
    }

    /// Adds one kernel, whose provider is shown as `custom`. Between equals, the one registered last wins.
    pub fn register(mut self, key: KernelKey, priority: i32, kernel: impl Kernel + 'static) -> Self {
        self.kernels.push(KernelInfo::custom(key, priority, Arc::new(kernel)));
        self
    }

    /// Chooses kernels for this device, rather than for [`Device::host`].
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Hides a capability of the device, such as `"avx2"`, so that no kernel that requires it is chosen.
    pub fn mask(mut self, capability: &str) -> Self {
        self.masked.push(capability.to_owned());
        self
    }

    /// Drops a provider's targets above the one with this name, such as `"avx2"`. Without this option, the
    /// environment variable `KERNELS_MAX_TIER` gives the name.
    pub fn max_tier(self, target: &str) -> Self {
        Self { max_tier: Some(target.to_owned()), ..self }
    }

    /// Uses up to this many threads, the caller's included, in place of any executor. It never uses more than one for
    /// each core, which 0 asks for: more would only take turns. For an exact count, pass a `Pool` as the executor.
    /// WebAssembly always has one thread.
    pub fn threads(self, threads: usize) -> Self {
        Self { executor: Some(own_threads(threads)), ..self }
    }

    /// Uses the caller's threads, and starts none.
    pub fn executor(self, executor: impl Executor + 'static) -> Self {
        Self { executor: Some(Arc::new(executor)), ..self }
    }

    /// Sets the arithmetic for quantised weights.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Turns slow paths into errors.
    pub fn strictness(self, strictness: Strictness) -> Self {
        Self { strictness, ..self }
    }

    /// Asks the providers for the kernels that the device allows.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownTier`] if the tier cap names no target of an installed or built-in provider. A provider that is
    /// unavailable is no error: [`Dispatcher::plan`] gives its reason.
    pub fn build(self) -> Result<Dispatcher, Error> {
        let cap = self.cap()?;
        Ok(self.build_capped(cap))
    }

    /// The target that the option or the environment names.
    pub(crate) fn cap(&self) -> Result<Option<&'static str>, Error> {
        let variable = || std::env::var_os(MAX_TIER_VARIABLE).filter(|name| !name.is_empty());
        let Some(name) = self.max_tier.clone().or_else(|| Some(variable()?.to_string_lossy().into_owned())) else {
            return Ok(None);
        };
        // The variable is set for a whole program, in which some dispatchers may lack the provider that it is for.
        let (built_in, mut known) = (built_in_providers(), Vec::new());
        let providers = built_in.iter().chain(self.providers.iter().map(|(provider, _)| provider));
        for target in providers.flat_map(|provider| provider.descriptor().targets()) {
            if target.name().eq_ignore_ascii_case(&name) {
                return Ok(Some(target.name()));
            } else if !known.contains(&target.name()) {
                known.push(target.name());
            }
        }
        Err(Error::UnknownTier { name, known })
    }

    pub(crate) fn build_capped(self, cap: Option<&'static str>) -> Dispatcher {
        let device = self.masked.iter().fold(self.device.unwrap_or_else(Device::host), |all, name| all.without(name));
        let mut kernels = self.kernels;
        kernels.reverse();
        for kernel in &mut kernels {
            if let Some(rejection) = Rejection::by_device(&device, kernel.key()) {
                kernel.reject(rejection);
            }
        }
        for (provider, priority) in &self.providers {
            enumerate(&**provider, *priority, &device, cap, &mut kernels);
        }
        let executor = self.executor.unwrap_or_else(|| own_threads(0));
        Dispatcher::assemble(Table::new(kernels, device, cap), executor, self.precision, self.strictness)
    }
}

/// Lists each of a provider's keys, with its kernel or the reason why there is none.
fn enumerate(
    provider: &dyn Provider,
    priority: i32,
    device: &Device,
    cap: Option<&'static str>,
    all: &mut Vec<KernelInfo>,
) {
    let descriptor: &ProviderDescriptor = provider.descriptor();
    let ceiling = descriptor.targets().iter().find(|target| Some(target.name()) == cap);
    for target in descriptor.targets() {
        let mut keys = descriptor.kernels().iter().flat_map(|kernel| kernel.keys(target)).peekable();
        let capped = ceiling.filter(|ceiling| target.tier() > ceiling.tier());
        let excluded = keys.peek().and_then(|key| Rejection::by_device(device, key));
        let excluded = excluded.or(capped.map(|ceiling| Rejection::AboveCap(ceiling.name())));
        let mut traced = false;
        all.extend(keys.map(|key| {
            let kernel = match &excluded {
                Some(rejection) => Err(rejection.clone()),
                None => provider.kernel(&key).map_err(|error| {
                    if !std::mem::replace(&mut traced, true) {
                        trace::target_unavailable(descriptor.name(), target.name(), &error);
                    }
                    Rejection::Unavailable(error.to_string())
                }),
            };
            KernelInfo::provided(key, descriptor.name(), priority, target, kernel)
        }));
    }
}

fn built_in_providers() -> Vec<Box<dyn Provider>> {
    vec![
        Box::new(Scalar),
        #[cfg(feature = "simd")]
        Box::new(crate::Simd),
    ]
}

#[cfg(not(target_family = "wasm"))]
fn own_threads(threads: usize) -> Arc<dyn Executor> {
    Arc::new(crate::Pool::new(threads.min(crate::pool::cores())))
}

#[cfg(target_family = "wasm")]
fn own_threads(_: usize) -> Arc<dyn Executor> {
    Arc::new(kernel_api::Serial)
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let providers: Vec<_> = self.providers.iter().map(|(provider, _)| provider.descriptor().name()).collect();
        f.debug_struct("Builder").field("providers", &providers).field("kernels", &self.kernels).finish_non_exhaustive()
    }
}
