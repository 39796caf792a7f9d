//! The writer. Expected bytes are spelled out, or come from the tests' own writer, which checks nothing.

use std::fs;
use std::io::{self, Write};

use kernel_api::{Format, FormatSpec};
use kernel_gguf::test_support::Writer;
use kernel_gguf::{ErrorKind, Gguf, GgufError, GgufWriter, TensorInfo, limits};

use crate::one_tensor;

fn like(model: &Gguf) -> GgufWriter<'_> {
    let mut file = GgufWriter::with_metadata(model.metadata());
    for tensor in model.tensors() {
        file.add(tensor.clone());
    }
    file
}

fn from(model: &Gguf) -> impl FnMut(&TensorInfo, &mut dyn Write) -> Result<(), GgufError> {
    |tensor, out| Ok(model.bytes(tensor.name())?.chunks(7).try_for_each(|piece| out.write_all(piece))?)
}

fn written(file: &GgufWriter<'_>, model: &Gguf) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.write(&mut bytes, from(model)).unwrap();
    assert_eq!(file.byte_len().unwrap(), bytes.len() as u64);
    bytes
}

fn padded(mut bytes: Vec<u8>, alignment: usize) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(alignment), 0);
    bytes
}

fn floats(name: &str, len: usize) -> TensorInfo {
    TensorInfo::new(name, Format::F32, &[len]).unwrap()
}

#[test]
fn a_small_file_has_the_bytes_that_the_specification_gives() {
    let mut file = GgufWriter::new();
    file.set("k", ["a"]).add(TensorInfo::new("t", Format::F16, &[1, 2]).unwrap());
    let mut bytes = Vec::new();
    file.write::<GgufError>(&mut bytes, |_, out| Ok(out.write_all(&[1, 2, 3, 4])?)).unwrap();
    let one = b"\x01\0\0\0\0\0\0\0";
    let start: [&[u8]; _] = [b"GGUF\x03\0\0\0", one, one];
    let key: [&[u8]; _] = [one, b"k\x09\0\0\0\x08\0\0\0", one, one, b"a"];
    let tensor: [&[u8]; _] = [one, b"t\x02\0\0\0\x02\0\0\0\0\0\0\0", one, b"\x01\0\0\0", &[0; 8]];
    let header = padded([start.concat(), key.concat(), tensor.concat()].concat(), 32);
    assert_eq!(bytes, [header, padded(vec![1, 2, 3, 4], 32)].concat());
}

#[test]
fn a_copy_keeps_every_byte_of_any_metadata_tensor_and_alignment() {
    for alignment in [1, 8, 32, 4096] {
        let file = Writer::aligned(alignment).key("z", 1_u8).key("y", -1_i16).key("x", 1_u64).key("w", 0.1_f64);
        let file = file.key("empty", Vec::<i16>::new()).key("bytes in a row", vec![1_u8, 2]);
        // A truth value of 2, a signalling NaN and a string that is not UTF-8.
        let file = file.raw_key("bool", 7, &[2]).raw_key("nan", 6, &0x7f80_0001_u32.to_le_bytes());
        let file = file.raw_key("bytes", 8, b"\x02\0\0\0\0\0\0\0\xff\0").key("key~", true);
        let file = file.tensor("name~", Format::Q8_0, &[1, 1, 32], &[7; 34]).f32_tensor("empty", &[3, 0], &[]);
        let file = file.typed_tensor("i8", 24, &[3], &[1, 2, 3]).typed_tensor("f64", 28, &[1], &[9; 8]);
        // So that a key and a name are not UTF-8 either.
        let bytes: Vec<u8> = file.finish().into_iter().map(|byte| if byte == b'~' { 0xfe } else { byte }).collect();
        let model = Gguf::from_bytes(bytes.clone()).unwrap();
        assert_eq!(model.bytes("i8").unwrap(), [1, 2, 3]);
        assert_eq!(written(&like(&model), &model), padded(bytes, alignment as usize), "{alignment}");
    }
}

