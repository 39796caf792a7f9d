//! The traits that kernels and providers implement, and discovery.

use std::sync::Arc;

use kernel_formats::Format;

use crate::attention::call::AttentionCall;
use crate::attention::inputs::AttentionInputs;
use crate::error::Error;
use crate::key::kernel_key::{KernelKey, Layout};
use crate::product::call::Call;
use crate::provider::descriptor::{ProviderDescriptor, Target};
use crate::runtime::executor::Executor;
use crate::runtime::scope::Scope;
use crate::tensor::packing::Packing;
use crate::tensor::panels::PanelOrder;
use crate::tensor::view::TensorView;
use crate::tensor::weights::{Prepared, WeightsRef};

/// Computes the calls that match one [`KernelKey`].
pub trait Kernel: Send + Sync {
    /// Stores the product in the call's output, with scratch from `scope` and threads from `executor`. A kernel
    /// that returns an error, [`Error::Declined`] above all, does so before it stores anything.
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error>;

    /// Says whether [`run`](Self::run) would decline operands that match the key, for their strides or alignment.
    fn accepts(&self, activations: &TensorView<'_>, weights: &WeightsRef<'_>) -> Result<(), Error> {
        let _ = (activations, weights);
        Ok(())
    }

    /// Copies weights into the order that this provider reads fastest, or gives `None` if that gains nothing. By
    /// default that is the kernel's [`panel_order`](Self::panel_order), if it has one.
    fn prepare(&self, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
        let order = self.panel_order(weights.format()).filter(|_| weights.layout() != Layout::Strided);
        let Some(order) = order else { return Ok(None) };
        Packing::new(order, weights.format(), weights.shape())?.map(|packing| packing.pack_view(weights)).transpose()
    }

    /// The order in which this kernel reads prepared weights of `format`, if it is one of panels. A dispatcher then
    /// uses it in place of [`prepare`](Self::prepare), and can size the result, make it on several threads and in the
    /// caller's memory, and give rows back. The kernel finds the panels with [`WeightsRef::panels`].
    fn panel_order(&self, format: Format) -> Option<Arc<dyn PanelOrder>> {
        let _ = format;
        None
    }

    /// Whether a call may carry several [`Projection`](crate::Projection)s, each of which matches a kernel of the
    /// same provider, target and precision. Otherwise a call has exactly one.
    fn shares_activations(&self) -> bool {
        false
    }
}

/// Computes the calls of attention that match one [`KernelKey`].
pub trait AttentionKernel: Send + Sync {
    /// Stores the result in the call's output, with scratch from `scope` and threads from `executor`. A kernel that
    /// returns an error, [`Error::Declined`] above all, does so before it stores anything.
    fn run(&self, call: &mut AttentionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error>;

    /// Says whether [`run`](Self::run) would decline inputs that match the key, as for the format of their values. By
    /// default it is [`AttentionInputs::require_rows`].
    fn accepts(&self, inputs: &AttentionInputs<'_>) -> Result<(), Error> {
        inputs.require_rows()
    }
}

/// A family of kernels, listed by its descriptor.
pub trait Provider: Send + Sync {
    /// What the provider offers, on any machine.
    fn descriptor(&self) -> &'static ProviderDescriptor;

    /// The kernel for one of the descriptor's keys, or [`Error::Unavailable`] with the reason why this machine or
    /// this build cannot run it.
    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error>;

    /// As [`kernel`](Self::kernel), for a key of the descriptor's
    /// [`attention_kernels`](ProviderDescriptor::attention_kernels). By default there is none.
    fn attention_kernel(&self, key: &KernelKey) -> Result<Arc<dyn AttentionKernel>, Error> {
        Err(Error::Unavailable { provider: self.descriptor().name(), reason: format!("it has no kernel for {key}") })
    }

    /// The capabilities that a target's kernels use, which a tier cap is compared with. A provider that learns them
    /// only at run time, as by loading a library, gives them here.
    fn capabilities_in_use(&self, target: &Target) -> Vec<&'static str> {
        target.capabilities().iter().collect()
    }
}

/// A provider that is linked into the program and has announced itself with
/// [`register_provider!`](crate::register_provider).
#[derive(Clone, Copy, Debug)]
pub struct Registration(fn() -> Box<dyn Provider>);

inventory::collect!(Registration);

impl Registration {
    #[doc(hidden)]
    pub const fn new(create: fn() -> Box<dyn Provider>) -> Self {
        Self(create)
    }

    /// Creates every registered provider, in order of name.
    pub fn providers() -> Vec<Box<dyn Provider>> {
        let mut providers: Vec<_> = inventory::iter::<Self>().map(|registration| registration.0()).collect();
        providers.sort_by_key(|provider| provider.descriptor().name());
        providers
    }
}

/// Lets programs discover a provider without naming it. The argument is an expression that creates the provider.
#[macro_export]
macro_rules! register_provider {
    ($provider:expr) => {
        $crate::__inventory::submit! { $crate::Registration::new(|| ::std::boxed::Box::new($provider)) }
    };
}
