//! Threads, which belong to the caller.

use std::sync::{Arc, OnceLock};

use crate::error::Error;
use crate::runtime::aligned::ALIGNMENT;
use crate::runtime::chunks::Chunks;
use crate::runtime::scope::Scope;
use crate::runtime::shares::Shares;

/// Lends threads to a call.
///
/// Kernels use each task as a worker that claims pieces until none is left, and finish any remainder themselves.
/// So an executor that skips, repeats or serialises tasks costs speed, but never changes a result.
/// A product's weights are cut into a stretch for each task, or 16 at most, and the tasks start on those in turn.
pub trait Executor: Send + Sync {
    /// How many tasks can run at once, the calling thread included.
    fn threads(&self) -> usize;

    /// Calls `task(0)` to `task(tasks - 1)`, in parallel if it can, and returns when all have ended.
    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync));

    /// What kernels call: [`run`](Self::run), for tasks that share this many `pieces` of work of about one size.
    fn share(&self, pieces: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let _ = pieces;
        self.run(tasks, task);
    }
}

impl<E: Executor + ?Sized> Executor for Arc<E> {
    fn threads(&self) -> usize {
        (**self).threads()
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (**self).run(tasks, task);
    }

    fn share(&self, pieces: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (**self).share(pieces, tasks, task);
    }
}

/// Runs everything on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

impl Executor for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(task);
    }
}

/// Calls `work(index, chunk)` exactly once for each chunk of `len` values, on the executor's threads. The last chunk
/// may be shorter, a `len` of 0 counts as 1, and a single chunk stays on the calling thread.
pub fn for_each_chunk<T: Send>(
    executor: &dyn Executor,
    values: &mut [T],
    len: usize,
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    let chunks = Chunks::new(values, len.max(1));
    run_workers(executor, Crew::new(executor.threads(), chunks.count()), &|_| {
        while let Some((index, chunk)) = chunks.claim() {
            work(index, chunk);
        }
    });
}

/// As [`for_each_chunk`], for work that can fail. Every chunk is worked on, and the first error to occur is kept.
pub fn try_for_each_chunk<T: Send>(
    executor: &dyn Executor,
    values: &mut [T],
    len: usize,
    work: impl Fn(usize, &mut [T]) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let failure = OnceLock::new();
    for_each_chunk(executor, values, len, |index, chunk| {
        work(index, chunk).unwrap_or_else(|error| _ = failure.set(error))
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// How many workers share how many pieces of work.
#[derive(Clone, Copy)]
pub(crate) struct Crew {
    workers: usize,
    pieces: usize,
}

impl Crew {
    /// At least one worker, and no more than have a piece.
    pub(crate) fn new(workers: usize, pieces: usize) -> Self {
        Self { workers: workers.min(pieces).max(1), pieces }
    }
}

/// Runs `worker`, which claims work until none is left, on the crew's threads, with the number of each task. The
/// calling thread goes last, in case the executor ran nothing.
fn run_workers(executor: &dyn Executor, crew: Crew, worker: &(dyn Fn(usize) + Sync)) {
    if crew.workers > 1 {
        executor.share(crew.pieces, crew.workers, worker);
    }
    worker(0);
}

/// As [`run_workers`], with `bytes` of aligned scratch for each worker.
pub(crate) fn run_workers_with_scratch(
    executor: &dyn Executor,
    crew: Crew,
    bytes: usize,
    scope: &mut Scope,
    worker: &(dyn Fn(usize, &mut [u8]) + Sync),
) -> Result<(), Error> {
    let stride = bytes.max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
    scope.with_scratch(stride.saturating_mul(crew.workers), |scratch: &mut [u8], _| {
        let slots = Chunks::new(scratch, stride);
        // Whoever gets a slot works until nothing is left, so a worker that finds no slot has nothing to do.
        run_workers(executor, crew, &|task| {
            if let Some((_, scratch)) = slots.claim() {
                worker(task, &mut scratch[..bytes]);
            }
        });
        Ok(())
    })
}

/// Calls `work` exactly once for each number below `count`, on up to `workers` threads, with `floats` of scratch.
/// Each thread takes its own stretch of the numbers in order, and then helps the others.
pub(crate) fn for_each_number(
    count: usize,
    workers: usize,
    floats: usize,
    scope: &mut Scope,
    executor: &dyn Executor,
    work: &(dyn Fn(usize, &mut [f32]) + Sync),
) -> Result<(), Error> {
    let crew = Crew::new(workers.min(executor.threads()), count);
    let bytes = floats.saturating_mul(size_of::<f32>());
    if crew.workers == 1 {
        return scope.with_scratch(floats, |scratch, _| {
            (0..count).for_each(|number| work(number, scratch));
            Ok(())
        });
    }
    let shares = Shares::new(count, crew.workers);
    run_workers_with_scratch(executor, crew, bytes, scope, &|task, scratch| {
        shares.of(task).for_each(|number| work(number, bytemuck::cast_slice_mut(scratch)));
    })
}
