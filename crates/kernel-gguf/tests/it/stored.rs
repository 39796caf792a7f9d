//! A file that a release wrote opens whole in every later one. The files in `tests/stored/` are never rewritten: a
//! release that writes other bytes adds a file of its own.

use kernel_api::Format;
use kernel_gguf::{ErrorKind, Gguf, GgufError, GgufWriter, TensorInfo, Value};

/// ggml 0.26 and Python's `gguf` read it too.
const FIRST: &[u8] = include_bytes!("../stored/first.gguf");

#[test]
fn the_first_stored_file_opens_whole() {
    let model = Gguf::from_slice(FIRST).unwrap();
    let metadata = model.metadata();
    let scalars = [
        ("general.architecture", Value::String("sample")),
        ("general.alignment", Value::Unsigned(64)),
        ("u8", Value::Unsigned(200)),
        ("i8", Value::Signed(-2)),
        ("u16", Value::Unsigned(60_000)),
        ("i16", Value::Signed(-300)),
        ("i32", Value::Signed(-70_000)),
        ("u64", Value::Unsigned(u64::MAX)),
        ("i64", Value::Signed(i64::MIN)),
        ("f32", Value::Float(0.5)),
        ("f64", Value::Float(0.1)),
        ("bool", Value::Bool(true)),
    ];
    assert_eq!(metadata.iter().take(12).collect::<Vec<_>>(), scalars);
    assert_eq!(metadata.get::<Vec<&str>>("strings").unwrap(), ["é", ""]);
    assert_eq!(metadata.get::<Vec<i16>>("numbers").unwrap(), [-1, 2]);
    assert!(metadata.get::<Vec<f32>>("empty").unwrap().is_empty());
    assert_eq!((metadata.iter().count(), model.tensors().len()), (15, 2));

    let (dense, blocks) = (model.view("dense").unwrap(), model.view("blocks").unwrap());
    assert_eq!((dense.format(), dense.shape()), (Format::F16, &[2, 1][..]));
    assert_eq!([0, 1].map(|row| dense.get(&[row, 0]).unwrap()), [1.0, -2.0]);
    let mut values = [0.0; 32];
    blocks.decode(&mut values).unwrap();
    assert_eq!((blocks.format(), values), (Format::Q8_0, std::array::from_fn(|code| code as f32 / 2.0)));
}

/// The first release wrote files that ggml refuses. This one has every such trait.
#[test]
fn a_stored_file_that_ggml_refuses_opens_whole_but_is_not_written_again() {
    let model = Gguf::from_slice(include_bytes!("../stored/beyond-ggml.gguf")).unwrap();
    let metadata = model.metadata();
    assert_eq!(["general.alignment", "", "nul\0"].map(|key| metadata.get::<u32>(key).unwrap()), [24, 1, 2]);
    assert_eq!(metadata.get::<Vec<Vec<u8>>>("nested").unwrap(), [vec![1], vec![2, 3]]);
    assert_eq!(model.view(&"n".repeat(64)).unwrap().get(&[0]).unwrap(), 1.0);
    assert_eq!(model.view("deep").unwrap().get(&[0; 5]).unwrap(), 2.0);
    let refusal = GgufWriter::with_metadata(metadata).byte_len().unwrap_err();
    assert!(matches!(refusal.kind(), ErrorKind::Unwritable { .. }));
}

#[test]
fn the_writer_gives_the_bytes_of_the_first_stored_file() {
    let mut file = GgufWriter::new();
    file.set("general.architecture", "sample").set("general.alignment", 64_u32);
    file.set("u8", 200_u8).set("i8", -2_i8).set("u16", 60_000_u16).set("i16", -300_i16).set("i32", -70_000_i32);
    file.set("u64", u64::MAX).set("i64", i64::MIN).set("f32", 0.5_f32).set("f64", 0.1_f64).set("bool", true);
    file.set("strings", vec![String::from("é"), String::new()]).set("numbers", &[-1_i16, 2][..]);
    file.set("empty", [0_f32; 0]);
    file.add(TensorInfo::new("dense", Format::F16, &[2, 1]).unwrap());
    file.add(TensorInfo::new("blocks", Format::Q8_0, &[32]).unwrap());
    // 1 and -2; then a step of 0.5 and the codes 0 to 31.
    let mut data = [vec![0, 0x3c, 0, 0xc0], [0, 0x38].into_iter().chain(0..32).collect()].into_iter();
    let mut bytes = Vec::new();
    file.write::<GgufError>(&mut bytes, |_, out| Ok(out.write_all(&data.next().unwrap())?)).unwrap();
    assert_eq!(bytes, FIRST);
}
