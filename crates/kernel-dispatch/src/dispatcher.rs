//! The dispatcher and what it was built with. Each family of operations adds its calls in its own folder.

use std::fmt;
use std::sync::Arc;

use kernel_api::{Device, Executor, KernelKey, Operation, Precision};

use crate::builder::Builder;
use crate::search::{Search, Strictness};
use crate::table::{KernelInfo, Table, slot};
use crate::trace;

/// Runs each product on the best kernel that is installed. Clones share their kernels and threads, and any number of
/// threads may call one at once, each with its own [`Scope`](crate::Scope).
///
/// A call with one output leaves it untouched when it returns an error.
#[derive(Clone)]
pub struct Dispatcher {
    table: Arc<Table>,
    executor: Arc<dyn Executor>,
    precision: Precision,
    strictness: Strictness,
}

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

    pub(crate) fn assemble(
        table: Table,
        executor: Arc<dyn Executor>,
        precision: Precision,
        strictness: Strictness,
    ) -> Self {
        Self { table: Arc::new(table), executor, precision, strictness }
    }

    /// A clone that multiplies quantised and BF16 weights in another precision.
    #[must_use]
    pub fn with_precision(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }

    /// The first kernel that a call with this key's operation, operands, placement and precision would try, or `None`
    /// if only the reference kernel is left. If the key names capabilities, the kernel must require exactly those.
    pub fn find(&self, key: &KernelKey) -> Option<&KernelInfo> {
        let default = key.precision() == Precision::default_for(key.weights().format());
        let request = if default && self.precision_for(key.operation()) != key.precision() {
            Precision::default()
        } else {
            key.precision()
        };
        let any_capabilities = key.capabilities().iter().next().is_none();
        self.table.matches(slot(key), request).find(|info| {
            info.key().placement() == key.placement()
                && (any_capabilities || info.key().capabilities() == key.capabilities())
        })
    }

    /// The kernels for products that the device and the tier cap allow, best first. The reference kernel is not listed.
    pub fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        self.table.kernels.iter().filter(|info| info.kernel().is_ok())
    }

    /// As [`kernels`](Self::kernels), with the kernels for attention among them.
    pub fn all_kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        self.table.kernels.iter().filter(|info| info.exclusion().is_none())
    }

    /// The device that the builder was given, or else this CPU, without its masked capabilities.
    pub fn device(&self) -> &Device {
        &self.table.device
    }

    /// The name of the target that caps the tier, if one does.
    pub fn max_tier(&self) -> Option<&'static str> {
        self.table.cap
    }

    /// The threads that products run on. An engine can run its own loops there, with
    /// [`for_each_chunk`](crate::for_each_chunk).
    pub fn executor(&self) -> &dyn Executor {
        &*self.executor
    }

    /// The arithmetic for quantised and BF16 weights.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Which slow paths are errors.
    pub fn strictness(&self) -> Strictness {
        self.strictness
    }

    #[inline]
    pub(crate) fn search(&self) -> Search<'_> {
        Search::new(&self.table, self.precision, self.strictness)
    }

    #[inline]
    pub(crate) fn search_for(&self, operation: Operation) -> Search<'_> {
        Search::new(&self.table, self.precision_for(operation), self.strictness)
    }

    /// The dispatcher's precision is that of weights, and attention has none.
    #[inline]
    pub(crate) fn precision_for(&self, operation: Operation) -> Precision {
        if operation == Operation::Attention { Precision::Exact } else { self.precision }
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }
}

impl Default for Dispatcher {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher")
            .field("device", self.device())
            .field("kernels", &self.kernels().count())
            .field("threads", &self.executor.threads())
            .field("precision", &self.precision)
            .field("strictness", &self.strictness)
            .finish()
    }
}
