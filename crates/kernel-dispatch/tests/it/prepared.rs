//! Preparing weights: their size, their memory, and the way back to their rows.

use std::sync::{Arc, Mutex};

use kernel_dispatch::{
    AlignedBytes, Call, Dispatcher, Error, Executor, Format, Kernel, KernelKey, Layout, OperandKey, Operation,
    PanelOrder, Pool, Prepared, Scope, TensorView, Weights, WeightsRef,
};
use kernel_testkit::{activations, count_allocations};

use crate::support::*;
use crate::threads::Idle;
use crate::traces::traced;

/// A kernel whose panels of 16 rows hold their Q8_0 bytes backwards.
struct Backwards;

impl PanelOrder for Backwards {
    fn rows(&self) -> usize {
        16
    }

    fn pack(&self, rows: &TensorView<'_>, panel: &mut [u8]) {
        let bytes = (0..rows.shape()[0]).flat_map(|row| rows.row(row).unwrap());
        panel.iter_mut().rev().zip(bytes).for_each(|(out, byte)| *out = *byte);
    }

    fn unpack(&self, panel: &[u8], row: usize, first: usize, out: &mut [u8]) {
        let bytes = panel.iter().rev().skip(row * panel.len() / 16 + first * 34);
        out.iter_mut().zip(bytes).for_each(|(out, byte)| *out = *byte);
    }
}

impl Kernel for Backwards {
    fn run(&self, _: &mut Call<'_, '_>, _: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
        unreachable!("preparing runs no kernel")
    }

    fn panel_order(&self, _: Format) -> Option<Arc<dyn PanelOrder>> {
        Some(Arc::new(Self))
    }
}

/// A kernel with only a `prepare` of its own, which gives this.
struct OwnMemory(Result<(), Error>);

impl Kernel for OwnMemory {
    fn run(&self, _: &mut Call<'_, '_>, _: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
        Err(Error::Declined { reason: "it only prepares" })
    }

    fn prepare(&self, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
        self.0.clone().map(|()| Some(Prepared::new(weights, ())))
    }
}

fn backwards(executor: impl Executor + 'static) -> Dispatcher {
    let experts = KernelKey::new(Operation::IndexedMatmul, OperandKey::F32, Q8_0.weights());
    bare().register(Q8_0, 0, Backwards).register(experts, 0, Backwards).executor(executor).build().unwrap()
}

fn is_reordered(prepared: &Prepared) -> bool {
    WeightsRef::from(prepared).key().layout() == Layout::Prepared
}

#[track_caller]
fn assert_gives_back(prepared: &Prepared, w: &Weights) {
    let (k, leading) = w.shape().split_last().unwrap();
    let (rows, row_bytes) = (leading.iter().product::<usize>(), w.format().row_bytes(*k).unwrap());
    for range in [0..rows, rows / 2..rows, rows..rows] {
        let mut bytes = vec![0xa5; range.len() * row_bytes];
        prepared.copy_rows(range.clone(), &mut bytes).unwrap();
        assert!(bytes == w.view().bytes()[range.start * row_bytes..], "{w:?}, rows {range:?}");
    }
    let chosen = [rows - 1, 0, rows / 2, 0].map(|row| row as u32);
    let (mut values, mut expected) = (vec![f32::NAN; 4 * k], vec![0.0; 4 * k]);
    assert_eq!(count_allocations(|| prepared.decode_rows(&chosen, &mut values).unwrap()), 0);
    w.view().decode_rows(&chosen, &mut expected).unwrap();
    assert!(bits(&values) == bits(&expected), "{w:?}");
}

#[test]
fn prepared_weights_give_back_their_rows() {
    for shape in [&[31, 4096][..], &[3, 30, 64], &[1, 64], &[64]] {
        let w = seeded(Format::Q8_0, shape, 1);
        let prepared = backwards(Pool::new(2)).prepare(&w).unwrap();
        assert_eq!(is_reordered(&prepared), w.view().bytes().len() > 68);
        assert_gives_back(&prepared, &w);
    }
}

#[test]
fn rows_out_of_range_and_outputs_of_another_length_are_errors() {
    for rows in [16, 2] {
        let prepared = backwards(Pool::new(1)).prepare(&seeded(Format::Q8_0, &[rows, 32], 1)).unwrap();
        let (mut values, mut bytes) = ([7.0; 64], [7; 68]);
        assert!(matches!(prepared.decode_rows(&[0, 16], &mut values), Err(Error::OutOfRange { index: 16, .. })));
        assert!(matches!(prepared.decode_rows(&[0], &mut values), Err(Error::BufferSize { needed: 128, .. })));
        assert!(matches!(prepared.copy_rows(15..17, &mut bytes), Err(Error::OutOfRange { index: 17, .. })));
        assert!(matches!(prepared.copy_rows(0..1, &mut bytes), Err(Error::BufferSize { needed: 34, .. })));
        assert_eq!((values, bytes), ([7.0; 64], [7; 68]));
    }
}

/// Memory that starts off a cache line, and holds leftovers.
struct Askew(AlignedBytes);

impl AsRef<[u8]> for Askew {
    fn as_ref(&self) -> &[u8] {
        &self.0[1..]
    }
}

impl AsMut<[u8]> for Askew {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0[1..]
    }
}

