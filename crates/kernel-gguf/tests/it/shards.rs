use std::fs;
use std::path::{Path, PathBuf};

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
        (vec![shard(1, 3, 2)], "split.count is 3, but should be 2"),
        (vec![one_tensor()], "split.count is 0, but should be 2"),
        (vec![shard(0, 2, 2)], "split.no is 0, but should be 1"),
        (vec![shard(1, 2, 5)], "split.tensors.count is 5, but should be 2"),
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