#[test]
fn a_name_that_is_not_utf8_keeps_its_bytes_in_another_format() {
    let mut bytes = Writer::new().f32_tensor("~", &[1], &[0.0]).finish();
    bytes[32] = 0xfe;
    let model = Gguf::from_bytes(bytes).unwrap();
    let (mut file, mut bytes) = (GgufWriter::new(), Vec::new());
    file.add(model.tensors()[0].with_format(Format::F16).unwrap());
    file.write::<GgufError>(&mut bytes, |_, out| Ok(out.write_all(&[0; 2])?)).unwrap();
    assert_eq!(bytes[24..33], *b"\x01\0\0\0\0\0\0\0\xfe");
    assert_eq!(Gguf::from_bytes(bytes).unwrap().view(r"\xfe").unwrap().format(), Format::F16);
}

#[test]
fn a_key_that_is_set_keeps_its_place_and_a_new_one_goes_last() {
    let model = Gguf::from_bytes(Writer::new().key("a", 1_u8).key("b", 2_u8).key("c", 3_u8).finish()).unwrap();
    let mut file = like(&model);
    file.set("d", 4_i64).set("a", "one").remove("b").remove("absent");
    assert_eq!(written(&file, &model), Writer::new().key("a", "one").key("c", 3_u8).key("d", 4_i64).finish());
}

#[test]
fn a_split_model_is_copied_as_one_file() {
    let second = Writer::new().shard(1, 2, 2).f32_tensor("b", &[1], &[5.0]);
    let model = Gguf::from_shards(vec![one_tensor().key("a", true).shard(0, 2, 2).finish(), second.finish()]).unwrap();
    let whole = one_tensor().key("a", true).f32_tensor("b", &[1], &[5.0]);
    assert_eq!(written(&like(&model), &model), padded(whole.finish(), 32));
}

#[test]
fn a_file_that_we_or_ggml_would_not_open_is_refused_before_anything_is_written() {
    let unknown = Gguf::from_bytes(Writer::new().typed_tensor("u", 99, &[1], &[0]).finish()).unwrap();
    assert!(matches!(unknown.bytes("u").unwrap_err().kind(), ErrorKind::UnknownType { .. }));
    let huge = |name| TensorInfo::new(name, Format::F16, &[isize::MAX as usize]).unwrap();
    let wide_alignment = Gguf::from_bytes(Writer::new().key("general.alignment", 32_u64).finish()).unwrap();
    let new = GgufWriter::new;
    for (file, words) in [
        (&like(&unknown), "\"u\" has GGUF type 99"),
        (new().add(floats("t", 1)).add(floats("t", 2)), "\"t\" occurs twice"),
        (new().set(&"k".repeat(limits::MAX_KEY_BYTES as usize + 1), 1), "1048577 as the length of a key"),
        (new().add(floats(&"é".repeat(32), 1)), "its name has 64 bytes, but the limit is 63"),
        (new().add(floats("t\0", 1)), "ends at its first NUL"),
        (new().add(TensorInfo::new("t", Format::F32, &[1; 5]).unwrap()), "5 dimensions, but the limit is 4"),
        (new().set("", 1), "a key cannot be empty"),
        (new().set("general.alignment\0", 1), "ends at its first NUL"),
        (new().set("k", [[1_u8]]), "cannot hold arrays"),
        (new().set("k", [[0_u8; 0]; 0]), "cannot hold arrays"),
        (new().set("general.alignment", 24_u32), "is 24, but must be a power of two"),
        (&like(&wide_alignment), "must be set as a u32"),
        (new().shard(2, 2, 0), "must be under their count"),
        (new().add(huge("a")).add(huge("b")), "more than 2^64 bytes"),
        (new().set("general.alignment", 0_u32), "alignment is 0"),
        (new().set("general.alignment", 64), "must be set as a u32"),
        (new().set("split.count", 2_u16), "use `shard`"),
    ] {
        let mut bytes = Vec::new();
        let message = file.write::<GgufError>(&mut bytes, |_, _| unreachable!()).unwrap_err().to_string();
        assert!(message.contains(words) && bytes.is_empty(), "{message:?} lacks {words:?}");
        assert_eq!(file.byte_len().unwrap_err().to_string(), message);
    }
}

#[test]
fn a_tensor_at_ggmls_limits_is_written() {
    let name = "n".repeat(63);
    let stored = Writer::new().f32_tensor(&name, &[1; 4], &[2.0]).finish();
    let model = Gguf::from_bytes(stored.clone()).unwrap();
    assert_eq!(written(&like(&model), &model), padded(stored, 32));
}

