use std::fs;

use kernel_api::Format;
use kernel_gguf::test_support::Writer;
use kernel_gguf::{ErrorKind, Gguf};

use crate::{assert_refused, one_tensor, values};

/// Written out field by field from the specification, so that the reader and the test writer cannot share a mistake.
#[test]
fn a_file_spelled_out_in_bytes_opens_as_version_2_and_3() {
    for version in [2, 3] {
        let file = [
            &b"GGUF"[..],
            &[version, 0, 0, 0],
            b"\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0",
            b"\x01\0\0\0\0\0\0\0k\x04\0\0\0\x07\x01\0\0",
            b"\x01\0\0\0\0\0\0\0w\x02\0\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\0\0\0",
            &[0; 14],
            b"\x00\x3c\x00\xc0",
        ];
        let model = Gguf::from_bytes(file.concat()).unwrap();
        assert_eq!(model.metadata().get::<u32>("k").unwrap(), 263);
        assert_eq!(model.tensor("w").unwrap().shape(), [1, 2]);
        assert_eq!(values(&model, "w"), [1.0, -2.0]);
    }
}

#[test]
fn tensors_of_every_format_are_the_files_own_bytes() {
    let data = |format: Format| (0..6 * format.block_bytes()).map(|at| at as u8).collect::<Vec<_>>();
    let add = |file: Writer, &format: &Format| {
        file.tensor(format.name(), format, &[3, 2 * format.block_len()], &data(format))
    };
    let file = Format::ALL.iter().fold(Writer::new(), add).finish();
    let model = Gguf::from_slice(&file).unwrap();
    assert_eq!(model.tensors().len(), 29);
    for (info, &format) in model.tensors().iter().zip(Format::ALL) {
        assert_eq!((info.name(), info.format()), (format.name(), Some(format)));
        assert_eq!((info.shape(), info.byte_len()), (&[3, 2 * format.block_len()][..], Some(data(format).len())));
        let bytes = model.view(info.name()).unwrap().bytes();
        assert_eq!(bytes, data(format));
        assert!(file.as_ptr_range().contains(&bytes.as_ptr()));
    }
}

#[test]
fn the_files_own_alignment_is_honoured() {
    for alignment in [1, 8, 16, 24, 64, 4096] {
        let file = Writer::aligned(alignment).f32_tensor("a", &[1], &[1.0]).f32_tensor("b", &[2], &[2.0, 3.0]);
        let model = Gguf::from_bytes(file.finish()).unwrap();
        assert_eq!((values(&model, "a"), values(&model, "b")), (vec![1.0], vec![2.0, 3.0]));
    }
}

#[test]
fn a_tensor_outlives_its_model_and_crosses_threads() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, one_tensor().finish()).unwrap();
    let weights = Gguf::open(&path).unwrap().tensor("a.weight").unwrap();
    assert_eq!(weights.name(), Some("a.weight"));
    assert_eq!(std::thread::spawn(move || weights.view().get(&[0, 3])).join().unwrap(), Ok(4.0));
}

#[test]
fn a_model_that_was_read_is_aligned_and_ignores_later_changes_to_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    // The long value makes the header span several of the reader's first reads.
    let file = Writer::aligned(64).key("long", "x".repeat(300_000)).key("next", vec![7_u8; 400_000]);
    fs::write(&path, file.f32_tensor("a", &[2], &[1.0, 2.0]).finish()).unwrap();
    let model = Gguf::read(&path).unwrap();
    fs::write(&path, "").unwrap();
    assert_eq!(values(&model, "a"), [1.0, 2.0]);
    assert_eq!(model.view("a").unwrap().bytes().as_ptr().addr() % 64, 0);
}

