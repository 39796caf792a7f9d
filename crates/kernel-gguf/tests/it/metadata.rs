use kernel_gguf::test_support::Writer;
use kernel_gguf::{Array, ErrorKind, Gguf, Value};

fn open(file: Writer) -> Gguf {
    Gguf::from_bytes(file.finish()).unwrap()
}

#[test]
fn every_scalar_type_is_read_in_file_order() {
    let file = Writer::new().key("u8", 200_u8).key("i8", -2_i8).key("u16", 60_000_u16).key("i16", -300_i16);
    let file = file.key("u32", u32::MAX).key("i32", i32::MIN).key("u64", u64::MAX).key("i64", i64::MIN);
    let model = open(file.key("f32", 0.5_f32).key("f64", 0.1).key("yes", true).key("no", false).key("text", "é"));
    let expected = [
        ("u8", Value::Unsigned(200)),
        ("i8", Value::Signed(-2)),
        ("u16", Value::Unsigned(60_000)),
        ("i16", Value::Signed(-300)),
        ("u32", Value::Unsigned(u32::MAX.into())),
        ("i32", Value::Signed(i32::MIN.into())),
        ("u64", Value::Unsigned(u64::MAX)),
        ("i64", Value::Signed(i64::MIN)),
        ("f32", Value::Float(0.5)),
        ("f64", Value::Float(0.1)),
        ("yes", Value::Bool(true)),
        ("no", Value::Bool(false)),
        ("text", Value::String("é")),
    ];
    assert_eq!(model.metadata().iter().collect::<Vec<_>>(), expected);
    assert_eq!(model.metadata().get::<Value>("f32").unwrap(), Value::Float(0.5));
    assert_eq!(model.metadata().get::<String>("text").unwrap(), "é");
    assert!(model.metadata().get::<bool>("yes").unwrap());
}

#[test]
fn a_number_is_read_as_any_type_that_it_fits() {
    let model = open(Writer::new().key("small", 30_i64).key("large", 300_u16).key("minus", -1_i8).key("half", 0.5));
    let metadata = model.metadata();
    assert_eq!(metadata.get::<u8>("small").unwrap(), 30);
    assert_eq!(metadata.get::<usize>("large").unwrap(), 300);
    assert_eq!(["large", "minus", "half"].map(|key| metadata.get::<f32>(key).unwrap()), [300.0, -1.0, 0.5]);
    assert_eq!(
        metadata.get::<u8>("large").unwrap_err().to_string(),
        r#"the metadata key "large" holds the integer 300, which cannot be read as u8"#
    );
    assert!(metadata.get::<u64>("minus").is_err());
    assert!(metadata.get::<u32>("half").is_err());
}

#[test]
fn an_absent_key_is_optional_but_a_wrong_type_is_not() {
    let model = open(Writer::new().key("text", "ten"));
    assert_eq!(model.metadata().optional::<u32>("absent").unwrap(), None);
    assert!(matches!(model.metadata().get::<u32>("absent").unwrap_err().kind(), ErrorKind::MissingKey { .. }));
    assert!(matches!(model.metadata().optional::<u32>("text").unwrap_err().kind(), ErrorKind::WrongType { .. }));
}

#[test]
fn arrays_of_every_width_and_depth_are_read() {
    let file = Writer::new().key("1", vec![1_u8, 2, 3]).key("2", vec![1_i16, 2, 3]).key("4", vec![1_f32, 2.0, 3.0]);
    let file = file.key("8", vec![1_i64, 2, 3]).key("tokens", vec!["a", "", "bc"]).key("empty", Vec::<u8>::new());
    let model = open(file.key("nested", vec![vec![1_u8], vec![], vec![2, 3]]));
    let metadata = model.metadata();
    for key in ["1", "2", "4", "8"] {
        assert_eq!(metadata.get::<Vec<f32>>(key).unwrap(), [1.0, 2.0, 3.0]);
    }
    assert_eq!(metadata.get::<Vec<&str>>("tokens").unwrap(), ["a", "", "bc"]);
    assert_eq!(metadata.get::<Vec<Vec<u32>>>("nested").unwrap(), [vec![1], vec![], vec![2, 3]]);
    let [tokens, empty] = ["tokens", "empty"].map(|key| metadata.get::<Array>(key).unwrap());
    assert_eq!((tokens.len(), tokens.is_empty(), empty.len(), empty.is_empty()), (3, false, 0, true));
    let error = metadata.get::<Vec<u32>>("tokens").unwrap_err().to_string();
    assert!(error.ends_with("an array of 3 that starts with a string, which cannot be read as Vec<u32>"), "{error}");
}

#[test]
fn a_string_that_is_not_utf8_is_had_as_bytes() {
    let model = open(Writer::new().raw_key("token", 8, b"\x01\0\0\0\0\0\0\0\xff").key("text", "ok"));
    assert_eq!(["token", "text"].map(|key| model.metadata().get::<&[u8]>(key).unwrap()), [&b"\xff"[..], b"ok"]);
    assert!(model.metadata().get::<&str>("token").unwrap_err().to_string().contains("not UTF-8"));
}
