//! The reader, on files that the tests write, and the writer.

mod bad_files;
mod limits;
mod metadata;
#[cfg(target_os = "linux")]
mod output;
mod scales;
mod shards;
mod stored;
mod tensors;
mod writing;

use std::fs;

use kernel_gguf::test_support::Writer;
use kernel_gguf::{Gguf, GgufError};

fn one_tensor() -> Writer {
    Writer::new().f32_tensor("a.weight", &[1, 4], &[1.0, 2.0, 3.0, 4.0])
}

fn values(model: &Gguf, name: &str) -> Vec<f32> {
    let weights = model.tensor(name).unwrap();
    let mut values = vec![0.0; weights.shape().iter().product()];
    weights.view().decode(&mut values).unwrap();
    values
}

/// The error for a file, which mapping, reading and borrowing must agree on.
#[track_caller]
fn refusal(file: &[u8]) -> GgufError {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, file).unwrap();
    let borrowed = Gguf::from_slice(file).unwrap_err();
    for error in [Gguf::open(&path).unwrap_err(), Gguf::read(&path).unwrap_err()] {
        assert_eq!(error.kind().to_string(), borrowed.to_string());
    }
    borrowed
}

#[track_caller]
fn assert_refused(file: &[u8], words: &str) {
    let message = refusal(file).to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
