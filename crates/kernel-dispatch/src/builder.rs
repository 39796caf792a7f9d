//! Choosing a dispatcher's providers, device, threads and strictness.

use std::fmt;
use std::sync::Arc;

use kernel_api::{
    Capabilities, Device, Error, Executor, Kernel, KernelKey, Placement, Precision, Provider, Registration,
};
use kernel_scalar::Scalar;

use crate::cap::TierCap;
use crate::dispatcher::Dispatcher;
use crate::search::Strictness;
use crate::table::{KernelInfo, Rejection, Table};
use crate::trace;

/// The environment variable that caps the tier when the builder does not.
const MAX_TIER_VARIABLE: &str = "KERNELS_MAX_TIER";

impl Dispatcher {
    /// The scalar and simd providers, and a thread for each physical performance core, started when a call first
    /// needs it.
    ///
    /// The environment variable `KERNELS_MAX_TIER` caps the tier. An unknown name there is ignored, with a warning.
    pub fn new() -> Self {
        let builder = Self::builder().default_providers();
        let cap = builder.cap().inspect_err(trace::tier_cap_ignored).unwrap_or(None);
        builder.build_capped(cap)
    }

    /// Starts from no providers.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Default for Dispatcher {
    fn default() -> Self {
        Self::new()
    }
}

/// Sets up a [`Dispatcher`]. It starts with only the reference kernel, this CPU, and a thread for each physical
/// performance core.
#[derive(Default)]
#[must_use]
pub struct Builder {
    providers: Vec<(Box<dyn Provider>, i32)>,
    kernels: Vec<KernelInfo>,
    device: Option<Device>,
    masked: Vec<String>,
    max_tier: Option<String>,
    threads: usize,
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
    /// A kernel of another family than the products comes wrapped in [`Serving`](crate::Serving).
    pub fn register(mut self, key: KernelKey, priority: i32, kernel: impl Kernel + 'static) -> Self {
        self.kernels.push(KernelInfo::custom(key, priority, Arc::new(kernel)));
        self
    }

    /// Chooses kernels for this device. One at the host's placement stands for [`Device::host`]. One elsewhere, such
    /// as a GPU, sits beside this CPU, and priority decides between their kernels.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Hides a capability of the device, such as `"avx2"`, so that no kernel that requires it is chosen.
    pub fn mask(mut self, capability: &str) -> Self {
        self.masked.push(capability.to_owned());
        self
    }

    /// Uses no kernel above the target with this name, such as `"avx2"`. Its own provider loses its higher tiers, and
    /// every other kernel at that placement goes if it uses a capability that the remaining tiers do not. Without
    /// this option, the environment variable `KERNELS_MAX_TIER` gives the name.
    pub fn max_tier(self, target: &str) -> Self {
        Self { max_tier: Some(target.to_owned()), ..self }
    }

