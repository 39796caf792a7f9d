//! The threads, the dispatcher and the scratch memory, which a model need not mention.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};
use std::thread::LocalKey;

use candle_core::utils::barrier_pool;
use candle_core::{Error, Result};
use kernel_dispatch::{Dispatcher, Executor, Scope};

thread_local! {
    static SUPPLIED: Cell<Option<Arc<Dispatcher>>> = const { Cell::new(None) };
    static SCOPE: Cell<Scope> = const { Cell::new(Scope::new()) };
    static IS_IN_POOL: Cell<bool> = const { Cell::new(false) };
}

/// The threads of candle's own quantised products. `CANDLE_NUM_THREADS` or `RAYON_NUM_THREADS` sets their number.
///
/// They serve one call at a time. As with candle's own operations, a call from inside `barrier_pool().execute` never
/// returns.
#[derive(Clone, Copy, Debug, Default)]
pub struct CandleThreads;

impl Executor for CandleThreads {
    fn threads(&self) -> usize {
        barrier_pool().n_workers() + 1
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        // The thread that entered the pool holds its lock, and candle spares only the other threads a second entry.
        if IS_IN_POOL.get() {
            return (0..tasks).for_each(task);
        }
        lend(&IS_IN_POOL, &mut true, || barrier_pool().execute_chunked(tasks, |tasks| tasks.for_each(task)));
    }
}

/// The dispatcher that this thread gives to a new [`QMatMul`](crate::QMatMul) or [`KvCache`](crate::KvCache). Outside
/// [`with_dispatcher`], it has the default providers and [`CandleThreads`].
///
/// # Errors
///
/// If the environment variable `KERNELS_MAX_TIER` names no tier.
pub fn dispatcher() -> Result<Dispatcher> {
    Choice::current().get().cloned()
}

/// Runs `build`. Each [`QMatMul`](crate::QMatMul) and [`KvCache`](crate::KvCache) that it makes on this thread keeps
/// `dispatcher` for life.
///
/// ```
/// use kernel_candle::{KvCache, Precision, dispatcher, with_dispatcher};
///
/// let exact = dispatcher()?.with_precision(Precision::Exact);
/// let model = with_dispatcher(&exact, || KvCache::new() /* or load a whole model */);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn with_dispatcher<R>(dispatcher: &Dispatcher, build: impl FnOnce() -> R) -> R {
    lend(&SUPPLIED, &mut Some(Arc::new(dispatcher.clone())), build)
}

/// Runs `work`, whose calls on this thread take their scratch memory from `scope`. Other calls use a scope that has no
/// limit and lives as long as their thread.
pub fn with_scope<R>(scope: &mut Scope, work: impl FnOnce() -> R) -> R {
    lend(&SCOPE, scope, work)
}

/// The dispatcher that was supplied, if one was.
#[derive(Clone, Debug)]
pub(crate) struct Choice(Option<Arc<Dispatcher>>);

impl Choice {
    pub(crate) fn current() -> Self {
        let supplied = SUPPLIED.take();
        SUPPLIED.set(supplied.clone());
        Self(supplied)
    }

    pub(crate) fn get(&self) -> Result<&Dispatcher> {
        static DEFAULT: LazyLock<std::result::Result<Dispatcher, kernel_dispatch::Error>> =
            LazyLock::new(|| Dispatcher::builder().default_providers().executor(CandleThreads).build());
        match &self.0 {
            Some(supplied) => Ok(supplied),
            None => DEFAULT.as_ref().map_err(Error::wrap),
        }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

/// Lends this thread's scope. A call that a work-stealing executor starts meanwhile finds an empty one in its place.
pub(crate) fn scoped<R>(call: impl FnOnce(&mut Scope) -> R) -> R {
    let mut scope = SCOPE.take();
    let result = call(&mut scope);
    SCOPE.set(scope);
    result
}

/// Swaps `value` with this thread's for as long as `work` runs.
fn lend<T, R>(key: &'static LocalKey<Cell<T>>, value: &mut T, work: impl FnOnce() -> R) -> R {
    struct SwapBack<'a, T>(&'a Cell<T>, &'a Cell<T>);
    impl<T> Drop for SwapBack<'_, T> {
        fn drop(&mut self) {
            self.0.swap(self.1);
        }
    }
    key.with(|own| {
        let lent = SwapBack(own, Cell::from_mut(value));
        own.swap(lent.1);
        work()
    })
}
