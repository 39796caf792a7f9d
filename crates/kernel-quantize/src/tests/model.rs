//! What only the library shows of whole models, and their scales. The tests of `kernels quantize` have the rest.

use std::fs;
use std::ops::ControlFlow::{Break, Continue};

use kernel_gguf::Gguf;
use kernel_gguf::test_support::Writer;

use super::{data, relative_error};
use crate::model::{Conversion, ModelError, Options, Override, Report, StandIn, Target, Warning};
use crate::{Format, Serial};

const F8: Format = Format::F8_E4M3;

struct Planned {
    folder: tempfile::TempDir,
    conversion: Conversion,
}

fn plan(model: &Writer, options: &Options) -> Planned {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in"), model.finish()).unwrap();
    Planned { conversion: Conversion::plan(folder.path().join("in"), options).unwrap(), folder }
}

impl Planned {
    fn save(&self) -> (Gguf, Report) {
        let path = self.folder.path().join("out");
        let report = self.conversion.save(&path, &Serial, |_| Continue(())).unwrap();
        (Gguf::read(path).unwrap(), report)
    }
}

fn to(format: Format) -> Options {
    Options { requantize: true, ..Options::new(Target::Format(format)) }
}

fn of_architecture(name: &str) -> Writer {
    Writer::new().key("general.architecture", name).key(&format!("{name}.block_count"), 1_u32)
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

/// With the scale applied.
fn values(model: &Gguf, name: &str) -> Vec<f32> {
    let view = model.view(name).unwrap();
    let mut values = vec![0.0; view.shape().iter().product()];
    view.decode(&mut values).unwrap();
    values
}

/// 128 KiB of buffers hold 16,384 values, so `a` is three pieces.
fn two_tensors() -> Planned {
    let model = Writer::new().tensor("a", Format::F16, &[3, 1 << 14], &[0; 3 << 15]).f32_tensor("b", &[2], &[1.0; 2]);
    plan(&model, &Options { max_buffer_bytes: 1 << 17, ..to(Format::BF16) })
}

#[test]
fn progress_names_each_tensor_and_counts_every_byte() {
    let (Planned { folder, conversion }, mut calls) = (two_tensors(), Vec::new());
    let saved = conversion.save(folder.path().join("out"), &Serial, |at| {
        assert_eq!((at.tensor.name(), at.tensors, at.bytes), (["a", "b"][at.tensors_done], 2, 98_312));
        calls.push((at.tensors_done, at.bytes_done));
        Continue(())
    });
    assert_eq!(saved.unwrap().file_bytes, fs::metadata(folder.path().join("out")).unwrap().len());
    assert_eq!(calls, [(0, 0), (0, 32_768), (0, 65_536), (0, 98_304), (1, 98_304), (1, 98_312)]);
}

#[test]
fn cancelling_at_any_call_stops_at_once_and_leaves_the_old_file() {
    let Planned { folder, conversion } = two_tensors();
    let path = folder.path().join("out");
    fs::write(&path, "old").unwrap();
    for last in 1..=6 {
        let mut calls = 0;
        let outcome = conversion.save(&path, &Serial, |_| {
            calls += 1;
            if calls == last { Break(()) } else { Continue(()) }
        });
        assert!(matches!(outcome, Err(ModelError::Cancelled)) && calls == last, "{outcome:?}");
        assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"old".into(), 2));
    }
}

#[test]
fn a_conversion_can_be_handed_to_other_threads() {
    let planned = two_tensors();
    let (model, _) = std::thread::spawn(move || planned.save()).join().unwrap();
    assert_eq!(model.info("a").unwrap().format(), Some(Format::BF16));
}

#[test]
fn f8_gets_a_scale_for_each_expert_that_brings_its_largest_value_to_448() {
    let model = Writer::new().f32_tensor("w.weight", &[3, 1, 2], &[7.0, -3.5, 0.0, 0.0, -896.0, 2.0]);
    let (model, report) = plan(&model, &to(F8)).save();
    assert_eq!(model.bytes("w.weight").unwrap(), [0x7e, 0xf6, 0, 0, 0xfe, 0x38]);
    assert_eq!(floats(model.bytes("w.scale").unwrap()), [1.0 / 64.0, 1.0, 2.0]);
    assert_eq!((report.tensors[1].source.is_none(), report.file_type), (true, 42));
}

