//! What ggml asks of a file beyond the specification, by `gguf.cpp` of ggml 1.0. The reader asks none of it.

use crate::encode::Encode;
use crate::error::{ErrorKind, GgufError};
use crate::layout::ALIGNMENT_KEY;
use crate::tensor::TensorInfo;
use crate::value::{ARRAY, Value};

/// ggml keeps a name and its terminator in 64 bytes.
const MAX_NAME_BYTES: usize = 63;
const MAX_RANK: usize = 4;

fn refusal(what: &'static str, name: &str, reason: String) -> GgufError {
    ErrorKind::Unwritable { what, name: name.into(), reason }.into()
}

pub(crate) fn check_entry(key: &str, value: Value<'_>) -> Result<(), GgufError> {
    let reason = match value {
        _ if key.is_empty() => "a key cannot be empty",
        _ if key.contains('\0') => "a key ends at its first NUL",
        Value::Array(array) if array.kind() == ARRAY => "an array cannot hold arrays",
        _ => return Ok(()),
    };
    Err(refusal("key", key, reason.into()))
}

pub(crate) fn check_alignment(kind: u32, value: Value<'_>) -> Result<u64, GgufError> {
    let reason = match value.to::<u32>().filter(|_| kind == u32::KIND) {
        Some(alignment) if alignment.is_power_of_two() => return Ok(alignment.into()),
        Some(alignment) => format!("the alignment is {alignment}, but must be a power of two"),
        None => "it must be set as a u32, such as 64_u32".into(),
    };
    Err(refusal("key", ALIGNMENT_KEY, reason))
}

pub(crate) fn check_tensor(tensor: &TensorInfo) -> Result<(), GgufError> {
    let (name, rank) = (tensor.stored_name(), tensor.shape().len());
    let reason = match name.len() {
        len if len > MAX_NAME_BYTES => format!("its name has {len} bytes, but the limit is {MAX_NAME_BYTES}"),
        _ if name.contains(&0) => "a name ends at its first NUL".into(),
        _ if rank > MAX_RANK => format!("it has {rank} dimensions, but the limit is {MAX_RANK}"),
        _ => return Ok(()),
    };
    Err(refusal("tensor", tensor.name(), reason))
}
