//! Threads, dispatchers and scratch memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, Mutex};

use candle_core::quantized::GgmlDType::*;
use candle_core::{Module, Result};
use kernel_candle::{CandleThreads, Dispatcher, KvCache, Precision, Scope, dispatcher, with_dispatcher, with_scope};
use kernel_dispatch::{Executor, Strictness};

use crate::support::*;

#[test]
fn the_default_threads_are_candles_and_the_caller() {
    let dispatcher = dispatcher().unwrap();
    let threads = candle_core::utils::barrier_pool().n_workers() + 1;
    assert_eq!(dispatcher.executor().threads(), threads);
    let (all_in, names) = (Barrier::new(threads), Mutex::new(Vec::new()));
    dispatcher.executor().run(threads, &|_| {
        all_in.wait();
        names.lock().unwrap().push(std::thread::current().name().unwrap().to_owned());
    });
    assert_eq!(names.into_inner().unwrap().iter().filter(|name| name.starts_with("candle-")).count(), threads - 1);
}

#[test]
fn a_call_from_inside_a_task_runs_on_that_tasks_thread() {
    let (threads, count) = (CandleThreads.threads(), AtomicUsize::new(0));
    let all_in = Barrier::new(threads);
    CandleThreads.run(threads, &|_| {
        all_in.wait();
        CandleThreads.run(3, &|task| _ = count.fetch_add(1 << task, Ordering::Relaxed));
    });
    assert_eq!(count.into_inner(), 7 * threads);
}

#[test]
fn threads_share_one_layer_and_get_the_bits_of_a_single_thread() -> Result<()> {
    let weights = seeded(kernel_candle::Format::Q8_0, 256, 512);
    let (build, x) = (|| kernel_candle::QMatMul::from_weights(&weights), normal(&[8, 512], 1));
    let serial = Dispatcher::builder().default_providers().threads(1).build().unwrap();
    let (layer, expected) = (build()?, with_dispatcher(&serial, build)?.forward(&x)?);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_same(&layer.forward(&x).unwrap(), &expected));
        }
    });
    Ok(())
}

#[test]
fn layers_and_caches_keep_the_dispatcher_that_they_were_built_with() {
    let no_kernels = Dispatcher::builder().strictness(Strictness::NoFallback).build().unwrap();
    let build = || (layer(Q8_0, &[4, 32], 1), KvCache::new());
    let ((strict, mut strict_cache), (usual, mut usual_cache)) = (with_dispatcher(&no_kernels, build), build());
    let x = normal(&[1, 1, 1, 32], 2);
    assert_refused(strict.forward(&x), "no kernel");
    assert_refused(strict_cache.attend(&x, &x, &x), "no kernel");
    with_dispatcher(&no_kernels, || usual.forward(&x).and(usual_cache.attend(&x, &x, &x))).unwrap();
}

#[test]
fn a_panic_ends_the_loan_of_a_dispatcher() {
    let exact = dispatcher().unwrap().with_precision(Precision::Exact);
    let lent = || -> Precision {
        with_dispatcher(&exact, || std::panic::resume_unwind(Box::new(dispatcher().unwrap().precision())))
    };
    let inside = std::panic::catch_unwind(std::panic::AssertUnwindSafe(lent)).unwrap_err();
    assert_eq!(inside.downcast_ref(), Some(&Precision::Exact));
    assert_ne!(dispatcher().unwrap().precision(), Precision::Exact);
}

#[test]
fn a_supplied_scope_holds_the_scratch_and_its_limit_binds() {
    let (layer, x, mut scope) = (layer(Q8_0, &[4, 32], 1), normal(&[9, 32], 2), Scope::new());
    with_scope(&mut scope, || layer.forward(&x)).unwrap();
    assert!(scope.capacity() >= 9 * 32);
    assert_refused(with_scope(&mut Scope::with_limit(16), || layer.forward(&x)), "16");
    layer.forward(&x).unwrap();
}