#[test]
fn a_shard_has_the_keys_of_a_split_model() {
    let model = Gguf::from_bytes(one_tensor().finish()).unwrap();
    assert_eq!(written(like(&model).shard(1, 3, 7), &model), padded(one_tensor().shard(1, 3, 7).finish(), 32));
}

#[test]
fn a_tensor_that_no_file_can_hold_cannot_be_described() {
    static OWN: FormatSpec = FormatSpec::new("OWN", 1, 1, |_, _| ());
    let kind = |format, shape| TensorInfo::new("t", format, shape).unwrap_err();
    assert!(matches!(kind(Format::new(&OWN), &[1]).kind(), ErrorKind::ForeignFormat { .. }));
    assert!(matches!(kind(Format::Q4_K, &[2, 32]).kind(), ErrorKind::PartialBlock { row_len: 32, .. }));
    assert!(matches!(kind(Format::F32, &[usize::MAX, 2]).kind(), ErrorKind::Overflow { .. }));
}

#[test]
fn too_many_bytes_too_few_or_an_error_leave_the_old_file_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("old.gguf");
    fs::write(&path, "old").unwrap();
    let mut file = GgufWriter::new();
    file.add(floats("t", 2));
    type Fill = fn(&TensorInfo, &mut dyn Write) -> Result<(), GgufError>;
    let fills: [(Fill, _); _] = [
        (|_, out| Ok(out.write_all(&[0; 7])?), "\"t\" has 8 bytes, but 7 were given"),
        (|_, out| Ok(out.write_all(&[0; 9])?), "\"t\" has 8 bytes, but 9 were given"),
        (|_, out| Ok(out.write_all(&[0; 8]).map(|()| drop(out.write(&[0; 2])))?), "but 10 were given"),
        (|_, out| Ok(out.write_all(&[0; 4]).and(Err(io::Error::other("gave up")))?), "gave up"),
        (|_, out| Ok(out.write_all(&[0; 8]).and(Err(io::Error::other("gave up")))?), "gave up"),
    ];
    for (fill, words) in fills {
        for path in [&path, &folder.path().join("new.gguf")] {
            let message = file.save(path, fill).unwrap_err().to_string();
            assert!(message.contains(words), "{message:?} lacks {words:?}");
        }
        assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"old".into(), 1));
    }
}

#[test]
fn an_output_that_fills_up_at_the_very_end_is_an_error() {
    let model = Gguf::from_bytes(one_tensor().finish()).unwrap();
    let mut room = vec![0; like(&model).byte_len().unwrap() as usize - 1];
    assert!(matches!(like(&model).write(&mut room[..], from(&model)).unwrap_err().kind(), ErrorKind::Io(_)));
}

#[cfg(unix)]
#[test]
fn a_mapped_model_is_saved_over_its_own_file_and_keeps_its_contents() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, one_tensor().finish()).unwrap();
    let (model, name) = (Gguf::open(&path).unwrap(), "a name that is long enough to move the tensors' data");
    like(&model).set("general.name", name).save(&path, from(&model)).unwrap();
    assert_eq!(fs::read(&path).unwrap(), padded(one_tensor().key("general.name", name).finish(), 32));
    assert_eq!(crate::values(&model, "a.weight"), [1.0, 2.0, 3.0, 4.0]);
}

#[cfg(windows)]
#[test]
fn on_windows_a_file_that_is_held_open_is_refused_at_the_start_and_a_device_is_written() {
    use std::os::windows::fs::OpenOptionsExt;
    /// What C's `fopen` shares: reading and writing, but not deleting.
    const SHARED: u32 = 3;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, "old").unwrap();
    let save = |path: &std::path::Path| GgufWriter::new().save::<GgufError>(path, |_, _| Ok(()));
    let held = fs::File::options().read(true).share_mode(SHARED).open(&path).unwrap();
    assert!(save(&path).unwrap_err().to_string().contains("cannot be renamed over it"));
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"old".into(), 1));
    drop(held);
    save(&path).unwrap();
    assert_eq!(fs::read(&path).unwrap(), Writer::new().finish());
    save("NUL".as_ref()).unwrap();
}
