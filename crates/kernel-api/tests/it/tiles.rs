use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use kernel_api::{
    Call, Error, Executor, Format, Operation, Products, Projection, Scope, Serial, TensorView, TensorViewMut, Tile,
    Tiling, for_each_chunk, try_for_each_chunk,
};

use crate::calls::{call, zeros};
use crate::ramp;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// Claims some number of threads, and runs tasks as it pleases.
#[derive(Clone, Copy)]
struct Whim(usize, fn(usize, Task<'_>));

impl Executor for Whim {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, tasks: usize, task: Task<'_>) {
        self.1(tasks, task);
    }
}

const WHIMS: [Whim; 6] = [
    Whim(0, |tasks, task| Serial.run(tasks, task)),
    Whim(3, |_, _| {}),
    Whim(5, |tasks, task| (0..tasks).rev().for_each(task)),
    Whim(usize::MAX, |_, task| task(usize::MAX)),
    Whim(2, |tasks, task| (0..tasks).chain(0..tasks).for_each(task)),
    Whim(2, |tasks, task| std::thread::scope(|all| (0..2 * tasks).for_each(|i| drop(all.spawn(move || task(i)))))),
];

fn tiles(
    mut call: Call<'_, '_>,
    tiling: Tiling,
    executor: &dyn Executor,
    work: impl Fn(&mut Tile<'_, '_>, &mut [u8]) + Sync,
) {
    call.with_products(&mut Scope::new(), |products, scope| products.for_each_tile(tiling, scope, executor, work))
        .unwrap();
}

/// Shapes of the activations and of each projection's weights, with rows of one value, and the ids.
fn random_case(operation: Operation, rng: &mut Rng) -> (Vec<usize>, Vec<Vec<usize>>, Vec<u32>) {
    let (a, b, m, n) = (rng.usize(1..4), rng.usize(1..4), rng.usize(0..12), rng.usize(0..40));
    match operation {
        Operation::Matmul => (vec![a, m, 1], (0..b).map(|_| vec![rng.usize(0..40), 1]).collect(), vec![]),
        Operation::BatchedMatmul => {
            let w = [if rng.bool() { a } else { 1 }, if rng.bool() { b } else { 1 }, n, 1];
            (vec![a, b * rng.usize(1..3), m, 1], vec![w[rng.usize(..3)..].to_vec()], vec![])
        }
        _ => (vec![m, a, 1], vec![vec![5, n, 1]], (0..m * a).map(|_| rng.u32(..5).min(rng.u32(..5))).collect()),
    }
}

#[test]
fn tiles_cover_each_output_once_whatever_the_executor_does() {
    let mut rng = Rng::with_seed(3);
    for case in 0..900 {
        let (operation, executor) = (Operation::ALL[case % 3], WHIMS[case / 3 % WHIMS.len()]);
        let (shape, weights, ids) = random_case(operation, &mut rng);
        let (x, leading) = (ramp(shape.iter().product()), &shape[..shape.len() - 1]);
        let widths: Vec<_> = weights.iter().map(|w| w[w.len() - 2]).collect();
        let mut outputs: Vec<_> = widths.iter().map(|n| vec![0.0; x.len() * n]).collect();
        let mut projections = Vec::new();
        for ((w, y), &n) in weights.iter().zip(&mut outputs).zip(&widths) {
            let y = TensorViewMut::from_slice(y, &[leading, &[n]].concat()).unwrap();
            projections.push(Projection::new(zeros(w), y.accumulating()));
        }
        let call = call(operation, TensorView::from_slice(&x, &shape).unwrap(), &ids, &mut projections).unwrap();
        let matrices: Vec<_> = (0..1000).map_while(|row| call.matrix_of(row)).collect();
        let (steps, max) = ([rng.usize(1..4), rng.usize(1..9)], [rng.usize(..20), rng.usize(..50)]);
        let tiling =
            Tiling::new(steps[0], steps[1]).with_max(max[0], max[1]).with_grain(rng.usize(..200)).with_scratch(70);

        let mark = |row: f32, column: usize, matrix: usize| 1.0 + row + (column * 1000 + matrix * 100_000) as f32;
        tiles(call, tiling, &executor, |tile, scratch| {
            assert_eq!((scratch.len(), scratch.as_ptr().addr() % 64), (70, 0));
            assert_eq!(tile.weights().shape(), weights[tile.projection()]);
            let (rows, columns) = (tile.rows(), tile.columns());
            assert!((1..=max[0].max(steps[0])).contains(&rows.len()), "{tile:?}");
            assert!((1..=max[1].max(steps[1])).contains(&columns.len()) && columns.start % steps[1] == 0, "{tile:?}");
            for row in rows {
                let sums = columns.clone().map(|column| mark(tile.activations(row)[0], column, tile.matrix()));
                tile.store(row, columns.start, &sums.collect::<Vec<_>>());
            }
        });
        for (y, &n) in outputs.iter().zip(&widths) {
            let expected: Vec<_> = (0..y.len()).map(|at| mark((at / n) as f32, at % n, matrices[at / n])).collect();
            assert_eq!(*y, expected, "{operation} {shape:?} {weights:?} {tiling:?}");
        }
    }
}

#[test]
fn tiles_store_into_rows_that_no_single_stride_reaches() {
    let (x, mut y) = (ramp(6), [9.0; 12]);
    let output = TensorViewMut::from_slice_strided(&mut y, &[2, 3, 1], &[2, 4, 1]).unwrap();
    let mut projections = [Projection::new(zeros(&[1, 1]), output)];
    let call = Call::matmul(TensorView::from_slice(&x, &[2, 3, 1]).unwrap(), &mut projections).unwrap();
    tiles(call, Tiling::new(1, 1), &Serial, |tile, _| {
        tile.rows().for_each(|row| tile.store(row, 0, tile.activations(row)))
    });
    assert_eq!(y, [0.0, 9.0, 3.0, 9.0, 1.0, 9.0, 4.0, 9.0, 2.0, 9.0, 5.0, 9.0]);
}

/// The rows and columns of each tile, in the order that they are claimed.
fn sizes(operation: Operation, [x, w]: [&[usize]; 2], ids: &[u32], executor: Whim) -> Vec<(usize, usize)> {
    let shape = [&x[..x.len() - 1], &[w[w.len() - 2]]].concat();
    let (mut y, sizes) = (vec![0.0; shape.iter().product()], Mutex::new(Vec::new()));
    let mut projections = [Projection::new(zeros(w), TensorViewMut::from_slice(&mut y, &shape).unwrap())];
    let call = call(operation, zeros(x), ids, &mut projections).unwrap();
    tiles(call, Tiling::new(4, 16).with_max(256, 1024), &executor, |tile, _| {
        sizes.lock().unwrap().push((tile.rows().len(), tile.columns().len()));
    });
    sizes.into_inner().unwrap()
}

/// The share of the time that equal threads are busy, when each claims the next tile as it ends the last.
fn utilisation(sizes: &[(usize, usize)], threads: usize) -> f64 {
    let mut ends = BinaryHeap::from(vec![Reverse(0); threads]);
    for (rows, columns) in sizes {
        ends.peek_mut().unwrap().0 += rows * columns;
    }
    let ends = || ends.iter().map(|end| end.0);
    ends().sum::<usize>() as f64 / (ends().max().unwrap() * threads) as f64
}

#[test]
fn work_divides_evenly_for_up_to_64_threads() {
    let popular: Vec<_> = (0..2048).map(|slot| if slot % 2 == 0 { 63 } else { slot / 2 % 63 }).collect();
    let cases: [(_, [&[usize]; 2], &[u32]); 11] = [
        (Operation::Matmul, [&[1, 4096], &[4096, 4096]], &[]),
        (Operation::Matmul, [&[1, 4096], &[14336, 4096]], &[]),
        (Operation::Matmul, [&[1, 1024], &[151_669, 1024]], &[]),
        (Operation::Matmul, [&[32, 4096], &[4096, 4096]], &[]),
        (Operation::Matmul, [&[512, 4096], &[4096, 4096]], &[]),
        (Operation::Matmul, [&[512, 1536], &[576, 1536]], &[]),
        (Operation::Matmul, [&[1300, 576], &[192, 576]], &[]),
        (Operation::BatchedMatmul, [&[32, 1, 128], &[8, 4096, 128]], &[]),
        (Operation::BatchedMatmul, [&[9, 512, 512], &[3, 64, 512]], &[]),
        (Operation::IndexedMatmul, [&[1, 8, 2048], &[64, 768, 2048]], &[1, 5, 9, 20, 33, 40, 41, 63]),
        (Operation::IndexedMatmul, [&[256, 8, 2048], &[64, 768, 2048]], &popular),
    ];
    for (operation, shapes, ids) in cases {
        for threads in [2, 3, 8, 12, 64] {
            let sizes = sizes(operation, shapes, ids, Whim(threads, |_, _| {}));
            let share = utilisation(&sizes, threads);
            assert!(share >= 0.85, "{shapes:?} keeps {threads} threads busy for {share:.2} of the time");
            assert!(sizes.len() >= 3 * threads, "{shapes:?} has {} tiles for {threads} threads", sizes.len());
        }
    }
}

#[test]
fn a_task_starts_on_its_own_stretch_of_the_weights_whichever_comes_first() {
    let (x, mut y, first) = (ramp(1), [0.0; 240], std::sync::OnceLock::new());
    let mut projections = [Projection::new(zeros(&[240, 1]), TensorViewMut::from_slice(&mut y, &[1, 240]).unwrap())];
    let call = Call::matmul(TensorView::from_slice(&x, &[1, 1]).unwrap(), &mut projections).unwrap();
    tiles(call, Tiling::new(1, 1).with_grain(1), &Whim(4, |_, task| task(3)), |tile, _| {
        first.get_or_init(|| tile.columns().start);
    });
    assert_eq!(first.get(), Some(&180));
}

#[test]
fn threads_cut_columns_before_rows() {
    let sizes = sizes(Operation::Matmul, [&[256, 4096], &[4096, 4096]], &[], Whim(8, |_, _| {}));
    assert!(sizes.iter().all(|&(rows, columns)| rows == 256 && columns >= 64), "{sizes:?}");
}

#[test]
fn a_small_call_is_one_tile_on_the_calling_thread() {
    let never = Whim(64, |_, _| panic!("the threads were woken"));
    assert_eq!(sizes(Operation::Matmul, [&[2, 64], &[64, 64]], &[], never), [(2, 64)]);
    for_each_chunk(&never, &mut [0; 4], 4, |_, chunk| assert_eq!(chunk.len(), 4));
}

#[test]
fn grouped_heads_and_tokens_of_one_expert_share_a_tile() {
    let one = Whim(1, |_, _| {});
    assert_eq!(sizes(Operation::BatchedMatmul, [&[2, 6, 2, 8], &[2, 5, 8]], &[], one), [(6, 5); 4]);
    assert_eq!(sizes(Operation::BatchedMatmul, [&[3, 8], &[5, 8]], &[], one), [(3, 5)]);
    assert_eq!(sizes(Operation::BatchedMatmul, [&[1, 1, 2, 3, 8], &[2, 5, 8]], &[], one), [(3, 5); 2]);
    assert_eq!(sizes(Operation::BatchedMatmul, [&[4, 3, 2, 8], &[2, 1, 5, 8]], &[], one), [(12, 5); 2]);
    assert_eq!(sizes(Operation::IndexedMatmul, [&[2, 2, 8], &[4, 5, 8]], &[3, 0, 3, 3], one), [(1, 5), (3, 5)]);
}

#[test]
fn products_give_their_rows_in_order_of_expert() {
    let (x, mut y) = (ramp(8), [0.0; 4]);
    let mut projection = Projection::new(zeros(&[3, 1, 2]), TensorViewMut::from_slice(&mut y, &[4, 1, 1]).unwrap());
    let mut call = Call::indexed(TensorView::from_slice(&x, &[4, 2]).unwrap(), &[2, 0, 2, 2], &mut projection).unwrap();
    let mut rows = Vec::new();
    let read = |products: Products<'_, '_>, _: &mut Scope| {
        assert_eq!((products.row_len(), products.longest_run(), products.weights().len()), (2, 3, 1));
        rows.extend((0..products.rows()).flat_map(|row| products.activations(row).to_vec()));
        Ok(())
    };
    call.with_products(&mut Scope::new(), read).unwrap();
    assert_eq!(rows, [2.0, 3.0, 0.0, 1.0, 4.0, 5.0, 6.0, 7.0]);
}

#[test]
fn a_store_outside_its_tile_panics_and_writes_nothing() {
    for (row, column, len) in [(0, 2, 1), (2, 2, 1), (1, 1, 1), (1, 3, 2), (1, 5, 0), (1, usize::MAX, 1)] {
        let mut y = [0.0; 18];
        let mut projections = [Projection::new(zeros(&[6, 1]), TensorViewMut::from_slice(&mut y, &[3, 6]).unwrap())];
        let call = Call::matmul(zeros(&[3, 1]), &mut projections).unwrap();
        let stray = |tile: &mut Tile<'_, '_>, _: &mut [u8]| {
            if (tile.rows(), tile.columns()) == (1..2, 2..4) {
                tile.store(row, column, &vec![1.0; len]);
            }
        };
        assert!(
            catch_unwind(AssertUnwindSafe(|| tiles(call, Tiling::new(1, 2).with_max(1, 2), &Serial, stray))).is_err()
        );
        assert_eq!(y, [0.0; 18]);
    }
}

#[test]
fn products_decline_all_but_aligned_rows_of_f32() {
    let values = ramp(16);
    let bytes = TensorView::from(&values).bytes();
    let accepts = |format, skip: usize, shape: &[usize], strides: &[usize]| match Products::accepts(
        &TensorView::strided(format, &bytes[skip..], shape, strides).unwrap(),
    ) {
        Err(Error::Declined { .. }) => false,
        other => other.map(|()| true).unwrap(),
    };
    assert!(accepts(Format::F32, 4, &[2, 2], &[12, 4]));
    assert!(accepts(Format::F32, 0, &[1, 2], &[9, 4]));
    assert!(accepts(Format::F32, 1, &[0, 2], &[8, 4]));
    assert!(!accepts(Format::F32, 1, &[2, 2], &[8, 4]));
    assert!(!accepts(Format::F32, 2, &[2, 2], &[10, 4]));
    assert!(!accepts(Format::F32, 0, &[2, 2], &[9, 4]));
    assert!(!accepts(Format::F32, 0, &[2, 2], &[4, 8]));
    assert!(!accepts(Format::F16, 0, &[2, 2], &[4, 2]));
}

#[test]
fn chunks_are_each_visited_once_whatever_the_executor_does() {
    for executor in WHIMS {
        let mut values = [0; 9];
        for_each_chunk(&executor, &mut values[..7], 3, |index, chunk| {
            chunk.iter_mut().for_each(|value| *value += index + 1)
        });
        assert_eq!(values, [1, 1, 1, 2, 2, 2, 3, 0, 0]);
        for_each_chunk(&executor, &mut values, 0, |index, chunk| chunk[0] = index);
        assert_eq!(values, [0, 1, 2, 3, 4, 5, 6, 7, 8]);
    }
}

#[test]
fn a_chunk_that_fails_gives_its_error_and_stops_no_other() {
    let (error, mut values) = (Error::Declined { reason: "it is the second" }, [0; 3]);
    let outcome = try_for_each_chunk(&Serial, &mut values, 1, |index, chunk| {
        chunk[0] = 7;
        if index == 1 { Err(error.clone()) } else { Ok(()) }
    });
    assert_eq!((outcome, values), (Err(error), [7; 3]));
    assert_eq!(try_for_each_chunk(&Serial, &mut values, 2, |_, _| Ok(())), Ok(()));
}

/// Runs nothing, and notes how many tasks it was asked for.
struct Asked(usize, AtomicUsize);

impl Executor for Asked {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, tasks: usize, _: Task<'_>) {
        self.1.fetch_add(tasks, Relaxed);
    }
}

#[test]
fn chunks_and_tiles_ask_for_as_many_threads_as_they_can_use() {
    for (threads, pieces, asked) in [(4, 3, 3), (4, 9, 4), (2, 2, 2), (1, 9, 0), (4, 1, 0)] {
        let executor = Arc::new(Asked(threads, AtomicUsize::new(0)));
        for_each_chunk(&executor, &mut vec![0; 2 * pieces], 2, |_, _| {});
        assert_eq!(executor.1.swap(0, Relaxed), asked);

        let mut y = vec![0.0; pieces];
        let mut projections = [Projection::new(zeros(&[pieces, 1]), &mut y)];
        tiles(
            Call::matmul(zeros(&[1]), &mut projections).unwrap(),
            Tiling::new(1, 1).with_grain(1),
            &executor,
            |_, _| {},
        );
        assert_eq!(executor.1.load(Relaxed), asked);
    }
}

#[test]
fn the_serial_executor_runs_its_tasks_in_order_on_one_thread() {
    let order = Mutex::new(Vec::new());
    Serial.run(3, &|task| order.lock().unwrap().push(task));
    assert_eq!((Serial.threads(), order.into_inner().unwrap()), (1, vec![0, 1, 2]));
}
