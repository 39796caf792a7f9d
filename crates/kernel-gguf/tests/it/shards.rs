use std::fs;
use std::path::{Path, PathBuf};

use kernel_api::Format;
use kernel_gguf::test_support::Writer;
use kernel_gguf::{ErrorKind, Gguf};

use crate::{assert_refused, one_tensor, values};

/// Shard `index` of `count`, with one tensor that holds its index.
fn shard(index: u16, count: u16, tensors: i32) -> Writer {
    Writer::new().shard(index, count, tensors).f32_tensor(&format!("t{index}"), &[1], &[index.into()])
}

fn save(folder: &Path, number: u16, file: &Writer) -> PathBuf {
    let path = folder.join(format!("m-{number:05}-of-00003.gguf"));
    fs::write(&path, file.finish()).unwrap();
    path
}

#[test]
fn a_split_model_opens_from_its_first_shard() {
    let folder = tempfile::tempdir().unwrap();
    let shards = [shard(0, 3, 3).key("name", "first"), shard(1, 3, 3), shard(2, 3, 3)];
    let paths: Vec<_> = (1..).zip(&shards).map(|(number, file)| save(folder.path(), number, file)).collect();
    let in_memory = Gguf::from_shards(shards.iter().map(Writer::finish).collect());
    for model in [Gguf::open(&paths[0]), Gguf::read(&paths[0]), in_memory].map(Result::unwrap) {
        assert_eq!(["t0", "t1", "t2"].map(|name| values(&model, name)), [[0.0], [1.0], [2.0]]);
        assert_eq!(model.view("t2").unwrap().get(&[0]), Ok(2.0));
        assert_eq!(model.metadata().get::<&str>("name").unwrap(), "first");
    }
}

#[test]
fn a_missing_or_truncated_shard_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let first = save(folder.path(), 1, &shard(0, 3, 3));
    save(folder.path(), 2, &shard(1, 3, 3));
    let last = folder.path().join("m-00003-of-00003.gguf");

    let error = Gguf::open(&first).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::MissingShard { number: 3, count: 3 }), "{error}");
    assert_eq!(error.path(), Some(&*last));

    fs::write(&last, "GGUF").unwrap();
    let error = Gguf::read(&first).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Truncated { .. }), "{error}");
    assert_eq!(error.path(), Some(&*last));
}

#[test]
fn a_shard_on_its_own_is_refused() {
    assert_refused(&shard(0, 3, 3).finish(), "shard 2 of 3 is missing");
    assert_refused(&shard(1, 3, 3).finish(), "shard 2 of 3; open the first, whose name ends in -00001-of-00003.gguf");
}

#[test]
fn shards_that_do_not_belong_together_are_refused() {
    let cases = [
        (vec![one_tensor()], "split.no is 0, but should be 1"),
        (vec![shard(0, 2, 2)], "split.no is 0, but should be 1"),
        (vec![one_tensor().shard(1, 2, 2).f32_tensor("b", &[0], &[])], "the number of tensors is 3, but should be 2"),
        (vec![Writer::new().shard(1, 2, 2).f32_tensor("t0", &[0], &[])], r#"the tensor "t0" occurs twice"#),
        (vec![shard(1, 2, 2), one_tensor()], "the number of files is 3, but should be 2"),
    ];
    for (rest, words) in cases {
        let files = [shard(0, 2, 2)].iter().chain(&rest).map(Writer::finish).collect();
        let message = Gguf::from_shards(files).unwrap_err().to_string();
        assert!(message.contains(words), "{message:?} lacks {words:?}");
    }
}

#[test]
fn a_merged_model_opens_whatever_split_keys_it_kept() {
    for count in [0, 1] {
        assert_eq!(Gguf::from_bytes(one_tensor().shard(1, count, 7).finish()).unwrap().tensors().len(), 1);
    }
}

#[test]
fn a_later_shard_need_only_give_its_own_number() {
    for later in [Writer::new().key("split.no", 1_u16), Writer::new().shard(1, 3, 1)] {
        let files = vec![shard(0, 2, 2).finish(), later.f32_tensor("t1", &[1], &[1.0]).finish()];
        assert_eq!(values(&Gguf::from_shards(files).unwrap(), "t1"), [1.0]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn shards_are_found_under_a_name_that_is_not_utf_8() {
    use std::os::unix::ffi::OsStrExt;

    let folder = tempfile::tempdir().unwrap();
    let paths = [b"\xe9-00001-of-00002.gguf", b"\xe9-00002-of-00002.gguf"];
    let paths = paths.map(|name| folder.path().join(std::ffi::OsStr::from_bytes(name)));
    (0..).zip(&paths).for_each(|(index, path)| fs::write(path, shard(index, 2, 2).finish()).unwrap());
    assert_eq!(values(&Gguf::open(&paths[0]).unwrap(), "t1"), [1.0]);
}

#[test]
fn a_shard_that_states_no_alignment_may_have_the_first_shards_or_the_default() {
    let ones = [&[0x00, 0x3c][..], &[1; 32]].concat();
    for (stated, tensors, filler) in
        [8, 16, 64, 512].into_iter().flat_map(|a| (0..140).map(move |i| (a, 1 + i % 2, i / 2)))
    {
        let first = Writer::aligned(stated).shard(0, 2, tensors).finish();
        for padding in [stated, 32] {
            let later = Writer::padded_to(padding).shard(1, 2, tensors).key("filler", "x".repeat(filler as usize));
            let later = (0..tensors).fold(later, |file, i| file.tensor(&format!("t{i}"), Format::Q8_0, &[32], &ones));
            let mut later = later.finish();
            for len in [later.len(), later.len().next_multiple_of(padding as usize)] {
                later.resize(len, 0);
                let model = Gguf::from_shards(vec![first.clone(), later.clone()]).unwrap();
                assert_eq!(values(&model, "t0"), [1.0; 32], "{stated} stated, padded to {padding}, {len} bytes");
            }
        }
    }
}

#[test]
fn a_shard_whose_alignment_cannot_be_told_is_refused() {
    let later = Writer::padded_to(512).shard(1, 2, 1).f32_tensor("t", &[1], &[1.0]).finish();
    for (len, words) in [(515, "aligned to 32 or 512"), (600, "aligned to 32 or 512"), (150, "truncated")] {
        let mut later = later.clone();
        later.resize(len, 0);
        let error = Gguf::from_shards(vec![Writer::aligned(512).shard(0, 2, 1).finish(), later]).unwrap_err();
        assert!(error.to_string().contains(words), "{len}: {error}");
    }
}