#[test]
fn a_tensor_of_unknown_type_is_refused_by_number_while_the_others_work() {
    let model = Gguf::from_bytes(one_tensor().raw_tensor("odd", 36, &[1, 4], 0).finish()).unwrap();
    let error = model.tensor("odd").unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::UnknownType { gguf_type: 36, .. }), "{error}");
    let info = model.info("odd").unwrap();
    assert_eq!((info.gguf_type(), info.format(), info.byte_len()), (36, None, None));
    assert_eq!(values(&model, "a.weight"), [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn a_missing_tensor_is_answered_with_the_nearest_name() {
    let file = one_tensor().f32_tensor("blk.0.up.weight", &[1], &[0.0]).f32_tensor("blk.1.up.weight", &[1], &[0.0]);
    let error = Gguf::from_bytes(file.finish()).unwrap().tensor("blk.1.up").unwrap_err();
    assert_eq!(error.to_string(), r#"the model has no tensor "blk.1.up"; the nearest is "blk.1.up.weight""#);
}

#[test]
fn scalars_stacks_and_empty_tensors_keep_their_shapes() {
    let file = Writer::new().f32_tensor("scalar", &[], &[5.0]).f32_tensor("stack", &[2, 1, 3], &[1.0; 6]);
    let file = file.tensor("no rows", Format::Q4_K, &[0, 256], &[]).tensor("no columns", Format::Q4_K, &[3, 0], &[]);
    let model = Gguf::from_bytes(file.finish()).unwrap();
    let shapes = ["scalar", "stack", "no rows", "no columns"].map(|name| model.tensor(name).unwrap().shape().to_vec());
    assert_eq!(shapes, [vec![1], vec![2, 1, 3], vec![0, 256], vec![3, 0]]);
    assert_eq!(values(&model, "scalar"), [5.0]);
    assert_eq!(format!("{model:?}"), "Gguf { shards: 1, keys: 0, tensors: 4 }");
}

#[test]
fn leading_dimensions_of_one_come_and_go_to_give_the_rank_asked_for() {
    let file = one_tensor().f32_tensor("row", &[2], &[5.0, 6.0]).f32_tensor("column", &[2, 1], &[0.0; 2]);
    let model = Gguf::from_bytes(file.finish()).unwrap();
    let shape = |name, rank| model.tensor_of_rank(name, rank).map(|weights| weights.shape().to_vec());
    assert_eq!(model.tensor_of_rank("row", 2).unwrap().view().get(&[0, 1]), Ok(6.0));
    assert_eq!(shape("column", 3).unwrap(), [1, 2, 1]);
    assert_eq!(shape("a.weight", 1).unwrap(), [4]);
    for rank in [0, 1, 9, usize::MAX] {
        assert!(matches!(shape("column", rank).unwrap_err().kind(), ErrorKind::WrongRank { .. }), "{rank}");
    }
}

#[test]
fn types_that_are_no_weight_format_have_ggmls_name_and_size() {
    // The bytes of 256 values, by ggml's `ggml_row_size`.
    let types = [
        (9, "Q8_1", 288),
        (15, "Q8_K", 292),
        (24, "I8", 256),
        (25, "I16", 512),
        (26, "I32", 1024),
        (27, "I64", 2048),
        (28, "F64", 2048),
    ];
    for (number, name, len) in types {
        let file = one_tensor().typed_tensor("t", number, &[256], &vec![0; len]).finish();
        let model = Gguf::from_slice(&file).unwrap();
        let info = model.info("t").unwrap();
        assert_eq!((info.type_name(), info.byte_len(), info.format()), (Some(name), Some(len), None));
        assert!(model.view("t").unwrap_err().to_string().contains(&format!("type {number} ({name})")));
        assert_refused(&file[..file.len() - 1], "truncated");
    }
}

#[test]
fn dense_tensors_may_lie_in_any_order_and_apart() {
    let data = [[1.0; 16], [2.0; 16]].concat();
    let file = Writer::new().raw_tensor("late", 0, &[1], 64).f32_tensor("early", &[1], &data);
    let model = Gguf::from_bytes(file.finish()).unwrap();
    assert_eq!((values(&model, "early"), values(&model, "late")), (vec![1.0], vec![2.0]));
}

#[test]
fn names_may_be_long_or_not_utf_8() {
    let long = "k".repeat(100_000);
    let file = Writer::new().key(&long, 1_u8).key("é~", 2_u8).key("é^", 3_u8).f32_tensor("w~", &[1], &[4.0]);
    let spoil = |byte| match byte {
        b'~' => 0xff,
        b'^' => 0xfe,
        other => other,
    };
    let model = Gguf::from_bytes(file.finish().into_iter().map(spoil).collect::<Vec<_>>()).unwrap();
    assert_eq!([&long, r"é\xff", r"é\xfe"].map(|key| model.metadata().get::<u8>(key).unwrap()), [1, 2, 3]);
    assert_eq!(values(&model, r"w\xff"), [4.0]);
}