    /// Uses up to this many threads, the caller's included, in place of any executor. 0 asks for the default, one for
    /// each physical performance core.
    ///
    /// More threads than the process has logical CPUs would only take turns, so such a request is cut, with a
    /// `ThreadsLimited` warning. For an exact count, pass a `Pool` as the executor. WebAssembly always has one thread.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, executor: None, ..self }
    }

    /// Uses the caller's threads, and starts none.
    pub fn executor(self, executor: impl Executor + 'static) -> Self {
        Self { executor: Some(Arc::new(executor)), ..self }
    }

    /// Sets the arithmetic for quantised and BF16 weights.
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
    /// unavailable is no error: [`Dispatcher::plan`] gives its reason. [`Error::Unavailable`] if a kernel was registered
    /// under a key of another family.
    pub fn build(self) -> Result<Dispatcher, Error> {
        for info in &self.kernels {
            check_family(info.usable()?, info.key(), info.provider())?;
        }
        let cap = self.cap()?;
        Ok(self.build_capped(cap))
    }

    /// The target that the option or the environment names.
    pub(crate) fn cap(&self) -> Result<Option<TierCap>, Error> {
        let variable = || std::env::var_os(MAX_TIER_VARIABLE).filter(|name| !name.is_empty());
        let name = self.max_tier.clone().or_else(|| Some(variable()?.to_string_lossy().into_owned()));
        // The variable is set for a whole program, in which some dispatchers may lack the provider that it is for.
        let built_in = built_in_providers();
        let providers = built_in.iter().chain(self.providers.iter().map(|(provider, _)| provider));
        name.map(|name| TierCap::named(name, providers.map(Box::as_ref))).transpose()
    }

    pub(crate) fn build_capped(self, cap: Option<TierCap>) -> Dispatcher {
        let mask = |device| self.masked.iter().fold(device, |all: Device, name| all.without(name));
        let device = mask(self.device.unwrap_or_else(Device::host));
        // A device at the host's placement comes first, and so stands for this CPU.
        let limits = Limits { devices: [device.clone(), mask(Device::host())], cap };
        let mut kernels = self.kernels;
        kernels.reverse();
        for kernel in &mut kernels {
            let (placement, required) = (kernel.key().placement(), kernel.key().capabilities());
            if let Some(rejection) = limits.reject(placement, required, |cap| cap.excludes(placement, required.iter()))
            {
                kernel.reject(rejection);
            }
        }
        for (provider, priority) in &self.providers {
            enumerate(&**provider, *priority, &limits, &mut kernels);
        }
        let table = Table::new(kernels, device, limits.cap.as_ref().map(TierCap::name));
        let executor = self.executor.unwrap_or_else(|| own_threads(self.threads));
        Dispatcher::assemble(table, executor, self.precision, self.strictness)
    }
}

/// What decides, for all calls alike, whether a kernel can be chosen.
struct Limits {
    devices: [Device; 2],
    cap: Option<TierCap>,
}

impl Limits {
    fn reject(
        &self,
        placement: Placement,
        required: Capabilities,
        is_above: impl Fn(&TierCap) -> bool,
    ) -> Option<Rejection> {
        let Some(device) = self.devices.iter().find(|device| device.placement() == placement) else {
            return Some(Rejection::Placement(placement));
        };
        let missing = required.iter().find(|name| !device.capabilities().contains(name));
        let capped = || self.cap.as_ref().filter(|cap| is_above(cap)).map(|cap| Rejection::AboveCap(cap.name()));
        missing.map(Rejection::MissingCapability).or_else(capped)
    }
}

/// Lists each of a provider's keys, with its kernel or the reason why there is none.
fn enumerate(provider: &dyn Provider, priority: i32, limits: &Limits, all: &mut Vec<KernelInfo>) {
    let descriptor = provider.descriptor();
    for target in descriptor.targets() {
        let excluded =
            limits.reject(target.placement(), target.capabilities(), |cap| cap.excludes_target(provider, target));
        let mut traced = false;
        all.extend(descriptor.kernels().iter().flat_map(|kernel| kernel.keys(target)).map(|key| {
            let kernel = match &excluded {
                Some(rejection) => Err(rejection.clone()),
                None => supply(provider, &key).map_err(|error| {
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

fn supply(provider: &dyn Provider, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
    let kernel = provider.kernel(key)?;
    check_family(&*kernel, key, provider.descriptor().name()).map(|()| kernel)
}

fn check_family(kernel: &dyn Kernel, key: &KernelKey, provider: &'static str) -> Result<(), Error> {
    if kernel.can_compute(key.operation()) {
        return Ok(());
    }
    Err(Error::Unavailable { provider, reason: format!("its kernel for {key} is of another family of operations") })
}

fn built_in_providers() -> Vec<Box<dyn Provider>> {
    vec![
        Box::new(Scalar),
        #[cfg(feature = "simd")]
        Box::new(kernel_simd::Simd),
    ]
}

#[cfg(not(target_family = "wasm"))]
fn own_threads(threads: usize) -> Arc<dyn Executor> {
    Arc::new(crate::pool::Pool::within_cpus(threads))
}

#[cfg(target_family = "wasm")]
fn own_threads(threads: usize) -> Arc<dyn Executor> {
    if threads > 1 {
        trace::threads_limited(threads, 1);
    }
    Arc::new(kernel_api::Serial)
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let providers: Vec<_> = self.providers.iter().map(|(provider, _)| provider.descriptor().name()).collect();
        f.debug_struct("Builder").field("providers", &providers).field("kernels", &self.kernels).finish_non_exhaustive()
    }
}