#[test]
fn every_format_is_prepared_into_any_memory_with_the_same_bits_and_comes_back() {
    // On x86, one for each vector width.
    let masked = ["", "avx512f", "avx2"].map(|name| standard().mask(name).executor(Pool::new(2)).build().unwrap());
    for (dispatcher, &format) in masked.iter().flat_map(|each| Format::ALL.iter().map(move |format| (each, format))) {
        let (n, k) = (125, if format.is_dense() { 1100 } else { 2 * format.block_len().max(96).next_power_of_two() });
        let (w, x) = (seeded(format, &[n, k], 1), activations(k, 2));
        let mut memory = AlignedBytes::zeroed(1 + dispatcher.prepared_size(format, &[n, k]).unwrap()).unwrap();
        memory.fill(0xff);
        let prepared = dispatcher.prepare_into(w.view(), Askew(memory)).unwrap();
        assert_eq!(is_reordered(&prepared), fastest() == "simd");
        assert_formula(dispatcher, (&x).into(), w.view(), &multiply(dispatcher, (&x).into(), &prepared).unwrap());
        assert_gives_back(&prepared, &w);
    }
}

#[test]
fn the_callers_memory_holds_the_panels_and_must_be_large_enough() {
    let (dispatcher, w) = (backwards(Pool::new(1)), seeded(Format::Q8_0, &[2, 31, 32], 1));
    assert_eq!(dispatcher.prepared_size(Format::Q8_0, w.shape()), Ok(2 * 32 * 34));
    let memory = vec![0xff; 2 * 32 * 34 + 5];
    let start = memory.as_ptr();
    let prepared = dispatcher.prepare_into(w.view(), memory).unwrap();
    let (_, panels) = WeightsRef::from(&prepared).panels::<Backwards>().unwrap();
    assert_eq!((panels.as_ptr(), panels.len(), &panels[16 * 34..17 * 34]), (start, 2 * 32 * 34, &[0; 34][..]));
    assert_eq!(WeightsRef::from(&prepared).addresses(), start.addr()..start.addr() + 2 * 32 * 34);
    let stored = w.view().bytes().as_ptr().addr();
    assert_eq!(WeightsRef::from(&w).addresses(), stored..stored + 2 * 31 * 34);

    let short = dispatcher.prepare_into(w.view(), vec![0; 2175]);
    assert!(matches!(short, Err(Error::BufferSize { needed: 2176, actual: 2175, .. })));
    let turned = dispatcher.prepare_into(w.view().transpose(1, 2).unwrap(), vec![0; 9999]);
    assert!(matches!(turned, Err(Error::Strides { .. })));
    assert!(matches!(dispatcher.prepared_size(Format::Q8_0, &[2, 33]), Err(Error::PartialBlock { .. })));
}

#[test]
fn weights_that_panels_would_pad_by_over_an_eighth_are_shared() {
    let size = |rows| backwards(Pool::new(1)).prepared_size(Format::Q8_0, &[rows, 32]).unwrap() / 34;
    assert_eq!([0, 1, 14, 15, 17, 128, 129].map(size), [0, 1, 14, 16, 17, 128, 144]);
    let long_row = seeded(Format::Q4_K, &[1, 1 << 16], 1);
    let prepared = standard().build().unwrap().prepare(&long_row).unwrap();
    assert!(std::ptr::eq(WeightsRef::from(&prepared).view().unwrap().bytes(), long_row.view().bytes()));
}

#[test]
fn preparing_uses_the_executor_and_releases_its_source_a_slab_at_a_time() {
    const LEN: usize = 5000 * 32 * 34;
    let (released, executor) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Idle::default()));
    let log = released.clone();
    let w = Weights::shared(Format::Q8_0, Arc::new(vec![0; 7 + LEN]), 7, &[5000, 1024]).unwrap();
    backwards(executor.clone()).prepare(&w.with_release(move |bytes| log.lock().unwrap().push(bytes))).unwrap();
    let released = released.lock().unwrap();
    assert!(released.iter().all(|bytes| bytes.len() <= 2 << 20), "{released:?}");
    assert_eq!(released.iter().try_fold(7, |end, bytes| (bytes.start == end).then_some(bytes.end)), Some(7 + LEN));
    assert_eq!(executor.calls(), released.len());
}

#[test]
fn a_kernel_without_panels_still_prepares_but_gives_no_rows_back() {
    let dispatcher = standard().register(Q8_0, 100, OwnMemory(Ok(()))).build().unwrap();
    let (w, released) = (seeded(Format::Q8_0, &[64, 32], 1), Arc::new(Mutex::new(0..0)));
    let log = released.clone();
    let prepared = dispatcher.prepare(&w.clone().with_release(move |bytes| *log.lock().unwrap() = bytes)).unwrap();
    assert_eq!((is_reordered(&prepared), released.lock().unwrap().clone()), (true, 0..64 * 34));
    let error = prepared.decode_rows(&[0], &mut [0.0; 32]).unwrap_err().to_string();
    assert!(error.ends_with("keep the original weights too"), "{error}");
    assert!(WeightsRef::from(&prepared).view().unwrap_err().to_string().contains("Prepared::decode_rows"));
    assert!(WeightsRef::from(&prepared).addresses().is_empty());

    let copy = dispatcher.prepare_into(w.view(), vec![0; 64 * 34]).unwrap();
    assert!(!is_reordered(&copy));
    assert_gives_back(&copy, &w);
}

#[test]
fn without_memory_for_a_copy_the_weights_are_shared_with_one_warning() {
    let dispatcher = standard().register(Q8_0, 100, OwnMemory(Err(Error::OutOfMemory { bytes: 9 }))).build().unwrap();
    let (w, x) = (seeded(Format::Q8_0, &[64, 32], 1).named("up"), activations(32, 2));
    let ([prepared, _], traces) = traced(|| [0, 1].map(|_| dispatcher.prepare(&w).unwrap()));
    assert_eq!(traces.only("PrepareOutOfMemory").get(["tensor", "bytes"]), ["up", "9"]);
    assert_formula(&dispatcher, (&x).into(), w.view(), &multiply(&dispatcher, (&x).into(), &prepared).unwrap());
}
