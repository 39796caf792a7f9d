//! Operands that no fast kernel reads in place.

use kernel_dispatch::{
    Call, Dispatcher, Error, Executor, Format, Kernel, KernelKey, Layout, OperandKey, Operation, Rejection, Scope,
    Strictness, TensorView, WeightsRef,
};
use kernel_scalar::Reference;
use kernel_testkit::activations;

use crate::support::*;
use crate::traces::traced;

/// Right numbers, for gapless operands only.
struct Fussy;

impl Kernel for Fussy {
    fn accepts(&self, x: &TensorView<'_>, w: &WeightsRef<'_>) -> Result<(), Error> {
        let gapless = |view: &TensorView<'_>| view.reshape(view.shape()).is_ok();
        if gapless(x) && gapless(&w.view()?) { Ok(()) } else { Err(Error::Declined { reason: "gaps" }) }
    }

    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        Reference.run(call, scope, executor)
    }
}

fn fussy(keys: &[KernelKey]) -> Dispatcher {
    keys.iter().fold(bare(), |builder, &key| builder.register(key, 0, Fussy)).build().unwrap()
}

/// Checks the bits, and that the fast kernel ran after this one adapter.
#[track_caller]
fn assert_adapted(x: TensorView<'_>, kind: &str, bytes: usize) {
    let (dispatcher, w) = (standard().build().unwrap(), seeded(Format::Q8_0, &[5, 64], 2));
    let (y, traces) = traced(|| multiply(&dispatcher, x, &w).unwrap());
    assert_formula(&dispatcher, x, w.view(), &y);
    let expected = [kind, "activations", &x.key().to_string(), &bytes.to_string()];
    assert_eq!(traces.only("AdapterInserted").get(["kind", "operand", "from", "bytes"]), expected);
    assert_eq!(traces.providers(), [fastest()]);
}

#[test]
fn strided_gather_reports_its_bytes() {
    let values = activations(64 * 6, 1);
    assert_adapted(view(&values, &[64, 6]).transpose(0, 1).unwrap(), "gather", 6 * 64 * 4);
    assert_adapted(TensorView::from_slice_strided(&values, &[64], &[3]).unwrap(), "gather", 64 * 4);
    assert_adapted(TensorView::from_slice_strided(&values, &[2, 64], &[1, 0]).unwrap(), "gather", 2 * 64 * 4);
}

#[test]
fn unaligned_activations_are_gathered() {
    let values = activations(128, 1);
    let bytes = [&[0], view(&values, &[128]).bytes()].concat();
    let bytes = kernel_testkit::Guarded::at_start(&bytes, 0);
    assert_adapted(TensorView::new(Format::F32, &bytes[1..], &[2, 64]).unwrap(), "gather", 512);
}

#[test]
fn activations_in_other_formats_are_converted_visibly() {
    for format in [Format::F16, Format::BF16, Format::Q8_0] {
        assert_adapted(seeded(format, &[2, 3, 64], 1).view(), "convert", 6 * 64 * 4);
    }
}

#[test]
fn a_repeated_axis_is_gathered_once() {
    for format in [Format::F16, Format::Q8_0] {
        let rows = seeded(format, &[2, 64], 1);
        let strides = [&[0], rows.view().strides()].concat();
        assert_adapted(
            TensorView::strided(format, rows.view().bytes(), &[50, 2, 64], &strides).unwrap(),
            "convert",
            512,
        );
    }
    // A stride of 0 along the blocks repeats 32 different values.
    let blocks = seeded(Format::Q8_0, &[64, 32], 1);
    let repeated = TensorView::strided(Format::Q8_0, blocks.view().bytes(), &[64, 64], &[34, 0]).unwrap();
    assert_adapted(repeated.transpose(0, 1).unwrap(), "convert", 64 * 64 * 4);
}

#[test]
fn rows_any_stride_apart_are_read_in_place() {
    let (dispatcher, values) =
        (standard().strictness(Strictness::NoGather).build().unwrap(), activations(2 * 3 * 96, 1));
    let x = view(&values, &[2, 3, 96]).slice(2, 7..71).unwrap().transpose(0, 1).unwrap();
    for format in [Format::Q8_0, Format::F16] {
        let wide = seeded(format, &[5, 128], 2);
        let w = wide.view().slice(1, 32..96).unwrap();
        assert_formula(&dispatcher, x, w, &multiply(&dispatcher, x, w).unwrap());
    }
}

