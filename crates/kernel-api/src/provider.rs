//! The trait that providers implement, their lists of families, and discovery.

use std::sync::Arc;

use crate::error::Error;
use crate::key::descriptor::{KernelDescriptor, ProviderDescriptor, Target};
use crate::key::kernel_key::KernelKey;
use crate::key::operation::Operation;
use crate::ops::product::kernel::Kernel;

/// Kernels of any families, listed by a descriptor.
pub trait Provider: Send + Sync {
    /// What the provider offers, on any machine.
    fn descriptor(&self) -> &'static ProviderDescriptor;

    /// The kernel for one of the descriptor's keys, or [`Error::Unavailable`] with the reason why this machine or
    /// this build cannot run it.
    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error>;

    /// The capabilities that a target's kernels use, which a tier cap is compared with. A provider that learns them
    /// only at run time, as by loading a library, gives them here.
    fn capabilities_in_use(&self, target: &Target) -> Vec<&'static str> {
        target.capabilities().iter().collect()
    }
}

/// What a provider offers of one family: its descriptors, and the function that makes the kernel for one of their keys.
/// `T` is what that function needs to know of the target.
///
/// A provider of several families keeps a list of these, which gives both its descriptor's kernels and its answers.
#[derive(Debug)]
pub struct Offer<T> {
    kernels: &'static [KernelDescriptor],
    make: fn(&KernelKey, T) -> Arc<dyn Kernel>,
}

impl<T> Offer<T> {
    /// Pairs descriptors with the maker of their kernels.
    pub const fn new(kernels: &'static [KernelDescriptor], make: fn(&KernelKey, T) -> Arc<dyn Kernel>) -> Self {
        Self { kernels, make }
    }

    /// How many descriptors the offers have in all.
    pub const fn count(offers: &[Self]) -> usize {
        match offers {
            [first, rest @ ..] => first.kernels.len() + Self::count(rest),
            [] => 0,
        }
    }

    /// The offers' descriptors as one list.
    ///
    /// # Panics
    ///
    /// Unless `N` is their [`count`](Self::count) and the first offer has some. In a `const`, that is a compile error.
    pub const fn list<const N: usize>(mut offers: &[Self]) -> [KernelDescriptor; N] {
        let mut all = [offers[0].kernels[0]; N];
        let mut unfilled = all.as_mut_slice();
        while let [first, rest @ ..] = offers {
            let (part, after) = unfilled.split_at_mut(first.kernels.len());
            part.copy_from_slice(first.kernels);
            (unfilled, offers) = (after, rest);
        }
        assert!(unfilled.is_empty(), "the offers have fewer descriptors than were asked for");
        all
    }

    /// Whether `key` is among the offer's keys on some target.
    pub fn declares(&self, key: &KernelKey) -> bool {
        self.kernels.iter().any(|kernel| kernel.declares(key))
    }

    /// Whether the offer has any kernel for the operation.
    pub fn has(&self, operation: Operation) -> bool {
        self.kernels.iter().any(|kernel| kernel.operation() == operation)
    }

    /// Makes the kernel for a key of this family.
    pub fn kernel(&self, key: &KernelKey, target: T) -> Arc<dyn Kernel> {
        (self.make)(key, target)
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
