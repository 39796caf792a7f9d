//! The dispatcher and what it was built with. Each family of operations adds its calls in `ops/`.

use std::fmt;
use std::sync::Arc;

use kernel_api::{Device, Executor, Precision};

use crate::search::{Search, Strictness};
use crate::table::{KernelInfo, Table};

/// Runs each call on the best kernel that is installed. Clones share their kernels and threads, and any number of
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

    /// The kernels that the device and the tier cap allow, best first. The reference kernel is not listed.
    pub fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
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

    /// The threads that kernels run on. An engine can run its own loops there, with
    /// [`for_each_chunk`](crate::for_each_chunk).
    pub fn executor(&self) -> &dyn Executor {
        &*self.executor
    }

    /// The arithmetic for quantised and BF16 weights.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    #[inline]
    pub(crate) fn search(&self) -> Search<'_> {
        Search::new(&self.table, self.precision, self.strictness)
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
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
