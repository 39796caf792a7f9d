//! Reads arbitrary bytes as a `.npy` file.

#![no_main]

// The command has no library to link to.
#[path = "../../crates/kernel-cli/src/npy/mod.rs"]
#[allow(dead_code, unused_imports, reason = "it writes too")]
mod npy;

use npy::{Array, NpyError};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read(bytes);
    // Again behind a correct preamble, so that mutations reach the header's text without having to mend its length.
    let len = bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |at| at + 1);
    read(&[&b"\x93NUMPY\x02\0"[..], &(len as u32).to_le_bytes(), bytes].concat());
});

fn read(file: &[u8]) {
    check(npy::read_floats(file));
    check(npy::read_ids(file));
}

fn check<T>(result: Result<Array<T>, NpyError>) {
    match result {
        Ok(array) => assert_eq!(array.values().len(), array.shape().iter().product()),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
}
