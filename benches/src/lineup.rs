//! Gathers who runs a case: our providers through a dispatcher, and the peers.

use anyhow::{Context, Result, ensure};
use kernel_dispatch::{
    Builder, Dispatcher, Format, Layout, Operation, Pool, Precision, Prepared, Scope, TensorView, TensorViewMut,
    Weights, WeightsRef,
};
use kernel_snapshot::Suite;

use crate::cases::Job;
use crate::contender::{Contender, Engine, Run};
use crate::operands::{Pass, stored_transposed, weight_copies};
use crate::peers::Peers;
use crate::providers::{dispatcher_of, strict};

/// The contenders for jobs that share weights, and the number of copies of those weights.
pub(crate) fn gather(jobs: &[Job], peers: &Peers) -> Result<(Vec<Contender>, usize)> {
    let job = &jobs[0];
    let copies = weight_copies(job.format, &job.case, jobs.iter().any(|job| job.case.cold))?;
    let ours = |name, copies: &[Weights]| provider(name, &|| dispatcher_of(name), jobs, copies);

    let mut all = Vec::new();
    if matches!(job.case.suite, Suite::Scalar | Suite::F32) {
        all.extend(ours("scalar", &copies)?);
    }
    all.extend(ours("simd", &copies)?);
    if job.case.suite == Suite::Exact {
        let dense = ours("simd", &weight_copies(Format::F32, &job.case, false)?)?;
        all.extend(dense.into_iter().map(|contender| Contender { name: "simd-f32", ..contender }));
    }
    if let (Suite::Formats | Suite::Indexed, Some(ggml)) = (job.case.suite, &peers.ggml) {
        let native = provider("native", &|| Ok(strict().install(ggml.clone())), jobs, &copies)?;
        let untuned = !ggml.missing_features().is_empty();
        all.extend(native.into_iter().map(|contender| Contender { untuned, ..contender }));
    }
    all.extend(peers.contenders(job, &copies)?);
    Ok((all, copies.len()))
}

/// A provider in file order, and prepared if that is another layout. Nothing, if it has no kernel for the jobs.
fn provider(
    name: &'static str,
    builder: &dyn Fn() -> Result<Builder>,
    jobs: &[Job],
    copies: &[Weights],
) -> Result<Vec<Contender>> {
    let (job, mut dispatchers) = (&jobs[0], Vec::<Dispatcher>::new());
    let precision = if job.case.suite == Suite::Exact { Precision::Exact } else { Precision::default() };
    for threads in jobs.iter().map(|job| job.case.threads) {
        if dispatchers.iter().all(|dispatcher| dispatcher.executor().threads() != threads) {
            dispatchers.push(builder()?.precision(precision).executor(Pool::new(threads)).build()?);
        }
    }
    let transposed = job.case.transposed.then(|| stored_transposed(&copies[0])).transpose()?;
    let file_order = copies.iter().cloned().map(Prepared::unchanged).collect();
    let mut engines = vec![Dispatched { dispatchers: dispatchers.clone(), copies: file_order, transposed }];
    // A cache changes with every token, so it is never prepared.
    if job.operation != Operation::BatchedMatmul {
        let copies: Vec<_> = copies.iter().map(|copy| dispatchers[0].prepare(copy)).collect::<Result<_, _>>()?;
        let is_reordered = |copy: &Prepared| WeightsRef::from(copy).key().layout() == Layout::Prepared;
        if is_reordered(&copies[0]) {
            ensure!(copies.iter().all(is_reordered), "there is not enough memory to prepare every copy of the weights");
            engines.push(Dispatched { dispatchers, copies, transposed: None });
        }
    }

    let (pass, mut contenders) = (Pass::new(job, 1), Vec::new());
    for (index, engine) in engines.into_iter().enumerate() {
        let x = TensorView::from_slice(&pass.x, &pass.shapes()[0])?;
        let plan = engine.dispatchers[0].plan(job.operation, x, engine.weights(0)?);
        if let Some(kernel) = plan.kernel().ok().filter(|kernel| kernel.provider() == name) {
            contenders.push(Contender {
                name,
                build: kernel.target().map_or("", |target| target.name()).to_owned(),
                prepared: index > 0,
                untuned: false,
                truth: (copies[0].clone(), kernel.key().precision()),
                engine: Box::new(engine),
            });
        }
    }
    Ok(contenders)
}

struct Dispatched {
    /// One for each thread count.
    dispatchers: Vec<Dispatcher>,
    copies: Vec<Prepared>,
    /// Takes the place of `copies` in a transposed case.
    transposed: Option<Weights>,
}

impl Dispatched {
    fn weights(&self, copy: usize) -> Result<WeightsRef<'_>> {
        Ok(match &self.transposed {
            Some(stored) => stored.view().transpose(1, 2)?.into(),
            None => (&self.copies[copy]).into(),
        })
    }
}

impl Engine for Dispatched {
    fn bind<'a>(&'a self, pass: &'a Pass<'_>, y: &'a mut [f32], scope: &'a mut Scope) -> Result<Run<'a>> {
        let has_threads = |dispatcher: &&Dispatcher| dispatcher.executor().threads() == pass.job.case.threads;
        let dispatcher = self.dispatchers.iter().find(has_threads).context("no dispatcher has that many threads")?;
        let [x_shape, y_shape] = pass.shapes();
        let x = TensorView::from_slice(&pass.x, &x_shape)?;
        Ok(Box::new(move || {
            for (step, y) in pass.steps.iter().zip(y.chunks_exact_mut(pass.output_len())) {
                let (w, y) = (self.weights(step.copy)?, TensorViewMut::from_slice(y, &y_shape)?);
                match pass.job.operation {
                    Operation::BatchedMatmul => dispatcher.batched_matmul(x, w, y, scope)?,
                    Operation::IndexedMatmul => dispatcher.indexed_matmul(x, w, &step.ids, y, scope)?,
                    _ => dispatcher.matmul(x, w, y, scope)?,
                }
            }
            Ok(())
        }))
    }
}