#[test]
fn activations_that_a_kernel_cannot_flatten_are_gathered_before_the_weights() {
    let (values, w) = (activations(2 * 3 * 8, 1), seeded(Format::F32, &[5, 8], 2));
    let x = view(&values, &[2, 3, 8]).transpose(0, 1).unwrap();
    let (y, traces) = traced(|| multiply(&fussy(&[F32]), x, &w).unwrap());
    assert_accurate(x, w.view(), &y);
    assert_eq!(traces.names(), ["KernelDeclined", "AdapterInserted", "KernelRun"]);
}

#[test]
fn a_weight_with_unexpected_strides_gives_right_numbers_and_an_event() {
    let (values, stored) = (activations(2 * 3 * 8, 1), seeded(Format::F16, &[5, 24], 2));
    let w = TensorView::strided(Format::F16, stored.view().bytes(), &[5, 8], &[48, 6]).unwrap();
    let strided = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::new(Format::F16, Layout::Strided));
    let (dispatcher, x) = (fussy(&[F32, strided]), view(&values, &[6, 8]));
    let (y, traces) = traced(|| multiply(&dispatcher, x, w).unwrap());
    assert_accurate(x, w, &y);
    assert_eq!(traces.only("AdapterInserted").get(["kind", "operand", "bytes"]), ["convert", "weights", "160"]);
    assert_eq!(traces.providers(), ["custom"]);

    let plan = dispatcher.plan(Operation::Matmul, x, w);
    assert_eq!((plan.kernel().unwrap().key(), &plan.rejected()[0].1), (&F32, &Rejection::Declined("gaps")));
    assert!(plan.to_string().contains("first: convert the weights from Float16/Dense(2B) strided into 160 bytes"));

    let standard = standard().strictness(Strictness::NoFallback).build().unwrap();
    assert_formula(&standard, x, w, &multiply(&standard, x, w).unwrap());
}

#[test]
fn both_operands_are_gathered_only_if_both_are_in_the_way() {
    let (values, halves) = (activations(64, 1), seeded(Format::F16, &[2, 8], 2));
    let w = view(&values, &[8, 8]).transpose(0, 1).unwrap();
    let gathered = |keys: &[KernelKey], x, w| {
        let dispatcher = fussy(keys);
        assert_accurate(x, w, &multiply(&dispatcher, x, w).unwrap());
        dispatcher.plan(Operation::Matmul, x, w).adapters().iter().map(|adapter| adapter.operand()).collect::<Vec<_>>()
    };
    let gaps = view(&values, &[4, 16]).slice(1, 0..8).unwrap();
    assert_eq!(gathered(&[F32], halves.view(), w), ["activations", "weights"]);
    assert_eq!(gathered(&[F32], gaps, w), ["weights", "activations"]);
    assert_eq!(gathered(&[F32], gaps, gaps), ["activations", "weights"]);
    assert!(gathered(&[F32], w, halves.view()).is_empty(), "weights are not converted for their format alone");
    assert!(gathered(&[Q8_0], halves.view(), w).is_empty(), "no kernel would take the copies");
}

#[test]
fn a_transposed_blocked_weight_goes_to_the_reference_ungathered() {
    let (x, stored) = (activations(2 * 3, 1), seeded(Format::Q8_0, &[3, 64], 2));
    let (x, w) = (view(&x, &[2, 3]), stored.view().transpose(0, 1).unwrap());
    let (y, traces) = traced(|| multiply(&standard().build().unwrap(), x, w).unwrap());
    assert_accurate(x, w, &y);
    assert_eq!(traces.names(), ["ReferenceFallback", "KernelRun"]);
}

#[test]
fn strict_mode_refuses_gathers_only_when_asked() {
    let (x, w) = (seeded(Format::F16, &[2, 32], 1), seeded(Format::Q8_0, &[5, 32], 2));
    let run = |strictness| multiply(&standard().strictness(strictness).build().unwrap(), x.view(), &w);
    assert!(run(Strictness::NoFallback).is_ok());
    let refusal = Error::GatherRefused { operand: "activations", key: x.view().key(), bytes: 256 };
    assert_eq!(run(Strictness::NoGather), Err(refusal));
}
