//! Opens arbitrary bytes as a model, and reads all that an accepted one offers.

#![no_main]

use kernel_gguf::{Gguf, Value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Gguf::from_shards(shards(bytes)) {
        Ok(model) => read_all(&model),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
});

fn shards(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    const SEPARATOR: &[u8] = b"SHARD";
    let mut shards = Vec::new();
    while let Some(at) = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        shards.push(bytes[..at].to_vec());
        bytes = &bytes[at + SEPARATOR.len()..];
    }
    shards.push(bytes.to_vec());
    shards
}

fn read_all(model: &Gguf) {
    for (key, _) in model.metadata().iter() {
        walk(model.metadata().get(key).unwrap());
        if let Err(error) = model.metadata().get::<Vec<u8>>(key) {
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
        }
    }
    for info in model.tensors() {
        if info.format().is_none() {
            model.tensor(info.name()).unwrap_err();
            continue;
        }
        let stored = model.stored_tensor(info.name()).unwrap();
        // Only a scale, or weights whose scale cannot be read, are refused.
        let weights = model.tensor(info.name()).unwrap_or(stored);
        assert_eq!(weights.view().bytes(), model.bytes(info.name()).unwrap());
        assert_eq!(Some(weights.view().bytes().len()), info.byte_len());
        weights.view().decode(&mut vec![0.0; info.shape().iter().product()]).unwrap_or_else(|error| {
            // An empty tensor may have more rows than f32 values can be addressed for.
            assert!(info.shape().contains(&0), "{error}");
        });
    }
}

fn walk(value: Value<'_>) {
    if let Value::Array(array) = value {
        assert_eq!(array.iter().map(walk).count(), array.len());
    }
}
