//! Scratch, allocations and very large tensors.

use std::sync::Mutex;

use kernel_dispatch::{Dispatcher, Error, Format, Pool, Projection, Scope, TensorView, Weights};
use kernel_testkit::{CountingAllocator, Rng, activations, count_allocations};

use crate::support::*;

/// Held by the tests that read the counts of the whole process, which run apart from the others.
static HEAP: Mutex<()> = Mutex::new(());

/// Operands for every kind of call.
struct Mix {
    x: Vec<f32>,
    halves: Weights,
    matrices: [Weights; 3],
    stack: Weights,
    y: [Vec<f32>; 2],
}

impl Mix {
    const KINDS: usize = 7;
    const N: usize = 48;

    fn new() -> Self {
        let matrices = [Format::Q4_K, Format::Q8_0, Format::F16].map(|format| seeded(format, &[Self::N, 256], 1));
        let (halves, stack) = (seeded(Format::F16, &[8, 256], 2), seeded(Format::Q4_0, &[2, Self::N, 256], 3));
        Self { x: activations(8 * 256, 4), halves, matrices, stack, y: [0; 2].map(|_| vec![0.0; 8 * Self::N]) }
    }

    fn call(&mut self, dispatcher: &Dispatcher, kind: usize, m: usize, scope: &mut Scope) -> Result<(), Error> {
        let ([first, second], [a, b, c]) = (self.y.each_mut().map(|y| &mut y[..m * Self::N]), &self.matrices);
        let x = view(&self.x[..m * 256], &[m, 256]);
        let mut y = output(first, &[m, Self::N]);
        // These products are too small to wake the threads.
        kernel_dispatch::for_each_chunk(dispatcher.executor(), &mut [(); 3], 1, |_, _| {});
        match kind {
            0..3 => dispatcher.matmul(x, [a, b, c][kind], y, scope),
            3 => dispatcher.matmul(self.halves.view().slice(0, 0..m)?, a, y.accumulating(), scope),
            4 => dispatcher.batched_matmul(x, c, y, scope),
            5 => {
                let ids = &[1, 0, 1, 1, 0, 0, 1, 0][..m];
                dispatcher.indexed_matmul(x, &self.stack, ids, output(second, &[m, 1, Self::N]), scope)
            }
            _ => {
                let mut both = [Projection::new(a, &mut y), Projection::new(b, output(second, &[m, Self::N]))];
                dispatcher.matmul_shared(x, &mut both, scope)
            }
        }
    }

    fn every_call(&mut self, dispatcher: &Dispatcher, scope: &mut Scope) {
        for (kind, m) in (0..Self::KINDS).flat_map(|kind| (1..=8).map(move |m| (kind, m))) {
            self.call(dispatcher, kind, m, scope).unwrap();
        }
    }
}

#[test]
fn a_warm_call_allocates_nothing() {
    for builder in [standard(), standard().executor(Pool::new(3)), bare()] {
        let (dispatcher, mut mix, mut scope) = (builder.build().unwrap(), Mix::new(), Scope::new());
        assert!(count_allocations(|| mix.every_call(&dispatcher, &mut scope)) > 0);
        assert_eq!(count_allocations(|| mix.every_call(&dispatcher, &mut scope)), 0, "{dispatcher:?}");
    }
}

#[test]
fn scratch_beyond_the_limit_is_an_error_that_leaves_the_output_untouched() {
    let (dispatcher, mut mix) = (standard().build().unwrap(), Mix::new());
    for kind in [0, 3, 5, 6] {
        let result = mix.call(&dispatcher, kind, 8, &mut Scope::with_limit(100));
        assert!(matches!(result, Err(Error::ScratchLimit { needed: 101.., limit: 100 })), "{kind}: {result:?}");
    }
    assert!(mix.y.concat().iter().all(|&value| value == 0.0));
    mix.every_call(&dispatcher, &mut Scope::with_limit(4 << 20));
}

#[test]
fn a_gather_too_large_for_memory_is_an_error() {
    let shape = [1, usize::MAX / 4];
    let (endless, mut y) = (TensorView::from_slice_strided(&[1.0f32], &shape, &[0, 0]).unwrap(), [7.0]);
    for dispatcher in [standard().build().unwrap(), bare().build().unwrap()] {
        let result = dispatcher.matmul(endless, endless, &mut y, &mut Scope::new());
        assert!(matches!(result, Err(Error::OutOfMemory { .. })) && y == [7.0], "{result:?}");
    }
}

/// The rows that are never written stay the system's page of zeros, so the tensor takes addresses but no memory.
#[cfg(target_pointer_width = "64")]
#[test]
#[ignore = "slow: cargo test --release -p kernel-dispatch --test it -- --ignored slow_"]
fn slow_a_tensor_of_over_two_billion_weights_needs_little_heap() {
    let _alone = HEAP.lock();
    let (n, k) = ((1 << 19) + 37, 4096);
    let (dispatcher, x) = (standard().executor(Pool::new(2)).build().unwrap(), activations(2 * k, 1));
    let filled = [0, 1 << 18, (1 << 19) - 1, 1 << 19, n - 1];
    for format in [Format::Q4_K, Format::Q8_0, Format::F16] {
        let (rows, row_bytes) = (seeded(format, &[filled.len(), k], 2), format.row_bytes(k).unwrap());
        let mut map = memmap2::MmapMut::map_anon(n * row_bytes).unwrap();
        let mut expected = vec![0.0; 2 * n];
        for (index, sum) in formula(&dispatcher, &x, &rows.view()).into_iter().enumerate() {
            let (token, row) = (index / filled.len(), index % filled.len());
            map[filled[row] * row_bytes..][..row_bytes].copy_from_slice(rows.view().row(row).unwrap());
            expected[token * n + filled[row]] = sum;
        }
        let w = Weights::new(format, map, &[n, k]).unwrap();
        CountingAllocator::reset_peak();
        assert!(multiply(&dispatcher, view(&x, &[2, k]), &w).unwrap() == expected, "{format}");
        let peak = CountingAllocator::peak_bytes();
        println!("{format}: {peak} bytes of heap at most");
        assert!(peak < 256_000_000);
    }
}

#[test]
#[ignore = "slow: cargo test --release -p kernel-dispatch --test it -- --ignored slow_"]
fn slow_a_million_mixed_calls_keep_memory_flat() {
    let _alone = HEAP.lock();
    let (dispatcher, mut rng) = (standard().executor(Pool::new(3)).build().unwrap(), Rng::new(1));
    let (mut mix, mut scope) = (Mix::new(), Scope::new());
    mix.every_call(&dispatcher, &mut scope);
    let expected = bits(&mix.y[1]);
    let mut live = [0; 10];
    for live in &mut live {
        for call in 0..100_000 {
            let (kind, m) = (rng.below(Mix::KINDS), 1 + rng.below(8));
            match call % 1000 {
                0 => assert!(mix.call(&dispatcher, 3, m, &mut Scope::with_limit(0)).is_err()),
                1 => drop(dispatcher.prepare(&mix.stack).unwrap()),
                _ => mix.call(&dispatcher, kind, m, &mut scope).unwrap(),
            }
        }
        *live = CountingAllocator::live_bytes();
    }
    assert!(live.iter().all(|&bytes| bytes <= live[0]), "{live:?}");
    mix.every_call(&dispatcher, &mut scope);
    assert_eq!(bits(&mix.y[1]), expected);
}
