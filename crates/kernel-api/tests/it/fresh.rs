//! Outputs that were not initialised, under kernels that store in any order, twice or not at all.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use kernel_api::{
    Attention, AttentionCall, AttentionInputs, Call, Error, Executor, OutputVec, Projection, Scope, Serial, TensorView,
    TensorViewMut, Tile, Tiling,
};

const M: usize = 5;
const N: usize = 7;

/// An output whose memory, with most allocators, has just held NaN. Miri sees any read of it.
fn dirty(shape: &[usize]) -> OutputVec<f32> {
    drop(std::hint::black_box(vec![f32::NAN; shape.iter().product()]));
    OutputVec::new(shape).unwrap()
}

/// What every store puts at an entry.
fn entry(row: usize, column: usize) -> f32 {
    (1 + row * N + column) as f32
}

fn with_call(y: &mut OutputVec<f32>, work: impl FnOnce(&mut Call<'_, '_>)) {
    let ones = [1.0f32; N];
    let mut projections = [Projection::new(TensorView::from_slice(&ones, &[N, 1]).unwrap(), y)];
    work(&mut Call::matmul(TensorView::from_slice(&ones[..M], &[M, 1]).unwrap(), &mut projections).unwrap());
}

fn each_tile(call: &mut Call<'_, '_>, executor: &dyn Executor, work: impl Fn(&mut Tile<'_, '_>) + Sync) {
    let tiling = Tiling::new(1, 1).with_max(3, 4).with_grain(1);
    call.with_products(&mut Scope::new(), |products, scope| {
        products.for_each_tile(tiling, scope, executor, |tile, _| work(tile))
    })
    .unwrap();
}

#[test]
fn whatever_a_kernel_stores_is_kept_and_the_rest_is_zero() {
    for seed in 0..if cfg!(miri) { 20 } else { 500 } {
        let (mut y, state) = (dirty(&[M, N]), std::sync::Mutex::new((Rng::with_seed(seed), [0.0; M * N])));
        let some_stores = |rows: std::ops::Range<usize>, columns: std::ops::Range<usize>| {
            let (rng, expected) = &mut *state.lock().unwrap();
            // The first few are in the order that needs no zeroing.
            let band = columns.start..rng.usize(columns.start..=columns.end);
            let mut stores = Vec::from_iter(rows.clone().take(rng.usize(..4)).map(|row| (row, band.clone())));
            for _ in 0..rng.usize(..3) {
                let first = rng.usize(columns.clone());
                stores.push((rng.usize(rows.clone()), first..rng.usize(first..=columns.end)));
            }
            Vec::from_iter(stores.into_iter().map(|(row, columns)| {
                columns.clone().for_each(|column| expected[row * N + column] = entry(row, column));
                (row, columns.start, Vec::from_iter(columns.map(|column| entry(row, column))))
            }))
        };
        with_call(&mut y, |call| {
            for step in 0..3 {
                match (seed >> (2 * step)) % 4 {
                    0 => some_stores(0..M, 0..N).iter().for_each(|(r, c, sums)| call.store(*r, *c, sums).unwrap()),
                    1 => {}
                    _ => each_tile(call, &Serial, |tile| {
                        some_stores(tile.rows(), tile.columns())
                            .iter()
                            .for_each(|(r, c, sums)| tile.store(*r, *c, sums));
                    }),
                }
            }
        });
        assert_eq!(y.into_vec(), state.into_inner().unwrap().1, "seed {seed}");
    }
}

#[test]
fn an_executor_that_hides_a_panic_exposes_no_old_memory() {
    struct Hides;
    impl Executor for Hides {
        fn threads(&self) -> usize {
            2
        }
        fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
            (0..tasks).for_each(|index| drop(catch_unwind(AssertUnwindSafe(|| task(index)))));
        }
    }
    let mut y = dirty(&[M, N]);
    with_call(&mut y, |call| each_tile(call, &Hides, |_| panic!("a kernel's own fault")));
    assert_eq!(y.into_vec(), [0.0; M * N]);
}

#[test]
fn the_rows_that_an_attention_kernel_leaves_out_are_zero() {
    let ones = [1.0f32; 3 * N];
    let (queries, cache) = (TensorView::from_slice(&ones[..3], &[3, 1, 1]), TensorView::from(&ones[..N]));
    let attention =
        Attention::new(cache.slice(0, 0..1).unwrap().reshape(&[1; 3]).unwrap(), cache.reshape(&[1, 1, N]).unwrap());
    let inputs = AttentionInputs::new(queries.unwrap(), &attention).unwrap();
    for order in [&[0, 1, 2][..], &[2, 1, 0], &[0, 2], &[0, 0], &[1], &[]] {
        let mut y = dirty(&[3, 1, N]);
        AttentionCall::new(inputs, &mut y)
            .unwrap()
            .for_each_block(3, 1, 0, &mut Scope::new(), &Serial, |block, _| {
                order.iter().for_each(|&query| block.store(query, &[entry(query, 0); N]));
            })
            .unwrap();
        let expected = [0, 1, 2].map(|query| [if order.contains(&query) { entry(query, 0) } else { 0.0 }; N]);
        assert_eq!(y.into_vec(), expected.as_flattened());
    }
}

#[test]
fn a_new_output_accumulates_from_zero() {
    let mut y = dirty(&[M, N]);
    for _ in 0..2 {
        crate::store(TensorViewMut::from(&mut y).accumulating(), M - 1, 0, &[1.5; N]).unwrap();
    }
    assert_eq!(y.into_vec(), [[0.0; N], [0.0; N], [0.0; N], [0.0; N], [3.0; N]].as_flattened());
}

#[test]
fn an_output_too_large_to_allocate_is_an_error() {
    assert!(matches!(OutputVec::<f32>::new(&[usize::MAX / 6]), Err(Error::OutOfMemory { .. })));
    assert!(matches!(OutputVec::<f32>::new(&[usize::MAX, 2]), Err(Error::Overflow { .. })));
    assert_eq!(OutputVec::<f32>::new(&[0, 3]).unwrap().into_vec(), []);
}