#[test]
fn a_scale_is_neither_lost_nor_applied_twice_between_any_formats() {
    let stored: Vec<f32> = data::weights(128, 1).iter().map(|value| value * 500.0).collect();
    for from in [F8, Format::NVFP4, Format::F32] {
        let bytes = super::encode(&super::plain(from, 64), &stored);
        let mut decoded = [0.0; 128];
        from.decode(&bytes, &mut decoded).unwrap();
        for scale in [&[0.003][..], &[0.003, 0.05]] {
            let expected: Vec<f32> =
                decoded.iter().enumerate().map(|(at, it)| it * scale[at / 64 % scale.len()]).collect();
            // The scale comes first, as it does in the files of llama.cpp's converter.
            let model = Writer::new().f32_tensor("w.scale", &[scale.len()], scale);
            let model = model.tensor("w.weight", from, &[2, 1, 64], &bytes);
            for (format, most) in [(F8, 0.04), (Format::Q8_0, 0.01), (Format::F16, 0.001)] {
                let (new, report) = plan(&model, &to(format)).save();
                let error = relative_error(&expected, &values(&new, "w.weight"));
                let reported = report.loss().unwrap().relative_error();
                assert!(error < most && (error - reported).abs() < 1e-6, "{from} to {format}: {error}, {reported}");
                assert_eq!((new.tensors().len(), new.info("w.scale").unwrap().shape()), (2, &[scale.len()][..]));
            }
        }
    }
}

#[test]
fn f8_is_written_only_where_llama_cpp_applies_its_scale_unless_it_is_asked_for_by_name() {
    let names = ["blk.0.ffn_up.weight", "token_embd.weight"];
    let with_tensors = |model| names.iter().fold(model, |it: Writer, name| it.f32_tensor(name, &[2, 32], &[0.5; 64]));
    let formats = |model: &Gguf| model.tensors().iter().map(|it| it.format().unwrap()).collect::<Vec<_>>();

    let (model, report) = plan(&with_tensors(of_architecture("llama")), &to(F8)).save();
    assert_eq!(formats(&model), [F8, Format::F32, Format::Q8_0]);
    assert_eq!(report.tensors[2].instead_of, Some((F8, StandIn::ScaleNotRead)));

    // Kimi K3's graph leaves out this scale, so even one that is there must keep its value.
    let kimi = with_tensors(of_architecture("kimi-k3")).f32_tensor("blk.0.ffn_up.scale", &[1], &[1.0]);
    assert_eq!(formats(&plan(&kimi, &to(F8)).save().0), [Format::Q8_0, Format::Q8_0, Format::F32]);
    let planned = plan(&kimi, &Options { overrides: vec![Override::new("up", F8).unwrap()], ..to(Format::F16) });
    assert_eq!(planned.conversion.warnings(), [Warning::Unscaled(vec![names[0].into()])]);
    let (model, _) = planned.save();
    assert_eq!(model.bytes(names[0]).unwrap(), [0x30; 64]);
    assert_eq!(floats(model.bytes("blk.0.ffn_up.scale").unwrap()), [1.0]);
}

#[test]
fn another_tensor_under_a_scales_name_is_left_alone() {
    let model = Writer::new().f32_tensor("w.weight", &[1, 2], &[1.0, 2.0]).f32_tensor("w.scale", &[2], &[3.0, 4.0]);
    let (model, _) = plan(&model, &to(F8)).save();
    assert_eq!([values(&model, "w.weight"), values(&model, "w.scale")], [[1.0, 2.0], [3.0, 4.0]]);
}

#[test]
fn a_value_or_a_scale_that_is_not_finite_is_refused_on_the_way_to_f8() {
    for (value, scale, culprit) in
        [(f32::INFINITY, 1.0, "w.weight"), (1.0, f32::NAN, "w.scale"), (1e30, 1e30, "w.scale")]
    {
        let model = Writer::new().f32_tensor("w.weight", &[1, 2], &[1.0, value]).f32_tensor("w.scale", &[1], &[scale]);
        let Planned { folder, conversion } = plan(&model, &to(F8));
        let outcome = conversion.save(folder.path().join("out"), &Serial, |_| Continue(()));
        assert!(matches!(&outcome, Err(ModelError::Values { tensor, .. }) if tensor == culprit), "{outcome:?}");
    }
}

#[test]
fn an_alignment_that_ggml_refuses_is_dropped() {
    let (model, _) = plan(&Writer::aligned(24).f32_tensor("w", &[1, 2], &[1.0, 2.0]), &to(Format::F16)).save();
    assert_eq!(
        (model.metadata().optional::<u32>("general.alignment").unwrap(), values(&model, "w")),
        (None, vec![1.0, 2.0])
    );
}
